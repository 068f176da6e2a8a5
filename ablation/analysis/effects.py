"""Paired comparisons over shared seeds."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats
from statsmodels.stats.multitest import multipletests

ALPHA = 0.05
POWER = 0.8

# A weight for each config; an arm's effect is +1 for the arm and -1 for the reference.
Contrast = Mapping[str, float]
# By config and seed. NaN where the run diverged, and absent where it has not ended.
Scores = Mapping[str, Mapping[int, float]]

_COLUMNS = {
    "seeds": "int64",
    "effect": "float64",
    "ci_low": "float64",
    "ci_high": "float64",
    "p_value": "float64",
    "p_adjusted": "float64",
    "verdict": "string",
    "seeds_needed": "Int64",
    "diverged_seeds": "int64",
}


class Paired(NamedTuple):
    effect: float = math.nan
    ci_low: float = math.nan
    ci_high: float = math.nan
    p_value: float = math.nan
    spread: float = math.nan


def paired(differences: Sequence[float], resolution: float) -> Paired:
    """Student's t on one difference for each seed. `resolution` is a score's smallest step."""
    values, count = np.round(differences, 12), len(differences)
    if not count or np.isnan(values).any():
        return Paired()
    mean = round(float(values.mean()), 12)
    if count == 1:
        return Paired(mean)
    if not values.any():
        return Paired(0.0, 0.0, 0.0, 1.0, 0.0)
    # Counts of images can agree by chance, which is no certainty: rounding alone varies this much.
    spread = float(values.std(ddof=1)) if np.ptp(values) else resolution / math.sqrt(12)
    error = spread / math.sqrt(count)
    low, high = stats.t.interval(1 - ALPHA, count - 1, mean, error)
    return Paired(mean, float(low), float(high), float(2 * stats.t.sf(abs(mean) / error, count - 1)), spread)


def seeds_needed(effect: float, spread: float, alpha: float) -> int:
    """For a t-test to find a true effect of this size four times in five, by Guenther's approximation."""
    z, z_power = float(stats.norm.isf(alpha / 2)), float(stats.norm.ppf(POWER))
    return math.ceil(((z + z_power) * spread / effect) ** 2 + z * z / 2)


def compare(contrasts: Sequence[Contrast], scores: Scores, resolution: float, sign: int = 1) -> pd.DataFrame:
    """A row for each contrast. They are one family, in which Holm's method allows 5% for any false finding.

    One diverged seed leaves a contrast without an effect, since the seeds that survived would flatter it.
    `sign` is -1 where a lower score is the better.
    """
    differences = [_differences(contrast, scores) for contrast in contrasts]
    tests = [paired(each, resolution) for each in differences]
    # Arms that share a config ask one question. One without an answer yet still counts among them.
    questions = [frozenset((c, round(w, 12)) for c, w in each.items() if round(w, 12)) for each in contrasts]
    family = {q: np.nan_to_num(test.p_value, nan=1) for q, test in zip(questions, tests, strict=True) if q}
    corrected = multipletests(list(family.values()), ALPHA, "holm")[1] if family else []
    adjusted = dict(zip(family, corrected, strict=True))
    rows = []
    for values, test, question in zip(differences, tests, questions, strict=True):
        p_adjusted = math.nan if math.isnan(test.p_value) else adjusted.get(question, 1.0)
        diverged = sum(map(math.isnan, values))
        verdict, needed = "diverged" if diverged else _verdict(test, p_adjusted, sign), None
        if verdict == "unsettled" and test.effect and test.spread > 0:
            needed = max(seeds_needed(test.effect, test.spread, ALPHA / len(family)), len(values) + 1)
        rows.append([len(values), *test[:4], p_adjusted, verdict, needed, diverged])
    return pd.DataFrame(rows, columns=list(_COLUMNS)).astype(_COLUMNS)


def _differences(contrast: Contrast, scores: Scores) -> list[float]:
    shared = set.intersection(*(set(scores.get(config, ())) for config in contrast))
    return [
        sum(weight * scores[config][seed] for config, weight in contrast.items()) for seed in sorted(shared)
    ]


def _verdict(test: Paired, p_adjusted: float, sign: int) -> str:
    if math.isnan(test.effect):
        return "untrained"
    if p_adjusted < ALPHA:
        return "better" if sign * test.effect > 0 else "worse"
    return "identical" if test.spread == 0 else "unsettled"
