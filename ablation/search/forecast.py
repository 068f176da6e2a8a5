"""What a trial will score, judged from part of its training.

Everything here is in levels (see `Metric.level`), in which good and poor models are about equally noisy.
"""

import math
from collections import deque
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import special

# The shares of its schedule at which a run is judged.
RUNGS = tuple(twelfths / 12 for twelfths in (1, 2, 3, 4, 6, 8))
_REMEMBERED = 200
_LEAST_RUNS = 5
CONFIDENCE = 0.98


class Forecast(NamedTuple):
    """Of the mean over all seeds."""

    level: float
    spread: float  # its standard deviation
    ceiling: float  # the most that can be hoped for


def rung_epochs(epochs: int) -> list[int]:
    return [math.ceil(round(share * epochs, 9)) for share in RUNGS]


def at_rungs(curve: Sequence[float], epochs: int) -> list[float]:
    """The best level so far at each rung of a finished run."""
    return [max(curve[:epoch]) for epoch in rung_epochs(epochs)]


class Forecaster:
    """Learns from the study's latest runs how far leads last, and how far seeds differ."""

    def __init__(self, seeds: int) -> None:
        self._seeds = seeds
        self._runs: deque[list[float]] = deque(maxlen=_REMEMBERED)  # the rungs' levels, then the final one
        self._variances: deque[tuple[float, int]] = deque(maxlen=_REMEMBERED)

    def add_run(self, rungs: list[float], final: float) -> None:
        self._runs.append([*rungs, final])
        vars(self).pop("_lines", None)

    def add_seeds(self, levels: Sequence[float]) -> None:
        if len(levels) > 1:
            self._variances.append((float(np.var(levels, ddof=1)), len(levels) - 1))
            vars(self).pop("_between_seeds", None)

    def from_seeds(self, level: float, finished: int) -> Forecast:
        """`level` is that of the mean so far."""
        if finished == self._seeds:
            return Forecast(level, 0.0, level)
        deviation, freedom = self._between_seeds
        spread = deviation * math.sqrt(1 / finished - 1 / self._seeds)
        return Forecast(level, spread, level + spread * _reach(freedom) if freedom else math.inf)

    def from_rung(self, rung: int, level: float, rival_then: float, rival_now: float) -> Forecast | None:
        """A rival's result, less the part of its lead at this rung that can be expected to last."""
        if len(self._runs) < _LEAST_RUNS:
            return None
        slope, scatter = self._lines[rung]
        expected = rival_now - slope * (rival_then - level)
        # Both runs stray from the line, and the seeds to come may be luckier than this one.
        spread = math.hypot(scatter, scatter, self.from_seeds(level, 1).spread)
        return Forecast(expected, spread, expected + spread * _reach(len(self._runs) - 2))

    @cached_property
    def _between_seeds(self) -> tuple[float, int]:
        freedom = sum(each for _, each in self._variances)
        return math.sqrt(sum(variance * each for variance, each in self._variances) / (freedom or 1)), freedom

    @cached_property
    def _lines(self) -> list[tuple[float, float]]:
        """For each rung, the final level against the level there: the slope, and the scatter about it."""
        *early, final = np.array(self._runs).T
        slopes = [max(np.polyfit(each, final, 1)[0], 0) if np.ptp(each) > 1e-6 else 0 for each in early]
        return [
            (float(slope), float(np.std(final - slope * each, ddof=2)))
            for slope, each in zip(slopes, early, strict=True)
        ]


def _reach(freedom: int) -> float:
    """In standard deviations. Few observations make it long."""
    return float(special.stdtrit(freedom, CONFIDENCE))
