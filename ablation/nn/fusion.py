"""Passes that swap layers of a plain model for fused ones, and leave alone what they do not know.

Each returns a model that shares its parameters and buffers with the one given, which stays as it is.
In a foreign model, whose code may look into its own layers, only the inserted ones are fused, in place.
"""

import copy
from collections.abc import Callable
from itertools import chain
from typing import Any

from torch import nn

from ablation.nn.activation_network import ConvActivationNetwork, DenseActivationNetwork
from ablation.nn.families.foreign import Foreign
from ablation.nn.kernels.skip import SkipConvolution
from ablation.nn.kernels.stage import Stage
from ablation.nn.kernels.triton_support import find_missing_requirement
from ablation.nn.sites import Slot

Layers = list[nn.Module]


def fuse_for_cpu(model: nn.Module) -> nn.Module:
    from ablation.nn.kernels.stage_cpu import CpuStages

    def rewrite(layers: Layers) -> Layers:
        found: Layers = []
        for each in _with_stages(_with_skip_convolutions(layers), CpuStages):
            found += chain(*each) if isinstance(each, CpuStages) and not each.beats_plain else [each]
        return found

    return _rewritten(model, rewrite)


def fuse_for_gpu(model: nn.Module) -> nn.Module:
    """Where the Triton kernels cannot run, `model` itself."""
    if find_missing_requirement():
        return model
    from ablation.nn.kernels.polynomial import FusedActivationNetwork
    from ablation.nn.kernels.stage_gpu import GpuStages

    def fused(layer: Any) -> Any:
        is_known = type(layer) in (ConvActivationNetwork, DenseActivationNetwork) and layer.is_pointwise
        return FusedActivationNetwork(layer) if is_known else layer

    return _rewritten(model, lambda layers: list(map(fused, _with_stages(layers, GpuStages))))


def _rewritten(module: nn.Module, rewrite: Callable[[Layers], Layers]) -> nn.Module:
    """With every nn.Sequential inside it rewritten."""
    if isinstance(module, Foreign):
        for slot in module.modules():
            if (
                isinstance(slot, Slot)
                and slot.layer_ndim in (2, 4)
                and type(slot.layer) in (ConvActivationNetwork, DenseActivationNetwork)
            ):
                slot.stand_in = (nn.Sequential(*rewrite([slot.layer])),)
        return module
    if not any(type(each) is nn.Sequential for each in module.modules()):
        return module
    children = {
        name: None if child is None else _rewritten(child, rewrite) for name, child in module._modules.items()
    }
    if type(module) is nn.Sequential:
        return nn.Sequential(*rewrite([child for child in children.values() if child is not None]))
    twin = copy.copy(module)
    twin._modules = children
    return twin


def _with_skip_convolutions(layers: list[Any]) -> Layers:
    found: list[Any] = []
    for layer in layers:
        follows_skip = found and SkipConvolution.takes(found[-1], layer)
        found.append(SkipConvolution(found.pop(), layer) if follows_skip else layer)
    return found


def _with_stages(layers: Layers, group: Any) -> Layers:
    """Stages that follow each other share a `group`, so that their data stays in the kernels' layout."""
    found: list[Any] = []
    while layers:
        if stage := Stage.at_start_of(layers, group.max_channels, group.takes_bare_activations):
            if not (found and isinstance(found[-1], group)):
                found.append(group())
            found[-1].append(stage)
            del layers[: len(stage)]
        else:
            found.append(layers.pop(0))
    return found
