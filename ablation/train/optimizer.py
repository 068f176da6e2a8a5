"""AdamW, Adam or SGD with gradient clipping, on all of a model's parameters as one vector."""

from collections.abc import Sequence
from itertools import accumulate

import torch
from torch import Tensor, nn

from ablation.spec.settings import TrainSettings

_ALIGNMENT = 16  # values; libraries pick their fastest kernels for aligned weights


class FlatOptimizer:
    """Moves the parameters into `weights`, so that a step is a few kernels however many layers there are."""

    def __init__(self, parameters: Sequence[nn.Parameter], settings: TrainSettings) -> None:
        self._settings = settings
        *starts, size = accumulate(
            (each.numel() + -each.numel() % _ALIGNMENT for each in parameters), initial=0
        )
        self.weights, self._gradient, self._mean, self._square = (
            parameters[0].new_zeros(size) for _ in range(4)
        )
        self.weights.grad = self._gradient
        self._steps = self.weights.new_zeros(())
        self.memory = [self._mean, self._square, self._steps]
        self._gradients = []
        for parameter, start in zip(parameters, starts, strict=True):
            place = parameter.shape, parameter.stride(), start
            parameter.data = self.weights.as_strided(*place).copy_(parameter.detach())
            self._gradients.append(self._gradient.as_strided(*place))

    def step(self, gradients: Sequence[Tensor], rate: Tensor) -> None:
        torch._foreach_copy_(self._gradients, list(gradients))
        settings = self._settings
        if settings.clip:
            nn.utils.clip_grad_norm_(self.weights, settings.clip, foreach=False)
        if settings.optimizer == "sgd":
            self._gradient.add_(self.weights, alpha=settings.weight_decay)
            torch.add(self._gradient, self._mean, alpha=settings.momentum, out=self._mean)
            self.weights.addcmul_(self._mean, rate, value=-1)
            return
        # The kernels behind torch.optim's fused=True, which would import the compiler: a second a worker.
        adam = torch._fused_adamw_ if settings.optimizer == "adamw" else torch._fused_adam_
        adam(
            [self.weights], [self._gradient], [self._mean], [self._square], [], [self._steps.add_(1)],
            lr=rate, beta1=0.9, beta2=0.999, weight_decay=settings.weight_decay, eps=1e-8,
            amsgrad=False, maximize=False,
        )  # fmt: skip

    def forget(self) -> None:
        """As if no step had been taken."""
        torch._foreach_zero_(self.memory)
