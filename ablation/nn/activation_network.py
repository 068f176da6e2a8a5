"""The activation network: a polynomial whose coefficients a_k(u) are computed from the layer's output."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from ablation.nn.polynomial import PolynomialActivation, check_choice
from ablation.spec.settings import Bound, DenseForm, Init

DENSE_BOTTLENECK = 12


class SharedRows(nn.Module):
    """Equation 2: one row of weights for each power, shared by all nodes, and a bias for each of both."""

    def __init__(self, nodes: int, powers: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(powers, nodes))
        self.bias = nn.Parameter(torch.empty(powers * nodes))

    def forward(self, u: Tensor) -> Tensor:
        shared = functional.linear(u, self.weight).unsqueeze(-1)
        return (shared + self.bias.view_as(self.weight).to(shared.dtype)).flatten(-2)


class ActivationNetwork(PolynomialActivation):
    """`coefficients(reduce(u))` holds the lowest power's coefficient for every channel, then the next."""

    reduce: nn.Module
    coefficients: nn.Conv1d | nn.Conv2d | nn.Conv3d | nn.Linear | SharedRows
    channel_dim: int
    is_pointwise: bool  # whether `matrices` can describe it

    @torch.no_grad()
    def reset_parameters(self) -> None:
        # `reduce` stays random: at zero, neither it nor the coefficients' weights would get a gradient.
        weight, bias = self.coefficients.weight, self.coefficients.bias
        assert bias is not None
        if self.init == "random":
            for one_power in weight.chunk(len(self.powers)):
                nn.init.xavier_uniform_(one_power)
            bias.zero_()
        else:
            weight.zero_()
            self._start_as_series(bias)

    def terms(self, u: Tensor) -> Sequence[Tensor]:
        coefficients: Tensor = self.coefficients(self.reduce(u))
        return coefficients.chunk(len(self.powers), self.channel_dim)

    def matrices(self) -> tuple[Tensor, Tensor]:
        assert self.coefficients.bias is not None
        return self._from_power_zero(self.coefficients.weight.flatten(1), self.coefficients.bias)


class ConvActivationNetwork(ActivationNetwork):
    """For feature maps (N, C, H, W): a pixel's polynomials come from the `kernel` x `kernel` around it.

    With `spatial_dims` 1 or 3, it takes (N, C, L) or (N, C, D, H, W).
    """

    def __init__(
        self,
        channels: int,
        *,
        order: int = 4,
        init: Init = "taylor_tanh",
        bound: Bound = "tanh",
        constant_term: bool = True,
        kernel: int = 1,
        spatial_dims: int = 2,
    ) -> None:
        super().__init__(channels, order, init, bound, constant_term)
        if kernel < 1 or kernel % 2 == 0:
            raise ValueError(f"kernel must be odd and positive; got {kernel}")
        if spatial_dims not in (1, 2, 3):
            raise ValueError(f"spatial_dims must be 1, 2 or 3; got {spatial_dims}")
        self.channel_dim = -1 - spatial_dims
        self.reduce, self.is_pointwise = nn.Identity(), kernel == 1 and spatial_dims == 2
        convolution = (nn.Conv1d, nn.Conv2d, nn.Conv3d)[spatial_dims - 1]
        self.coefficients = convolution(channels, len(self.powers) * channels, kernel, padding=kernel // 2)
        self.reset_parameters()


class DenseActivationNetwork(ActivationNetwork):
    """For vectors (N, C): each node's polynomial comes from all nodes."""

    channel_dim = -1

    def __init__(
        self,
        channels: int,
        *,
        order: int = 4,
        init: Init = "taylor_tanh",
        bound: Bound = "tanh",
        constant_term: bool = True,
        dense_form: DenseForm = "bottleneck",
    ) -> None:
        super().__init__(channels, order, init, bound, constant_term)
        check_choice("dense_form", dense_form, DenseForm)
        self.is_pointwise = dense_form == "bottleneck"
        if dense_form == "shared":
            self.reduce, self.coefficients = nn.Identity(), SharedRows(channels, len(self.powers))
        else:
            self.reduce = nn.Linear(channels, DENSE_BOTTLENECK)
            self.coefficients = nn.Linear(DENSE_BOTTLENECK, len(self.powers) * channels)
        self.reset_parameters()
