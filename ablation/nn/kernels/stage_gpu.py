"""Stages as a fused module, on Triton's kernels."""

from typing import Any

import torch
from torch import Tensor, nn
from triton import cdiv

from ablation.nn.kernels import stage_triton as kernels
from ablation.nn.kernels.block_matrices import DEPTH, BlockLayout, Matrices, StageShape, stored_channels
from ablation.nn.kernels.launching import launch
from ablation.nn.kernels.stage import Stage

_MAX_PIXELS = 2**24  # the kernels index with 32 bits
_TILE = 4096  # values of u that a program holds; more spill out of registers
_ROWS = 64  # the least that Hopper's tensor cores take
_STEP = 32  # entries of a patch that are multiplied at a time
# W's gradient is split into shares. Other runs fill the GPU, so a few long programs cost least.
_BLOCKS_PER_SHARE = 512
_MOST_SHARES = 256


def _geometry(x: Tensor, u: Tensor, side: int, padding: int) -> tuple[int, dict[str, Any]]:
    """How many blocks u has, and what the kernels are told of the convolution that makes it from x."""
    down, across = cdiv(u.shape[1], 2), cdiv(u.shape[2], 2)
    maps = {"BLOCKS": (down, across), "X": tuple(x.shape[1:]), "U": tuple(u.shape[1:])}
    return len(u) * down * across, {**maps, "SIDE": side + 1, "PADDING": padding}


def _rows(u: Tensor) -> int:
    return min(max(_TILE // (4 * u.shape[3]), _ROWS), 2 * _ROWS)


def _convolve(x: Tensor, w: Tensor, u: Tensor, side: int, padding: int) -> Tensor:
    (blocks, geometry), rows = _geometry(x, u, side, padding), _rows(u)
    launch(kernels.convolution, (cdiv(blocks, rows),), x, w, u, blocks, **geometry, ROWS=rows, DEPTH=_STEP)
    return u


class _Pass:
    """One stage on one batch, forward and perhaps back. x is (images, height, width, stored channels)."""

    def __init__(self, stage: Stage, shape: StageShape, matrices: Matrices, x: Tensor) -> None:
        self._shape, self._matrices, self._x = shape, matrices, x
        self._pool, self._padding, function = stage.pool, stage.padding, stage.function
        self._is_bare = function == "identity"
        self._has_bias = stage.conv is not None and stage.conv.bias is not None
        self._size = stage.output_size(*x.shape[1:3])
        # ReLU shares the default bound's compiled kernels.
        bound = "tanh" if function == "relu" else function
        self._site = {"POOL": self._pool, "BOUND": bound, "STRIP": shape.strip}

    def forward(self, exact_site: Tensor, keep: bool) -> Tensor:
        """The biases come from `exact_site`, in float32. `keep` is for a backward pass."""
        x, (w, v, _), shape, biases = self._x, self._matrices, self._shape, self._biases(exact_site)
        y = x.new_empty(len(x), *self._size, shape.stored)
        if self._is_bare:
            _convolve(x, w, y, shape.side, self._padding)
            return y.add_(biases[: shape.stored]) if self._has_bias else y
        # Pixels that pooling would drop are never computed.
        self._u = u = x.new_empty(len(x), *(side * self._pool for side in self._size), shape.stored)
        self._slopes, self._winners = torch.empty_like(y), torch.empty_like(y, dtype=torch.int8)
        (blocks, geometry), rows = _geometry(x, u, shape.side, self._padding), _rows(u)
        launch(
            kernels.forward, (cdiv(blocks, rows),), x, w, v, biases, u, y, self._slopes, self._winners,
            blocks, blocks * keep, shape.powers, **geometry, **self._site, ROWS=rows, DEPTH=_STEP,
            num_warps=8 if 4 * shape.stored * rows > _TILE else 4,
        )  # fmt: skip
        return y

    def backward(self, g: Tensor, gradients: Matrices) -> Tensor:
        """Fills in `gradients`, and returns du."""
        du = g if self._is_bare else self._through_activation(g, gradients.site)
        if self._is_bare and self._has_bias:
            torch.sum(du, (0, 1, 2), dtype=torch.float32, out=self._biases(gradients.site)[: du.shape[3]])
        blocks, geometry = _geometry(self._x, du, self._shape.side, self._padding)
        partials = gradients.w.new_empty(min(cdiv(blocks, _BLOCKS_PER_SHARE), _MOST_SHARES), len(gradients.w))
        grid = len(gradients.w) // (4 * du.shape[3] * DEPTH), len(partials)
        launch(
            kernels.weight_gradient, grid, self._x, du, partials, blocks, **geometry, ROWS=_ROWS, DEPTH=DEPTH
        )
        torch.sum(partials, 0, out=gradients.w)
        return du

    def input_gradient(self, du: Tensor) -> Tensor:
        side = self._shape.side
        return _convolve(du, self._matrices.turned, torch.empty_like(self._x), side, side - 1 - self._padding)

    def _biases(self, site: Tensor) -> Tensor:
        return site[self._shape.powers * self._shape.strip**2 :]

    def _through_activation(self, g: Tensor, site_gradient: Tensor) -> Tensor:
        u, shape = self._u, self._shape
        du, partials = (
            torch.empty_like(u),
            site_gradient.new_empty(cdiv(u.numel(), _TILE), len(site_gradient)),
        )
        launch(
            kernels.activation_gradient, (len(partials),), g, u, self._slopes, self._winners,
            self._matrices.site, du, partials, u.numel() // shape.stored, shape.powers,
            U=tuple(u.shape[1:]), **self._site, ROWS=_TILE // shape.strip,
        )  # fmt: skip
        torch.sum(partials, 0, out=site_gradient)
        return du


class _Stages(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, stages: list[Stage], layout: BlockLayout, x: Tensor, weights: Tensor) -> Tensor:
        exact = layout.spread(weights)
        ctx.layout, ctx.passes, ctx.count = layout, [], len(exact)
        for stage, shape, matrices, exact_matrices in zip(
            stages, layout.shapes, layout.by_stage(exact.to(x.dtype)), layout.by_stage(exact), strict=True
        ):
            ctx.passes.append(_Pass(stage, shape, matrices, x))
            x = ctx.passes[-1].forward(exact_matrices.site, keep=any(ctx.needs_input_grad))
        return x

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, g: Tensor) -> tuple[Tensor | None, ...]:
        gradient, g = g.new_zeros(ctx.count, dtype=torch.float32), g.contiguous()
        for each, gradients in zip(ctx.passes[::-1], ctx.layout.by_stage(gradient)[::-1], strict=True):
            du = each.backward(g, gradients)
            if each is not ctx.passes[0] or ctx.needs_input_grad[2]:
                g = each.input_gradient(du)
        return None, None, g if ctx.needs_input_grad[2] else None, ctx.layout.collect(gradient)


class GpuStages(nn.Sequential):
    """Computes what its stages compute, from their parameters."""

    # cuDNN is poor only where layers are narrow.
    max_channels = 32
    takes_bare_activations = False
    _layout: BlockLayout | None = None

    def forward(self, input: Tensor) -> Tensor:
        images, channels, height, width = input.shape
        if images * height * width > _MAX_PIXELS:
            plain: Tensor = super().forward(input)
            return plain
        device = input.device.type
        dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else input.dtype
        x, stored = input.permute(0, 2, 3, 1), stored_channels(channels, least=4)
        x = nn.functional.pad(x.to(dtype), (0, stored - channels)) if stored > channels else x.to(dtype)

        stages, shapes, weights = list(self), [], []
        for stage in stages:
            assert isinstance(stage, Stage)
            w, biases = stage.convolution_matrices()
            v, v_biases = stage.activation_matrices(w)
            shapes.append(StageShape(stage.side, channels, len(w), len(v) // len(w)))
            weights += [w.flatten(), biases, v.flatten(), v_biases]
            channels = len(w)
        self._layout = self._layout or BlockLayout(shapes, stored, x.device)
        y: Tensor = _Stages.apply(stages, self._layout, x.contiguous(), torch.cat([w.new_zeros(1), *weights]))
        return y[..., :channels].permute(0, 3, 1, 2)
