"""One point of a space, and what identifies it."""

import hashlib
import json
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypedDict

from ablation.spec import keys
from ablation.spec.families import ForeignLayout, Layout, is_foreign, spelled_out
from ablation.spec.own_code import identity_of
from ablation.spec.settings import (
    ARGS,
    DEFAULTS,
    SETTING_KEYS,
    ActivationSettings,
    ModelSettings,
    Section,
    TrainSettings,
)

Settings = dict[str, Any]
# What decides a run's result besides its config, data, seed and device type: versions and digests of code.
Provenance = dict[str, str]

# Any other setting enters an identity only away from its default, so that stored runs are still found.
_ALWAYS_IDENTIFYING = frozenset(
    {"kind", "init", "bound", "epochs", "batch_size", "lr", "weight_decay", "dropout", "clip"}
)


@dataclass(frozen=True)
class Activation:
    """What stands at some of a model's sites. The others keep the model's own activation."""

    sites: tuple[str, ...]
    orders: tuple[int, ...]  # one for each site; none for a kind without a polynomial
    options: ActivationSettings  # its kind and what that uses; all else is at its default

    def order_at(self, site: str) -> int:
        return self.orders[self.sites.index(site)] if self.orders else 0

    @property
    def settings(self) -> Settings:
        if self == ALL_RELU:
            return {keys.KIND: "relu"}
        found = _picked(self.options, keys.KIND, *keys.activation_keys(self.options.kind, self.sites))
        found |= {keys.SITES: "+".join(self.sites), keys.ORDER: max(self.orders, default=None)}
        if len({*self.orders}) > 1:
            found[keys.ORDERS] = "+".join(map("{}={}".format, self.sites, self.orders, strict=True))
        return found


# What `kind: relu` does to a foreign model, whose own activations may be anything.
ALL_RELU = Activation(("all",), (), ActivationSettings(kind="relu"))


@dataclass(frozen=True)
class Network:
    layout: Layout | ForeignLayout
    activation: Activation | None


@dataclass(frozen=True)
class Config:
    network: Network
    train: TrainSettings
    model: ModelSettings  # as asked for; the layout is what that comes to

    @cached_property
    def identity(self) -> str:
        """A digest of all that changes the result. Stores hold these, so they must never change."""
        activation, model = self.network.activation, _identifying_layout(self.network.layout)
        at_sites: dict[str, Any] = {"kind": "relu"}
        if activation:
            at_sites = _identifying("activation", activation.options) | {"sites": activation.sites}
            at_sites["kind"] = identity_of(activation.options.kind)
            at_sites["order"] = _one_or_all(activation.orders)
        return digest({"model": model, "activation": at_sites, "train": _identifying("train", self.train)})

    @property
    def settings(self) -> Settings:
        """Each dotted key's value; None where the setting does nothing or is left to the family."""
        family, activation = self.model.family, self.network.activation
        return (
            dict.fromkeys(SETTING_KEYS)
            | _picked(self.model, keys.FAMILY, *keys.model_keys(family))
            | {f"{ARGS}.{name}": value for name, value in self.model.args}
            | (
                activation.settings
                if activation
                else {keys.KIND: "original" if is_foreign(family) else "relu"}
            )
            | _picked(self.train, keys.OPTIMIZER, *keys.train_keys(family, self.train.optimizer))
        )

    @property
    def spelled_out(self) -> Settings:
        """Its settings, with the sizes that were left to the family."""
        sizes = {} if is_foreign(self.model.family) else spelled_out(self.model)
        return self.settings | {f"model.{name}": value for name, value in sizes.items()}


class ArmEntry(TypedDict):
    """An arm of an ablation, as stores hold it."""

    name: str
    config: str  # the identity of what is trained
    parameters: int
    settings: Settings  # as designed, before the rate is tuned
    levels: Settings | None  # of a cell in a factorial
    note: str
    rate_at_edge: bool


def digest(content: Any) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:32]


def get_run_key(identity: str, provenance: Provenance | None) -> str:
    """Return the key under which the runs of the config `identity` are stored."""
    return digest([identity, provenance]) if provenance else identity


def _picked(section: Section, *wanted: str) -> Settings:
    return {key: getattr(section, keys.field_of(key)) for key in wanted}


def _identifying_layout(layout: Layout | ForeignLayout) -> dict[str, Any]:
    if isinstance(layout, ForeignLayout):
        return {"family": identity_of(layout.family), "arguments": layout.arguments}
    return {
        "family": layout.family,
        "widths": (*layout.widths, layout.dense) if layout.dense else layout.widths,
        "depth": _one_or_all(layout.depths),
        **({"batch_norm": True} if layout.batch_norm else {}),
    }


def _identifying(name: str, section: Section) -> dict[str, Any]:
    return {
        field: value + 0 if isinstance(value, float) else value  # which turns -0.0 into 0.0
        for field, value in vars(section).items()
        if field in _ALWAYS_IDENTIFYING or value != DEFAULTS[f"{name}.{field}"]
    }


def _one_or_all(values: tuple[int, ...]) -> Any:
    return values[0] if len({*values}) == 1 else values
