"""Batch normalisation that adds no parameter."""

import torch
from torch import Tensor, nn
from torch.nn import functional


class BatchNorm(nn.Module):
    """Takes over the bias of the layer before it, which normalising would cancel. It learns no scale."""

    momentum, epsilon = 0.1, 1e-5
    running_mean: Tensor
    running_var: Tensor
    _ones: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.bias = nn.Parameter(torch.zeros(channels))
        self.register_buffer("running_mean", torch.zeros(channels))
        self.register_buffer("running_var", torch.ones(channels))
        self.register_buffer("_ones", torch.ones(channels), persistent=False)  # cuDNN needs a scale

    def forward(self, u: Tensor) -> Tensor:
        statistics = self.running_mean, self.running_var
        return functional.batch_norm(
            u, *statistics, self._ones, self.bias, self.training, self.momentum, self.epsilon
        )
