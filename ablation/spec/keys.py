"""Which settings do something in a config, and what they are where a file leaves them out."""

from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any

from ablation.spec.families import FAMILIES, family_of, is_foreign
from ablation.spec.settings import ARGS, DEFAULTS, SETTING_KEYS

FAMILY, WIDTH, DEPTH, DENSE = "model.family", "model.width", "model.depth", "model.dense"
KIND, SITES, ORDER, ORDERS = "activation.kind", "activation.sites", "activation.order", "activation.orders"
OPTIMIZER, RATE = "train.optimizer", "train.lr"

POLYNOMIAL_KINDS = ("an", "polynomial")
_OF_POLYNOMIALS = ("activation.init", "activation.bound", "activation.constant_term")
_OF_KIND = {
    "an": _OF_POLYNOMIALS,
    "polynomial": _OF_POLYNOMIALS,
    "inhibition": ("activation.window", "activation.scale"),
    "noisy": ("activation.noise",),
}
_OF_NETWORKS_AT = {"conv": "activation.kernel", "dense": "activation.dense_form"}
_OF_CLASSIFIERS = (DENSE, "train.dropout", "train.label_smoothing")

# These two add the decay to the gradient, where AdamW's 0.1 would stop all learning.
_OPTIMIZER_DEFAULTS: dict[str, dict[str, Any]] = {
    "adam": {"train.weight_decay": 0.0},
    "sgd": {RATE: 0.1, "train.weight_decay": 5e-4},
}
# The keys whose default depends on other settings, or is no value at all.
OPEN_KEYS = frozenset(key for key, default in DEFAULTS.items() if default is None).union(
    *_OPTIMIZER_DEFAULTS.values(), *(family.defaults for family in FAMILIES.values())
)


def default_of(key: str, family: str, optimizer: str = "adamw") -> Any:
    of_family = family_of(family).defaults.get(key, DEFAULTS.get(key))
    return _OPTIMIZER_DEFAULTS.get(optimizer, {}).get(key, of_family)


def is_built_in(settings: Mapping[str, Any]) -> bool:
    """Whether a config's model and activation are both ours."""
    return not any(":" in settings[key] for key in (FAMILY, KIND))


def is_argument(key: str) -> bool:
    return key.startswith(f"{ARGS}.")


def has_setting(family: str, key: str) -> bool:
    if is_argument(key):
        return is_foreign(family)
    if is_foreign(family):
        return key == FAMILY or not key.startswith(("model.", "train.dropout"))
    if key[-1].isdigit():
        return int(key[-1]) <= len(FAMILIES[family].widths)
    return key not in _OF_CLASSIFIERS or FAMILIES[family].task == "classify"


@cache
def model_keys(family: str) -> tuple[str, ...]:
    """Besides the family and a foreign model's arguments."""
    keys = (key for key in SETTING_KEYS if key.startswith("model.") and key != FAMILY)
    return tuple(key for key in keys if has_setting(family, key))


def activation_keys(kind: str, sites: Iterable[str]) -> tuple[str, ...]:
    """Besides the kind, the sites and the orders."""
    groups = {site_group(site) for site in sites} if kind == "an" else set()
    return (*_OF_KIND.get(kind, ()), *(key for group, key in _OF_NETWORKS_AT.items() if group in groups))


@cache
def train_keys(family: str, optimizer: str) -> tuple[str, ...]:
    """Besides the optimiser."""
    unused = (OPTIMIZER,) if optimizer == "sgd" else (OPTIMIZER, "train.momentum")
    keys = (key for key in SETTING_KEYS if key.startswith("train.") and key not in unused)
    return tuple(key for key in keys if has_setting(family, key))


def site_group(site: str) -> str:
    """`conv` or `dense`."""
    return site.partition(":")[0].rstrip("0123456789_")


def field_of(key: str) -> str:
    return key.partition(".")[2]


def as_fields(settings: Mapping[str, Any]) -> dict[str, Any]:
    fields = {field_of(key): value for key, value in settings.items() if not is_argument(key)}
    arguments = sorted((key.removeprefix(f"{ARGS}."), settings[key]) for key in filter(is_argument, settings))
    return fields | {field_of(ARGS): tuple(arguments)} if arguments else fields
