"""Puts activations into any model."""

import copy
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch
from pydantic import ValidationError
from torch import Tensor, nn

from ablation.errors import BadInput, Note
from ablation.nn.copying import copy_model, copy_sharing_parameters
from ablation.nn.sites import Slot, make_layer
from ablation.nn.survey import Survey, survey
from ablation.nn.tracing import run_by
from ablation.nn.transformer_layers import replace_activation
from ablation.spec.checks import find_empty_selections, unknown_sites
from ablation.spec.settings import ActivationSettings
from ablation.spec.sites import orders_at, select_sites

Example = Tensor | tuple[Any, ...]

_HOLDER = "site_activations"


def find_sites(model: nn.Module, example: Example) -> list[str]:
    """The names of the places where `insert` can put an activation. `example` is an input, or a tuple."""
    return list(_surveyed(model, example).sites)


def insert(
    model: nn.Module, example: Example, kind: str | Callable[..., nn.Module] = "an", **settings: Any
) -> nn.Module:
    """A copy of the model with other activations. `settings` are those under `activation` in a study file.

    `kind` may also be a class of your own, which is given `channels` and `dense` if it takes them.

    Raises:
        BadInput: If a setting is invalid, or if no activation of the model would be replaced.
    """
    try:
        options = ActivationSettings.model_validate(settings | {"kind": "an" if callable(kind) else kind})
    except ValidationError as error:
        first = error.errors()[0]
        raise BadInput(f"{first['loc'][0]}: {first['msg']}; got {first['input']!r}") from None
    found = _surveyed(model := copy_model(model), example)
    for problem in unknown_sites([options.sites, options.orders or "all"], found.sites):
        raise BadInput(f"sites or orders {problem}")
    for problem in find_empty_selections([options.sites], found.sites) if kind != "original" else ():
        raise BadInput(f"sites {problem}")
    names = () if kind == "original" else select_sites(options.sites, found.sites)
    if not names and kind != "original" and options.sites != "none":
        raise BadInput("the model has no activation that could be replaced")
    orders = orders_at(names, options.order, options.orders)
    fill(model, found, dict(zip(names, orders, strict=True)), options, kind if callable(kind) else None)
    return model


def fill(
    model: nn.Module,
    found: Survey,
    orders: Mapping[str, int],
    options: ActivationSettings,
    own: Callable[..., nn.Module] | None = None,
) -> None:
    """At the sites that `orders` names. The forward pass is replaced only if that takes more than modules."""
    for name, order in orders.items():
        site = found.sites[name]
        layer = make_layer(options, site.shape, order, own).to(site.like)
        shape = site.shape._replace(spatial_dims=2) if own else site.shape.as_seen_by(options)
        slot = Slot(name, layer, shape, site.in_place).train(model.training)
        if site.transformer_layer is not None:
            replace_activation(model, site.transformer_layer, slot)
        elif site.module:
            old = model.get_submodule(site.module)
            for path in [path for path, each in model.named_modules(remove_duplicate=False) if each is old]:
                model.set_submodule(path, slot)
        else:
            if not hasattr(model, _HOLDER):
                model.add_module(_HOLDER, nn.ModuleDict())
            model.get_submodule(_HOLDER).add_module(key := name.replace(".", "/"), slot)
            for node in site.nodes:
                node.args, node.kwargs = (node.all_input_nodes[0],), {}
                node.op, node.target = "call_module", f"{_HOLDER}.{key}"
    needs_graphs = any(found.sites[name].nodes and not found.sites[name].module for name in orders)
    # A model may call a module through a list or an attribute that still holds the replaced one.
    if not needs_graphs and not (uncalled := _find_uncalled_slots(model, found, orders)):
        return
    if found.graphs:
        run_by(model, found.graphs)
    else:
        raise BadInput(
            f"the activation at {min(uncalled)} cannot be replaced: the model calls it through a reference "
            "that is not a registered submodule; hold it in an attribute or an nn.ModuleList only"
        )


def _find_uncalled_slots(model: nn.Module, found: Survey, names: Iterable[str]) -> set[str]:
    uncalled, model = set(names), copy_sharing_parameters(model).eval()
    for slot in model.modules():
        if isinstance(slot, Slot):
            slot.register_forward_pre_hook(lambda slot, _: uncalled.discard(slot.name))
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        model(*copy.deepcopy(found.inputs))
    return uncalled if found.discovery_version > 1 else set()


def _surveyed(model: nn.Module, example: Example) -> Survey:
    found = survey(model, example if isinstance(example, tuple) else (example,))
    if found.missed:
        Note.give(found.missed)
    return found
