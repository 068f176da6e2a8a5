"""The named places where an activation stands, and what is put there."""

import inspect
from annotationlib import Format
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from torch import Tensor, nn

from ablation.errors import BadInput
from ablation.nn.activation_network import ConvActivationNetwork, DenseActivationNetwork
from ablation.nn.polynomial import Polynomial, PolynomialActivation
from ablation.nn.rivals import Attention, Ensemble, Inhibition, Noisy
from ablation.spec import own_code
from ablation.spec.config import Activation
from ablation.spec.keys import activation_keys, field_of, site_group
from ablation.spec.settings import ActivationSettings

_UNSIZED: dict[str, Callable[..., nn.Module]] = {
    "inhibition": Inhibition,
    "ensemble": Ensemble,
    "noisy": Noisy,
    "relu": nn.ReLU,
    "tanh": nn.Tanh,
    "sigmoid": nn.Sigmoid,
    "gelu": nn.GELU,
    "silu": nn.SiLU,
}
_SUFFIX = "_activation"


class SiteShape(NamedTuple):
    channels: int
    is_dense: bool  # its channels are the last axis, and not the second
    spatial_dims: int = 2

    def as_seen_by(self, settings: ActivationSettings) -> SiteShape:
        """Return the shape that a layer gets. Only one that reads neighbours needs the real dimensions."""
        reads_neighbours = settings.kind == "inhibition" or (settings.kind == "an" and settings.kernel > 1)
        return self if reads_neighbours and not self.is_dense else self._replace(spatial_dims=2)


class Site(nn.ReLU):
    """In a built-in family: a ReLU that knows what would replace it. Its module is called `module_name`."""

    def __init__(self, name: str, channels: int) -> None:
        super().__init__()
        self.name, self.channels, self.module_name = name, channels, name + _SUFFIX
        self.shape = SiteShape(channels, site_group(name) == "dense")


class Slot(nn.Module):
    """In any other model: shows its layer (N, C) or the dimensions of `shape`, whatever the model passes."""

    def __init__(self, name: str, layer: nn.Module, shape: SiteShape, in_place: bool) -> None:
        super().__init__()
        self.name, self.layer, self.in_place = name, layer, in_place
        self.is_dense, self.layer_ndim = shape.is_dense, 2 if shape.is_dense else 2 + shape.spatial_dims
        self.stand_in: tuple[nn.Module, ...] = ()  # a fused layer; in a tuple, to keep it out of the state

    def forward(self, u: Tensor) -> Tensor:
        given = u.clone() if self.in_place else u
        if u.ndim != self.layer_ndim:
            given = given.flatten(0, -2) if self.is_dense else given.flatten(2).unsqueeze(-1)
        # A fused layer answers with its channels last, on which the model's own `view` would fail.
        x: Tensor = self.stand_in[0](given).contiguous() if self.stand_in else self.layer(given)
        x = x.reshape(u.shape)
        if self.in_place:
            return u.copy_(x)
        # The model may overwrite it, and such as ReLU need their output for their gradient.
        return x if isinstance(self.layer, PolynomialActivation) else x.clone()


def at_sites(model: nn.Module) -> dict[str, nn.Module]:
    """Whatever stands at each site, by the site's name. Of a foreign model, only what was put there."""
    if not isinstance(model, nn.Sequential):
        return {slot.name: slot.layer for slot in model.modules() if isinstance(slot, Slot)}
    names = ((path.rpartition(".")[2], layer) for path, layer in model.named_modules())
    return {name.removesuffix(_SUFFIX): layer for name, layer in names if name.endswith(_SUFFIX)}


def fill_sites(model: nn.Module, activation: Activation) -> None:
    for path, site in list(model.named_modules()):
        if isinstance(site, Site) and site.name in activation.sites:
            model.set_submodule(
                path, make_layer(activation.options, site.shape, activation.order_at(site.name))
            )


def make_layer(
    settings: ActivationSettings,
    shape: SiteShape,
    order: int,
    own: Callable[..., nn.Module] | None = None,
) -> nn.Module:
    channels, is_dense, spatial_dims = shape.as_seen_by(settings)
    kind, facts = settings.kind, {"channels": channels, "dense": is_dense}
    if own:
        return build_with(own, facts, {})
    if own_code.is_reference(kind):
        with own_code.loaded(kind) as function:
            return build_with(function, facts, {})
    names = map(field_of, activation_keys(kind, ["dense" if is_dense else "conv"]))
    options = {name: getattr(settings, name) for name in names}
    if kind in _UNSIZED:
        return _UNSIZED[kind](**options)
    if kind == "attention":
        return Attention(channels, dense=is_dense)
    if kind == "an" and not is_dense:
        return ConvActivationNetwork(channels, order=order, spatial_dims=spatial_dims, **options)
    return (Polynomial if kind == "polynomial" else DenseActivationNetwork)(channels, order=order, **options)


def parameters_of(function: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    """Without evaluating annotations, which may name what only a type checker imports."""
    return inspect.signature(function, annotation_format=Format.FORWARDREF).parameters


def build_with(function: Callable[..., Any], facts: dict[str, Any], arguments: dict[str, Any]) -> nn.Module:
    """Calls a user's function with its `arguments`, and with those `facts` that it names."""
    named = parameters_of(function)
    built = function(**{name: value for name, value in facts.items() if name in named} | arguments)
    if not isinstance(built, nn.Module):
        name = getattr(function, "__name__", "the function")
        raise BadInput(f"{name} must return a torch.nn.Module; got {type(built).__name__}")
    return built
