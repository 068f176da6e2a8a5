"""Looks inside a trained model: what enters and leaves each site, and the function between them."""

from collections import deque
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from ablation.nn.activation_network import ActivationNetwork
from ablation.nn.polynomial import PolynomialActivation
from ablation.nn.saving import TrainedModel
from ablation.nn.sites import at_sites

Floats = NDArray[np.float32]

_CURVES = 24
_POINTS = 61
_IMAGES_AT_ONCE = 64


class SiteView(NamedTuple):
    """One site, for a few images. Arrays start with the image."""

    before: Floats  # u
    after: Floats
    channel: int  # the one that varies most, which `curves` and `coefficients` show at a convolution
    grid: Floats  # values of u
    curves: Floats  # (image, pixel or node, grid)
    reached: Floats  # (image, pixel or node, 2): where on its curve each one stands
    coefficients: dict[int, Floats]  # by power; only of an activation network


@torch.no_grad()
def view_sites(model: TrainedModel, images: Floats) -> dict[str, SiteView]:
    sites, seen = at_sites(model.network), {}
    for name, layer in sites.items():
        seen[name] = _watch(layer)
    model(torch.from_numpy(images))
    return {
        name: _view(sites[name], *seen[name][0]) for name in sites if len(seen[name][0][0]) == len(images)
    }


@torch.no_grad()
def last_features(model: TrainedModel, images: Floats) -> Floats:
    """What a classifier's last layer reads."""
    inserted = {each for layer in at_sites(model.network).values() for each in layer.modules()}
    layers = (each for each in model.modules() if each not in inserted and hasattr(each, "weight"))
    read: deque[Tensor] = deque(maxlen=1)
    for layer in layers:
        layer.register_forward_pre_hook(lambda _, inputs: read.append(inputs[0]))
    features = []
    for chunk in torch.from_numpy(images).split(_IMAGES_AT_ONCE):
        scores = model(chunk)
        features.append((read.pop() if read else scores).reshape(len(chunk), -1))
    return torch.cat(features).numpy()


def _watch(layer: nn.Module) -> list[tuple[Tensor, Tensor]]:
    """Fills with the layer's inputs and outputs."""
    seen: list[tuple[Tensor, Tensor]] = []
    layer.register_forward_hook(lambda _, inputs, output: seen.append((inputs[0].clone(), output.clone())))
    return seen


def _view(layer: nn.Module, u: Tensor, x: Tensor) -> SiteView:
    channel = int(x.transpose(0, 1).flatten(1).var(1).argmax())
    size = u[0, 0].numel() if u.ndim > 2 else u.shape[1]
    # Places within one image's u: pixels of that channel, or nodes.
    places = torch.randperm(size, generator=torch.Generator().manual_seed(0))[:_CURVES]
    places += channel * size if u.ndim > 2 else 0

    def at_places(each: Tensor) -> Tensor:
        return each.expand_as(u).flatten(1)[:, places]

    shown = u[:, channel] if u.ndim > 2 else u
    grid = torch.linspace(min(shown.min().item(), -1), max(shown.max().item(), 1), _POINTS)
    coefficients = {}
    if isinstance(layer, PolynomialActivation):
        # As in the paper, each curve holds the coefficients that this image gave it.
        terms = layer.terms(u)
        curves = layer.evaluate([at_places(term)[..., None] for term in terms], grid)
        if isinstance(layer, ActivationNetwork):
            coefficients = {
                power: _as_feature_maps(term) for power, term in zip(layer.powers, terms, strict=True)
            }
    else:
        curves = torch.stack([_swept(layer, image, places, grid) for image in u])
    reached = torch.stack([at_places(u), at_places(x)], -1)
    return SiteView(
        _as_feature_maps(u),
        _as_feature_maps(x),
        channel,
        grid.numpy(),
        curves.numpy(),
        reached.numpy(),
        coefficients,
    )


def _as_feature_maps(values: Tensor) -> Floats:
    """Signals and volumes get two spatial dimensions, so that they can be drawn."""
    return (values.flatten(2).unsqueeze(-1) if values.ndim in (3, 5) else values).numpy()


def _swept(layer: nn.Module, u: Tensor, places: Tensor, grid: Tensor) -> Tensor:
    """The output at each place as its own input runs over the grid, and all others stay."""
    copies, curves = u.flatten().repeat(len(grid), 1), []
    for place in places:
        copies[:, place] = grid
        curves.append(layer.forward(copies.view(-1, *u.shape)).flatten(1)[:, place])
        copies[:, place] = u.flatten()[place]
    return torch.stack(curves)
