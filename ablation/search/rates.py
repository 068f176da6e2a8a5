"""The same learning-rate search for every arm."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from ablation.search.designs import Arm
from ablation.spec.config import Config


def at_rates(config: Config, rates: Sequence[float]) -> list[Config]:
    return [replace(config, train=config.train.model_copy(update={"lr": rate})) for rate in rates]


def at_best_rate(arm: Arm, rates: Sequence[float], merits: Mapping[str, float]) -> Arm:
    """By validation merit, which is NaN where a seed diverged. If all did, the lowest rate."""
    candidates = at_rates(arm.config, rates)
    finite = [index for index, each in enumerate(candidates) if not math.isnan(merits[each.identity])]
    middle = (len(rates) - 1) / 2
    best = max(
        finite, key=lambda index: (merits[candidates[index].identity], -abs(index - middle)), default=0
    )
    return replace(arm, config=candidates[best], rate_at_edge=best in (0, len(rates) - 1))
