"""The activation network as a fused module, on Triton's kernels."""

from typing import Any

import torch
import triton
from torch import Tensor, nn

from ablation.nn.activation_network import ActivationNetwork
from ablation.nn.kernels import polynomial_triton as kernels
from ablation.nn.kernels.launching import launch, tile

_ROWS = 64
# The weights' gradient is split over about this many programs: enough to fill a GPU, few to add up.
_GRADIENT_PROGRAMS = 512
_MAX_ELEMENTS = 2**31 - 2**20  # the kernels index with 32 bits


class _Polynomial(torch.autograd.Function):
    """u is (rows, channels). h is (rows, inputs), or None where the coefficients read u itself."""

    @staticmethod
    def forward(ctx: Any, u: Tensor, h: Tensor | None, weight: Tensor, bias: Tensor, bound: str) -> Tensor:
        ctx.h_is_u = h is None
        h = u if h is None else h
        (rows, channels), inputs = u.shape, h.shape[1]
        ctx.sizes = rows, channels, inputs, len(bias) // channels - 1
        ctx.tiles = {"BOUND": bound, "ROWS": _ROWS, "CHANNELS": tile(channels), "INPUTS": tile(inputs)}
        x, slope = torch.empty_like(u), torch.empty_like(u)
        grid = triton.cdiv(rows, _ROWS), triton.cdiv(channels, tile(channels))
        launch(kernels.forward, grid, u, h, weight, bias, x, slope, *ctx.sizes, **ctx.tiles)
        ctx.save_for_backward(u, h, weight, slope)
        return x

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, g: Tensor) -> tuple[Tensor | None, ...]:
        u, h, weight, slope = ctx.saved_tensors
        rows, channels, inputs, order = ctx.sizes
        g = g.contiguous()
        row_tiles, input_tiles = triton.cdiv(rows, _ROWS), triton.cdiv(inputs, tile(inputs))

        dh = torch.empty_like(h)
        tensors = u, g, weight, slope, dh
        launch(
            kernels.input_gradient,
            (row_tiles, input_tiles),
            *tensors,
            *ctx.sizes,
            **ctx.tiles,
            H_IS_U=ctx.h_is_u,
        )

        weight_tiles = triton.cdiv(channels, tile(channels)) * input_tiles
        shares = min(row_tiles, triton.cdiv(_GRADIENT_PROGRAMS, (order + 1) * weight_tiles))
        partials = weight.new_empty(shares, weight.numel() + len(weight))
        grid = shares, order + 1, weight_tiles
        launch(kernels.weight_gradient, grid, u, g, h, partials, *ctx.sizes, **ctx.tiles)
        dweight, dbias = partials.sum(0).split([weight.numel(), len(weight)])

        du, dreduced = (dh, None) if ctx.h_is_u else (g * slope, dh)
        return du, dreduced, dweight.view_as(weight), dbias, None


class FusedActivationNetwork(nn.Module):
    """Computes what `plain` computes, from its parameters."""

    def __init__(self, plain: ActivationNetwork) -> None:
        super().__init__()
        self.plain = plain

    def forward(self, u: Tensor) -> Tensor:
        plain = self.plain
        if u.numel() > _MAX_ELEMENTS:
            return plain.forward(u)
        channels_last = u.movedim(plain.channel_dim, -1)
        rows = channels_last.contiguous().view(-1, plain.channels)
        h = None if isinstance(plain.reduce, nn.Identity) else plain.reduce(rows).to(u.dtype)
        weight, bias = plain.matrices()
        x: Tensor = _Polynomial.apply(rows, h, weight.contiguous(), bias, plain.bound)
        return x.view(channels_last.shape).movedim(-1, plain.channel_dim)
