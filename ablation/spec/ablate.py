"""The `ablate` section of a study file."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from pydantic import TypeAdapter, ValidationError

from ablation.spec.config import Settings
from ablation.spec.document import Document
from ablation.spec.domains import Choices, Domain, Range
from ablation.spec.keys import RATE
from ablation.spec.reading import blaming, read_domain, read_dotted, read_mapping, read_section, read_value
from ablation.spec.settings import AblateSettings, EarlierTrial, Name, RateRange

_MAX_RATES = 20


@dataclass(frozen=True)
class Ablate:
    settings: AblateSettings
    vary: dict[str, tuple[Any, ...]]
    arms: dict[str, Settings]
    rates: tuple[float, ...] | bool  # True: around the reference's

    def rates_around(self, rate: float) -> tuple[float, ...]:
        """What every arm tries, lowest first; nothing if rates are not tuned."""
        return tuple(rate * 2.0**power for power in range(-2, 3)) if self.rates is True else self.rates or ()


def read_ablate(document: Document, given: Any, reference: Mapping[str, Domain]) -> Ablate:
    for key, domain in reference.items():
        if not isinstance(domain, Choices) or len(domain.values) > 1 or domain.values == ("any",):
            raise document.error(
                key, "takes one value in an ablation, the reference's; others go in ablate.vary"
            )
    values = read_section(document, "ablate", given, AblateSettings)
    read_section(document, "ablate.reference", values.get("reference"), EarlierTrial)
    with blaming(document, "ablate", field=True):
        settings = AblateSettings.model_validate(values)
    rates = _rates(document, settings.tune_lr)

    def changes(at: str, given: Any) -> Iterator[tuple[str, str, Any]]:
        for key, value in read_dotted(document, at, given).items():
            if key == RATE and rates:
                raise document.error(
                    f"{at}.{key}", "cannot be set, since ablate.tune_lr chooses each arm's rate"
                )
            yield f"{at}.{key}", key, value

    vary = {
        key: _levels(document, at, key, value) for at, key, value in changes("ablate.vary", settings.vary)
    }
    arms = {}
    for name, arm in read_mapping(
        document, "ablate.arms", settings.arms, "relu: {activation.kind: relu}"
    ).items():
        with blaming(document, "ablate.arms"):
            TypeAdapter(Name).validate_python(name)
        arms[name] = {
            key: read_value(document, at, key, value)
            for at, key, value in changes(f"ablate.arms.{name}", arm)
        }
        if not arms[name]:
            raise document.error(f"ablate.arms.{name}", "changes no setting")
    if settings.design == "factorial" and not vary:
        raise document.error("ablate.design", "is factorial, which needs settings in ablate.vary")
    return Ablate(settings, vary, arms, rates)


def _levels(document: Document, at: str, key: str, given: Any) -> tuple[Any, ...]:
    domain = read_domain(document, at, key, given)
    if domain.continuous:
        raise document.error(at, "is continuous, and an ablation needs a list or a step")
    return domain.values


def _rates(document: Document, given: Any) -> tuple[float, ...] | bool:
    at = "ablate.tune_lr"
    if isinstance(given, dict):
        with blaming(document, at, field=True):
            keys = RateRange.model_validate(read_section(document, at, given, RateRange))
        ends = read_domain(document, at, RATE, {"low": keys.low, "high": keys.high})
        steps = (index / (keys.points - 1) for index in range(keys.points))
        given = [Range(*ends.ends).snap(keys.low * (keys.high / keys.low) ** step) for step in steps]
    if not isinstance(given, list):
        try:
            return TypeAdapter(bool).validate_python(given or False)
        except ValidationError:
            raise document.error(at, f"takes true, a list of rates or {{low, high}}; got {given!r}") from None
    rates = tuple(sorted(read_domain(document, at, RATE, given).values))
    if not 2 <= len(rates) <= _MAX_RATES:
        raise document.error(at, f"needs 2 to {_MAX_RATES} different rates; got {len(rates)}")
    return rates
