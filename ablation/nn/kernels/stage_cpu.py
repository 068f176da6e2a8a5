"""Stages as a fused module, on Numba's kernels."""

from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ablation.nn.kernels import stage_numba as kernels
from ablation.nn.kernels.simd import LANES
from ablation.nn.kernels.stage import Stage
from ablation.nn.polynomial import PolynomialActivation

_FUNCTIONS = {
    "tanh": kernels.TANH, "clamp": kernels.CLAMP, "none": kernels.NONE,
    "relu": kernels.RELU, "identity": kernels.IDENTITY,
}  # fmt: skip


@lru_cache(maxsize=64)
def _geometry(
    size: tuple[int, int], border: int, row: int, inputs: int, side: int, channels: int, terms: int,
    pool: int, bound: int,
) -> kernels.Geometry:  # fmt: skip
    """`size` is the output's without its `border`, and `row` the padded input's width. `side` 0 scales."""
    y, x, dy, dx = np.indices((*size, pool, pool), np.intp).reshape(4, -1)
    chunk = np.arange(kernels.CHUNK)
    return kernels.Geometry(
        corners=((y * pool + dy) * row + x * pool + dx) * inputs,
        outputs=(((y + border) * (size[1] + 2 * border) + x + border) * channels)[:: pool * pool].copy(),
        taps=(np.arange(side)[:, None] * row * inputs + np.arange(side * inputs)).ravel(),
        channels=np.arange(channels),
        u_pixels=chunk * channels,
        terms=np.arange(terms),
        # An odd number of cache lines apart, or a column would crowd into one set of the cache.
        a_pixels=chunk * (terms + (2 - terms) % 4),
        window=pool * pool,
        bound=bound,
    )


def _scratch(*chunks: kernels.Offsets) -> list[Tensor]:
    """Room for pixels at these offsets."""
    return [torch.empty(kernels.CHUNK, pixels[1], LANES) for pixels in chunks]


def _arrays(*tensors: Tensor) -> list[Any]:
    return [tensor.detach().contiguous().numpy() for tensor in tensors]


def _forward(ctx: Any, stage: Stage, border: int, learning: bool, x: Tensor, *matrices: Tensor) -> Tensor:
    """x is (blocks, height, width, channels, LANES), already padded. y gets the next stage's padding."""
    w, _, v, _ = matrices
    blocks, height, width, inputs, _ = x.shape
    size, channels = stage.output_size(height - 2 * stage.padding, width - 2 * stage.padding), len(w)
    side, function = stage.side if stage.conv else 0, _FUNCTIONS[stage.function]
    ctx.shape = shape = _geometry(size, border, width, inputs, side, channels, len(v), stage.pool, function)
    keeps = learning and function != kernels.IDENTITY
    u = x.new_empty(blocks if keeps and len(v) else 1, len(shape.corners), channels, LANES)
    kept = x.new_empty(blocks if keeps else 1, len(shape.outputs), channels, stage.pool, LANES)
    y = x.new_empty(blocks, size[0] + 2 * border, size[1] + 2 * border, channels, LANES)
    if border:
        y[:, :border] = y[:, -border:] = y[:, :, :border] = y[:, :, -border:] = 0
    scratch = _scratch(shape.u_pixels, shape.u_pixels, shape.a_pixels)
    kernels.forward(*_arrays(x, *matrices, u, y, kept, *scratch), shape)
    ctx.save_for_backward(x, w, v, u, kept)
    return y


def _backward(ctx: Any, g: Tensor, wants_input: bool) -> list[Tensor]:
    """The gradients of x, which is empty unless wanted, and of the four matrices."""
    x, w, v, u, kept = ctx.saved_tensors
    gradients = [x.new_empty(x.shape if wants_input else (0, *x.shape[1:]))]
    lanes = [x.new_zeros(each.numel() + len(each), LANES) for each in (w, v)]
    scratch = _scratch(ctx.shape.u_pixels, ctx.shape.a_pixels)
    kernels.backward(*_arrays(g, x, w.T, v.T, u, kept, gradients[0], *lanes, *scratch), ctx.shape)
    for matrix, sums in zip((w, v), lanes, strict=True):
        weights, biases = sums.sum(1).split([matrix.numel(), len(matrix)])
        gradients += [weights.view_as(matrix), biases]
    return gradients


class _Stage(torch.autograd.Function):
    forward = staticmethod(_forward)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, g: Tensor) -> tuple[Tensor | None, ...]:
        dx, *others = _backward(ctx, g, ctx.needs_input_grad[3] or not len(ctx.shape.taps))
        return None, None, None, dx if len(dx) else None, *others


class _NormalisedStage(torch.autograd.Function):
    """Batch norm is a scale and a shift, taken from the first `count` images."""

    @staticmethod
    def forward(
        ctx: Any, stage: Stage, border: int, learning: bool, count: int, x: Tensor, bias: Tensor, *v: Tensor
    ) -> Tensor:
        norm, (blocks, height, width, channels, _) = stage.norm, x.shape
        assert norm is not None
        # In NumPy, whose small operations cost a fraction of PyTorch's.
        mean, variance = norm.running_mean.numpy(), norm.running_var.numpy()
        ctx.shares = None
        if norm.training:
            pixels, sums = count * height * width, np.empty((blocks, 2, channels, LANES), np.float32)
            kernels.moments(*_arrays(x), sums)
            ctx.shares = (np.arange(blocks * LANES).reshape(blocks, LANES) < count) / pixels
            running, (mean, squares) = (mean, variance), np.einsum("bmcl,bl->mc", sums, ctx.shares)
            variance = np.maximum(squares - mean**2, 0)
            for kept, new in zip(running, (mean, variance * pixels / (pixels - 1)), strict=True):
                kept += norm.momentum * (new - kept)
        ctx.mean, ctx.scale = mean, (variance + norm.epsilon) ** -0.5
        linear = ctx.scale[:, None], bias.detach().numpy() - mean * ctx.scale
        return _forward(
            ctx, stage, border, learning, x, *(torch.from_numpy(each).float() for each in linear), *v
        )

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, g: Tensor) -> tuple[Tensor | None, ...]:
        dx, d_scale, d_bias, *dv = _backward(ctx, g, True)
        if ctx.shares is not None:
            slope = -(ctx.scale**3) * (d_scale.numpy()[:, 0] - ctx.mean * d_bias.numpy())
            offset = -ctx.scale * d_bias.numpy() - slope * ctx.mean
            factors = np.einsum("mc,bl->bmcl", [offset, slope], ctx.shares).astype(np.float32, order="C")
            kernels.add_moments_gradient(*_arrays(ctx.saved_tensors[0]), factors, dx.numpy())
        return None, None, None, None, dx, d_bias, *dv


class CpuStages(nn.Sequential):
    """Computes what its stages compute, from their parameters, with images side by side in each vector."""

    # Past this, oneDNN's convolutions are the faster.
    max_channels = 128
    takes_bare_activations = True

    @property
    def beats_plain(self) -> bool:
        """Changing the layout pays only for a polynomial, or a convolution too narrow for oneDNN."""
        return any(
            isinstance(layer, PolynomialActivation)
            or (isinstance(layer, nn.Conv2d) and min(layer.in_channels, layer.out_channels) < 16)
            for layer in self.modules()
        )

    def forward(self, input: Tensor) -> Tensor:
        count, x = len(input), input.permute(0, 2, 3, 1)
        if count % LANES:
            # Copies of a real image, which are finite whenever it is; their gradient is zero.
            x = torch.cat([x, x[:1].expand(-count % LANES, -1, -1, -1)])
        x = x.unflatten(0, (-1, LANES)).movedim(1, -1).contiguous()
        stages: list[Any] = list(self)
        border, learning = 0, torch.is_grad_enabled()
        for stage, wanted in zip(stages, [*(each.padding for each in stages[1:]), 0], strict=True):
            x = functional.pad(x, (0, 0, 0, 0, *[stage.padding] * 4)) if stage.padding != border else x
            border = 0 if stage.function == "identity" else wanted  # which writes whole lines at a time
            if stage.norm:
                v = stage.activation_matrices(stage.norm.bias)
                x = _NormalisedStage.apply(stage, border, learning, count, x, stage.norm.bias, *v)
            else:
                unscaled = x.new_ones(x.shape[3], 1), x.new_zeros(x.shape[3])
                w, biases = stage.convolution_matrices() if stage.conv else unscaled
                x = _Stage.apply(stage, border, learning, x, w, biases, *stage.activation_matrices(w))
        # Channels last, as the plain layers after it like them.
        output: Tensor = x.movedim(-1, 1).flatten(0, 1).permute(0, 3, 1, 2)
        return output[:count]
