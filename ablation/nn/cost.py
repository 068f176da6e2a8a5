"""What a network costs, read off the model that is trained."""

from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import torch
from torch import Tensor, nn

from ablation.nn.activation_network import SharedRows
from ablation.nn.dataflow import count_used_parameters
from ablation.nn.families import build_model
from ablation.nn.families.foreign import outline, size_of
from ablation.nn.polynomial import PolynomialActivation
from ablation.nn.sites import Site, SiteShape, make_layer
from ablation.spec import own_code
from ablation.spec.config import Network
from ablation.spec.families import ForeignLayout
from ablation.spec.settings import ActivationSettings
from ablation.spec.shape import DataShape

_PROBE_BATCH_SIZE = 2  # a model that calls `squeeze` may fail on one image
_PROBE_SIDE = 8


class Work(NamedTuple):
    """Of one image's forward pass."""

    flops: int  # twice the multiply-adds of convolutions, dense layers and polynomials
    outputs: int  # values that the layers put out


@lru_cache(maxsize=4096)
def count_parameters(network: Network, shape: DataShape) -> int:
    """Return the number of parameters that the evaluated model uses."""
    layout, activation = network.layout, network.activation
    if isinstance(layout, ForeignLayout):
        count, sites = outline(layout, shape)[:2]
    else:
        with torch.device("meta"):
            model = build_model(replace(network, activation=None), shape)
        count, sites = (
            size_of(model),
            {site.name: site.shape for site in model.modules() if isinstance(site, Site)},
        )
    return count + sum(
        _count_layer_parameters(activation.options, site_shape, activation.order_at(site))
        for site, site_shape in sites.items()
        if activation and site in activation.sites
    )


@lru_cache(maxsize=4096)
def _count_layer_parameters(options: ActivationSettings, shape: SiteShape, order: int) -> int:
    if not own_code.is_reference(options.kind):
        with torch.device("meta"):
            return size_of(make_layer(options, shape, order))
    with torch.random.fork_rng(devices=[]), own_code.blamed(own_code.short_name(options.kind)):
        u = torch.randn(_PROBE_BATCH_SIZE, shape.channels, *[_PROBE_SIDE] * (0 if shape.is_dense else 2))
        return count_used_parameters(make_layer(options, shape, order), u, is_static=False)


def clear_caches() -> None:
    """Call this once a module that users' models import has been edited."""
    for function in (outline, count_parameters, _count_layer_parameters, count_work):
        function.cache_clear()


@lru_cache(maxsize=256)
def count_work(network: Network, shape: DataShape) -> Work:
    multiply_adds = outputs = 0

    def count(layer: nn.Module, _: object, output: Tensor) -> None:
        nonlocal multiply_adds, outputs
        outputs += output.numel() if isinstance(output, Tensor) else 0
        if isinstance(layer, nn.Conv1d | nn.Conv2d | nn.Conv3d | nn.Linear):
            multiply_adds += output.numel() * layer.weight[0].numel()
        elif isinstance(layer, SharedRows):
            multiply_adds += len(output) * layer.weight.numel()
        elif isinstance(layer, PolynomialActivation):
            multiply_adds += output.numel() * layer.order

    with torch.random.fork_rng(devices=[]), torch.no_grad():
        model = build_model(network, shape).eval()
        for layer in model.modules():
            layer.register_forward_hook(count)
        model(torch.zeros(_PROBE_BATCH_SIZE, shape.channels, shape.height, shape.width))
    return Work(2 * multiply_adds // _PROBE_BATCH_SIZE, outputs // _PROBE_BATCH_SIZE)
