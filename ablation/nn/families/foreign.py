"""Models from elsewhere: torchvision's, and users' own."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ablation.errors import BadInput, suggest
from ablation.nn.dataflow import count_used_parameters, select_first_output
from ablation.nn.inserting import fill
from ablation.nn.sites import SiteShape, build_with, parameters_of
from ablation.nn.survey import Survey, survey
from ablation.spec import own_code
from ablation.spec.arguments import passed
from ablation.spec.config import Activation
from ablation.spec.families import ForeignLayout
from ablation.spec.settings import MAX_PARAMETERS, TORCHVISION
from ablation.spec.shape import DataShape
from ablation.spec.sites import select_sites


class Foreign(nn.Module):
    """Gives `model` the images that it expects, and takes the first of several outputs."""

    def __init__(self, model: nn.Module, channels: int) -> None:
        super().__init__()
        self.model, self.channels = model, channels
        self.is_traceable = False

    def inputs(self, images: Tensor) -> Tensor:
        return images.expand(-1, self.channels, -1, -1).clone(memory_format=torch.contiguous_format)

    def forward(self, images: Tensor) -> Any:
        return select_first_output(self.model(self.inputs(images)))


class Outline(NamedTuple):
    """What a study must know of a model before it trains."""

    parameters: int  # that the evaluated model uses
    sites: dict[str, SiteShape]
    missed: str
    layer_modules: frozenset[str]  # the Python modules that define its layers' classes


def foreign(layout: ForeignLayout, shape: DataShape, activation: Activation | None) -> Foreign:
    with _builder(layout, shape) as build:
        model = build()
        found = _surveyed(model, shape, layout.discovery_version)
    if activation:
        if unknown := [site for site in activation.sites if ":" in site and site not in found.sites]:
            raise BadInput(f"{layout} has no site {unknown[0]}; its sites are {', '.join(found.sites)}")
        orders = {
            site: activation.order_at(site) for site in select_sites("+".join(activation.sites), found.sites)
        }
        fill(model.model, found, orders, activation.options)
    model.is_traceable = found.graphs is not None
    return model.train()


@lru_cache(maxsize=4096)
def outline(layout: ForeignLayout, shape: DataShape) -> Outline:
    with torch.random.fork_rng(devices=[]), _builder(layout, shape) as build:
        size = 0
        # First without memory, where the model allows it, so that one too large is never made.
        # Warnings about meta tensors, as from loading weights, do not apply to the real model.
        with suppress(Exception), warnings.catch_warnings(action="ignore"), torch.device("meta"):
            size = size_of(build())
        if size > MAX_PARAMETERS:
            raise BadInput(f"{layout} has {size:,} parameters, and the limit is {MAX_PARAMETERS:,}")
        found = _surveyed(model := build(), shape, layout.discovery_version)
        parameter_count = count_used_parameters(
            model, _make_images(shape), is_static=found.graphs is not None
        )
    sites = {name: site.shape for name, site in found.sites.items()}
    layer_modules = frozenset(base.__module__ for layer in model.modules() for base in type(layer).__mro__)
    return Outline(parameter_count, sites, found.missed, layer_modules)


def size_of(model: nn.Module) -> int:
    return sum(parameter.numel() for parameter in model.parameters())


@contextmanager
def _builder(layout: ForeignLayout, shape: DataShape) -> Iterator[Callable[[], Foreign]]:
    arguments = {name: passed(value) for name, value in layout.arguments}
    if layout.family.startswith(TORCHVISION):
        with own_code.blamed(str(layout)), warnings.catch_warnings(action="ignore", category=FutureWarning):
            function = _of_torchvision(layout.family.removeprefix(TORCHVISION), shape)
            yield lambda: Foreign(function(num_classes=shape.classes, **arguments), 3)
        return
    facts = {
        **dict.fromkeys(("num_classes", "n_classes", "classes") if shape.classes else (), shape.classes),
        **dict.fromkeys(("in_channels", "in_chans", "input_channels"), shape.channels),
        "input_shape": (shape.channels, shape.height, shape.width),
    }
    with own_code.loaded(layout.family, str(layout)) as function:
        _check_arguments(function, arguments, facts)
        yield lambda: Foreign(build_with(function, facts, arguments), shape.channels)


def _of_torchvision(name: str, shape: DataShape) -> Callable[..., Any]:
    from torchvision import models  # slow to import

    if name not in (known := models.list_models(models)):
        raise BadInput(f"torchvision has no classifier {name}; {suggest(name, known)}")
    if not shape.classes or shape.channels not in (1, 3):
        raise BadInput(f"torchvision's models classify grey or RGB images; got {shape}")
    function: Callable[..., Any] = models.get_model_builder(name)
    return function


def _check_arguments(function: Callable[..., Any], arguments: dict[str, Any], facts: dict[str, Any]) -> None:
    parameters = parameters_of(function).values()
    named = {
        each.name: each for each in parameters if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)
    }
    for name in arguments:
        if name not in named and not any(each.kind is each.VAR_KEYWORD for each in parameters):
            way_out = suggest(name, named) if named else "it takes none"
            raise BadInput(f"model.args.{name} is no argument of the model; {way_out}")
    for name, parameter in named.items():
        if parameter.default is parameter.empty and name not in arguments | facts:
            raise BadInput(f"the model needs the argument {name}; give it as model.args.{name}")


def _make_images(shape: DataShape) -> Tensor:
    return torch.randn(
        2, shape.channels, shape.height, shape.width, generator=torch.Generator().manual_seed(0)
    )


def _surveyed(model: Foreign, shape: DataShape, discovery_version: int) -> Survey:
    """After a dry run, which also gives lazy layers their sizes."""
    size = tuple((images := _make_images(shape)).shape)
    with torch.no_grad():
        output = model.cpu().float().eval()(images)
    found = tuple(output.shape) if isinstance(output, Tensor) else ()
    if shape.classes and not (len(found) == 2 and found[0] == 2 and found[1] >= shape.classes):
        raise BadInput(
            f"for 2 images the model must give (2, {shape.classes}) scores; got {found or type(output)}"
        )
    if not shape.classes and found != size:
        raise BadInput(
            f"a denoiser must answer in the shape of its input, {size}; got {found or type(output)}"
        )
    if not any(parameter.requires_grad for parameter in model.parameters()):
        raise BadInput("the model has no parameter to train")
    return survey(
        model.model, (model.inputs(images),), first_output_only=True, discovery_version=discovery_version
    )
