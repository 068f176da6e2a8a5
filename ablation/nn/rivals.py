"""The other adaptive activations that the paper describes. Each takes (N, C, H, W) or (N, C)."""

import torch
from torch import Tensor, nn
from torch.nn import functional


class Ensemble(nn.Module):
    """Equation 11: a learned mix of ReLU, tanh, sigmoid and u itself, the same for the whole layer."""

    def __init__(self) -> None:
        super().__init__()
        self.shares = nn.Parameter(torch.full((4,), 0.25))

    def forward(self, u: Tensor) -> Tensor:
        relu, tanh, sigmoid, identity = self.shares.unbind()
        return relu * u.relu() + tanh * u.tanh() + sigmoid * u.sigmoid() + identity * u


class Noisy(nn.Module):
    """Equation 12: sigmoid(u + n), with Gaussian n of standard deviation `noise` while training."""

    generator: torch.Generator | None = None

    def __init__(self, *, noise: float = 0.1) -> None:
        super().__init__()
        self.noise = noise

    def forward(self, u: Tensor) -> Tensor:
        if self.training:
            u = u.add(torch.empty_like(u).normal_(generator=self.generator), alpha=self.noise)
        return u.sigmoid()


class Inhibition(nn.Module):
    """Equations 14 and 15: ReLU of u less `scale` times its neighbours' mean, with zeros past the edge.

    A pixel's neighbours are the rest of its `window` x `window` square; a node's, the rest of its `window`.
    In (N, C, L) and (N, C, D, H, W) the window has one or three dimensions.
    """

    def __init__(self, *, window: int = 3, scale: float = 0.25) -> None:
        super().__init__()
        if window < 3 or window % 2 == 0:
            raise ValueError(f"window must be odd and at least 3; got {window}")
        self.window, self.scale = window, scale

    def forward(self, u: Tensor) -> Tensor:
        maps, dims = (u, u.ndim - 2) if u.ndim > 2 else (u[:, None], 1)
        weight = u.new_full((maps.shape[1], 1, *[self.window] * dims), -self.scale / (self.window**dims - 1))
        weight.view(len(weight), -1)[:, self.window**dims // 2].fill_(1)
        convolve = (functional.conv1d, functional.conv2d, functional.conv3d)[dims - 1]
        return convolve(maps, weight, padding="same", groups=len(weight)).reshape(u.shape).relu()


class Attention(nn.Module):
    """Equation 16: ReLU, gated by the sigmoid of a 1x1 convolution or, if `dense`, of a dense layer."""

    def __init__(self, channels: int, *, dense: bool = False) -> None:
        super().__init__()
        self.gate = nn.Linear(channels, channels) if dense else nn.Conv2d(channels, channels, 1)

    def forward(self, u: Tensor) -> Tensor:
        return torch.sigmoid(self.gate(u)) * u.relu()
