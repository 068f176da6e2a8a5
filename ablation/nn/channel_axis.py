"""Finds which axis of an activation's input holds the channels."""

from collections import deque
from contextlib import suppress
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

_CHANNELS_FIRST = (
    nn.Conv1d, nn.Conv2d, nn.Conv3d, nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d,
    nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.GroupNorm,
)  # fmt: skip
_CHANNELS_LAST = (nn.Linear, nn.Embedding, nn.RNNBase, nn.MultiheadAttention)
_MAX_ANCHOR_COUNT = 4


class _Anchor(NamedTuple):
    """The output of a layer whose channel axis is known."""

    output: Tensor
    channel_axis: int


class _Coverage(NamedTuple):
    """How much of an anchor one slice of a later tensor depends on."""

    channel_count: int
    has_most_positions: bool


class ChannelAxisFinder:
    """Watches a dry run of `model` with gradients enabled.

    Sizes cannot tell 16 channels from 16 tokens, so gradients decide: a slice along the channel axis depends
    on one channel and all positions of the layer before it, whatever was transposed or reshaped in between.
    """

    def __init__(self, model: nn.Module) -> None:
        self._anchors: deque[_Anchor] = deque(maxlen=_MAX_ANCHOR_COUNT)
        self._last_layer: nn.Module | None = None
        self._last_norm_shape: tuple[int, ...] = ()
        for layer in model.modules():
            if next(layer.parameters(recurse=False), None) is not None or isinstance(layer, nn.LayerNorm):
                layer.register_forward_hook(self._record_output)

    def follows_linear(self, u: Tensor) -> bool:
        """Return whether `u` is a batch of vectors, or has the width of the linear layer that ran last."""
        layer = self._last_layer
        return u.ndim == 2 or (isinstance(layer, nn.Linear) and layer.out_features == u.shape[-1])

    def is_channels_last(self, u: Tensor) -> bool:
        if u.ndim == 2:
            return True
        if not (coverages := self._measure_coverages(u)):
            return self.follows_linear(u) or self._last_norm_shape == u.shape[-1:]
        first, last = coverages
        # This holds even after a normalisation has mixed the channels. An axis of size 1 covers everything.
        if first.has_most_positions != last.has_most_positions and u.shape[-1] > 1:
            return last.has_most_positions
        if min(first.channel_count, last.channel_count) == 1 and first.channel_count != last.channel_count:
            return last.channel_count == 1
        return self.follows_linear(u)

    def _record_output(self, layer: nn.Module, _: Any, output: Any) -> Any:
        is_norm = isinstance(layer, nn.LayerNorm | nn.RMSNorm) and type(layer).__module__.startswith("torch.")
        self._last_norm_shape = getattr(layer, "normalized_shape", ()) if is_norm else ()
        if not isinstance(layer, nn.LayerNorm):
            self._last_layer = layer
        tensor = output[0] if type(output) is tuple else output
        if not (isinstance(layer, _CHANNELS_FIRST + _CHANNELS_LAST) and isinstance(tensor, Tensor)):
            return None
        if tensor.is_nested or tensor.ndim < 2 or not tensor.is_floating_point():
            return None
        leaf = tensor.detach().requires_grad_()
        self._anchors.appendleft(_Anchor(leaf, 1 if isinstance(layer, _CHANNELS_FIRST) else -1))
        # A clone, since the model may modify it in place.
        return (leaf.clone(), *output[1:]) if type(output) is tuple else leaf.clone()

    def _measure_coverages(self, u: Tensor) -> list[_Coverage]:
        """Return what slices along axes 1 and -1 cover of the latest anchor that `u` depends on, if any."""
        with suppress(RuntimeError):  # `u` has no history, or an in-place operation overwrote part of it
            first, last = (self._compute_gradients(u.select(axis, u.shape[axis] // 2)) for axis in (1, -1))
            for anchor, *gradients in zip(self._anchors, first, last, strict=True):
                if gradients[0] is not None:
                    masks = (
                        gradient.movedim(anchor.channel_axis, 0).flatten(1) != 0 for gradient in gradients
                    )
                    return [
                        _Coverage(int(mask.any(1).sum()), bool(mask.any(0).float().mean() > 0.5))
                        for mask in masks
                    ]
        return []

    def _compute_gradients(self, values: Tensor) -> tuple[Tensor, ...]:
        # Random weights, since the gradient of a normalised sum is zero.
        weights = torch.rand(values.shape, generator=torch.Generator().manual_seed(0)).to(values) + 1
        outputs = [anchor.output for anchor in self._anchors]
        return torch.autograd.grad(values, outputs, weights, retain_graph=True, allow_unused=True)
