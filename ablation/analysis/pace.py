"""Whether an arm learns faster than the reference."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import pandas as pd

from ablation.analysis.effects import compare
from ablation.analysis.statistics import mean_and_spread
from ablation.spec.config import ArmEntry


class History(NamedTuple):
    """Of one run."""

    scores: Sequence[float]  # on validation data, by epoch; none if it diverged
    seconds: float


def pace(arms: Sequence[ArmEntry], histories: Mapping[str, Mapping[int, History]], sign: int) -> pd.DataFrame:
    """For each arm but the first, the epochs that it takes to reach a level, less the reference's.

    Under each seed the level is the poorer of the two runs' best scores, so both reach it.
    """
    reference, epochs, facts = histories.get(arms[0]["config"], {}), {}, []
    for arm in arms[1:]:
        own = histories.get(arm["config"], {})
        races = {seed: _race(own[seed], reference[seed], sign) for seed in own.keys() & reference.keys()}
        epochs[arm["config"]] = {seed: race.epochs - race.reference_epochs for seed, race in races.items()}
        facts.append(
            [mean_and_spread([race[at] for race in races.values()])[0] for at in range(len(_Race._fields))]
        )
    table = compare([{arm["config"]: 1} for arm in arms[1:]], epochs, resolution=1, sign=-1)
    table.insert(0, "arm", pd.Series([arm["name"] for arm in arms[1:]], dtype="string"))
    return table.join(pd.DataFrame(facts, columns=_Race._fields))


class _Race(NamedTuple):
    level: float = math.nan
    epochs: float = math.nan
    reference_epochs: float = math.nan
    seconds: float = math.nan
    reference_seconds: float = math.nan


def _race(own: History, reference: History, sign: int) -> _Race:
    if not (own.scores and reference.scores):
        return _Race()
    level = min(max(sign * score for score in run.scores) for run in (own, reference))
    mine, theirs = (
        next(epoch for epoch, score in enumerate(run.scores, 1) if sign * score >= level)
        for run in (own, reference)
    )
    seconds = own.seconds * mine / len(own.scores), reference.seconds * theirs / len(reference.scores)
    return _Race(sign * level, mine, theirs, *seconds)
