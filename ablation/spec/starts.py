"""The configs that a search trains first."""

from typing import Any

from ablation.spec.config import Config, Settings
from ablation.spec.document import Document
from ablation.spec.domains import Choices, Domain
from ablation.spec.keys import FAMILY, OPTIMIZER, ORDER, ORDERS, default_of
from ablation.spec.reading import blaming, read_dotted, read_section, read_value
from ablation.spec.settings import EarlierTrials
from ablation.spec.space import Space

AT = "search.start"
Start = Settings | EarlierTrials


def read_starts(document: Document, given: Any) -> list[Start]:
    starts: list[Start] = []
    for entry in given if isinstance(given, list) else [] if given is None else [given]:
        if isinstance(entry, dict) and "study" in entry:
            with blaming(document, AT, field=True):
                starts.append(EarlierTrials.model_validate(read_section(document, AT, entry, EarlierTrials)))
        else:
            named = read_dotted(document, AT, entry)
            starts.append(
                {key: read_value(document, f"{AT}.{key}", key, each) for key, each in named.items()}
            )
    return starts


def start_in(space: Space, settings: Settings) -> Config:
    """With what they leave open at its default, or as near as the space allows. Raises OutsideSpace."""
    chosen = dict(settings)
    # These two first, since other defaults depend on them.
    for key in (FAMILY, OPTIMIZER, *space.searched):
        if key not in chosen:
            default = default_of(key, chosen.get(FAMILY, "lenet"), chosen.get(OPTIMIZER, "adamw"))
            chosen[key] = (
                default if "any" in space.domains[key].ends else _nearest(space.domains[key], default)
            )
    stated = {key: value for key, value in chosen.items() if value is not None}
    open_orders = (
        {ORDERS: f"all={stated.get(ORDER, space.domains[ORDER].values[0])}"} if space.any_orders else {}
    )
    wanted = space.config_with(open_orders | stated)
    return space.draw(space.locate(wanted.settings).__getitem__)


def _nearest(domain: Domain, default: Any) -> Any:
    if isinstance(domain, Choices):
        return default if default in domain else domain.values[0]
    low, high = domain.ends
    return domain.snap((low + high) / 2 if default is None else min(max(default, low), high))
