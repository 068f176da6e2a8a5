"""Activations of the form x = sum over k of a_k * t^k, where t is u, bounded."""

from collections.abc import Callable, Sequence
from typing import Any, get_args

import torch
from torch import Tensor, nn
from torch.nn import functional

from ablation.nn.series import series
from ablation.spec.settings import MAX_ORDER, Bound, Init

_BOUNDS: dict[Bound, Callable[[Tensor], Tensor]] = {
    "tanh": torch.tanh,
    "clamp": lambda u: u.clamp(-1, 1),
    "none": lambda u: u,
}


def check_choice(name: str, value: str, choices: Any) -> None:
    if value not in get_args(choices):
        raise ValueError(f"{name} must be one of {', '.join(get_args(choices))}; got {value!r}")


class PolynomialActivation(nn.Module):
    """Subclasses say where the coefficients come from."""

    def __init__(self, channels: int, order: int, init: Init, bound: Bound, constant_term: bool) -> None:
        super().__init__()
        if not 1 <= order <= MAX_ORDER:
            raise ValueError(f"order must be from 1 to {MAX_ORDER}; got {order}")
        check_choice("init", init, Init)
        check_choice("bound", bound, Bound)
        self.channels, self.order, self.init, self.bound = channels, order, init, bound
        self.powers = range(0 if constant_term else 1, order + 1)

    def terms(self, u: Tensor) -> Sequence[Tensor]:
        """The coefficient of each power, lowest first, in a shape that broadcasts with u."""
        raise NotImplementedError

    def matrices(self) -> tuple[Tensor, Tensor]:
        """V and b of `a = V h + b`, with a_0 of every channel first, for the kernels."""
        raise NotImplementedError

    def evaluate(self, terms: Sequence[Tensor], u: Tensor) -> Tensor:
        t = _BOUNDS[self.bound](u)
        *lower, x = terms
        for coefficient in reversed(lower):
            x = torch.addcmul(coefficient, x, t)
        return x * t if self.powers.start else x

    def forward(self, u: Tensor) -> Tensor:
        return self.evaluate(self.terms(u), u)

    def extra_repr(self) -> str:
        return (
            f"{self.channels}, powers={self.powers.start}..{self.order}, init={self.init}, bound={self.bound}"
        )

    def _start_as_series(self, coefficients: Tensor) -> None:
        terms = series(self.init, self.bound, self.order)[self.powers.start :]
        for one_power, term in zip(coefficients.chunk(len(self.powers)), terms, strict=True):
            one_power.fill_(term)

    def _from_power_zero(self, weight: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
        if not self.powers.start:
            return weight, bias
        return functional.pad(weight, (0, 0, self.channels, 0)), functional.pad(bias, (self.channels, 0))


class Polynomial(PolynomialActivation):
    """Equation 13: each channel or node learns its own coefficients, which no input changes."""

    def __init__(
        self,
        channels: int,
        *,
        order: int = 4,
        init: Init = "taylor_tanh",
        bound: Bound = "tanh",
        constant_term: bool = True,
    ) -> None:
        super().__init__(channels, order, init, bound, constant_term)
        self.coefficients = nn.Parameter(torch.empty(len(self.powers), channels))
        self.reset_parameters()

    @torch.no_grad()
    def reset_parameters(self) -> None:
        if self.init == "random":
            nn.init.xavier_uniform_(self.coefficients)
        else:
            self._start_as_series(self.coefficients)

    def terms(self, u: Tensor) -> Sequence[Tensor]:
        return self.coefficients.to(u.dtype).view(-1, self.channels, *[1] * (u.ndim - 2)).unbind()

    def matrices(self) -> tuple[Tensor, Tensor]:
        bias = self.coefficients.flatten()
        return self._from_power_zero(bias.new_zeros(len(bias), self.channels), bias)
