"""Short, readable names for configs."""

from collections.abc import Collection, Mapping
from typing import Any

import pandas as pd

from ablation.spec.keys import FAMILY, KIND, ORDER, ORDERS, SITES, is_argument
from ablation.spec.own_code import short_name
from ablation.spec.settings import SETTING_KEYS

_KIND_NAMES = {"relu": "ReLU", "an": "AN", "gelu": "GELU", "silu": "SiLU"}
_WORDING = {ORDER: "K={}", ORDERS: "({})", SITES: "at {}", "activation.init": "{}", FAMILY: "{}"}
_LONGEST_VALUE = 60


def kind_name(kind: str) -> str:
    return _KIND_NAMES.get(kind) or short_name(kind)


def label(settings: Mapping[Any, Any], keys: Collection[str]) -> str:
    """The activation's kind and the given settings, as in `AN K=4, at conv1, width 1.5`."""
    ordered = [*_WORDING, *(key for key in SETTING_KEYS if key not in _WORDING), *filter(is_argument, keys)]
    words = [
        _WORDING.get(key, key.rpartition(".")[2] + " {}").format(_brief(key, settings[key]))
        for key in ordered
        if key in keys and key != KIND and not pd.isna(settings.get(key))
    ]
    return f"{kind_name(settings[KIND])} {', '.join(words)}".strip()


def _brief(key: str, value: Any) -> str:
    if key in (SITES, ORDERS) and ":" in value and len(value) > _LONGEST_VALUE:
        return f"{value.count('+') + 1} sites"
    return short_name(value) if key == FAMILY else text(value)


def changes_label(changes: Mapping[str, Any], between: str = ", ") -> str:
    """As in `order=2, init=random`."""
    return between.join(
        f"{key.partition('.')[2]}={short_name(value) if key in (FAMILY, KIND) else text(value)}"
        for key, value in changes.items()
    )


def text(value: Any) -> str:
    if pd.api.types.is_bool(value):
        return str(value).lower()
    return "" if pd.isna(value) else f"{value:.12g}" if isinstance(value, float) else str(value)
