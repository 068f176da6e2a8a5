"""Decides which trials are worth more training: those that could still reach the front.

A trial's rivals are the trials that cost no more and have not diverged. It is out for good only behind a
complete one, which cannot get worse. Behind any other it waits.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from ablation.analysis.pareto import keep_undominated
from ablation.analysis.statistics import mean_and_spread
from ablation.search.forecast import Forecast, Forecaster, at_rungs, rung_epochs
from ablation.spec.metrics import Metric
from ablation.spec.settings import SearchSettings

# Further seeds wait for this many more proposals, one of which often makes them needless.
_PATIENCE_WHEN_LEADING = 8
_PATIENCE_WHEN_BEHIND = 40


@dataclass(eq=False)
class _Entrant:
    number: int
    cost: float
    epochs: int
    stopped_at: Forecast | None
    curve: list[float] = field(default_factory=list)  # of its first seed, in levels
    scores: list[float] = field(default_factory=list)  # of its finished seeds; NaN where one diverged
    level: float = -math.inf  # of their mean

    @property
    def diverged(self) -> bool:
        return any(map(math.isnan, self.scores))


class Turn(NamedTuple):
    number: int
    seeds: int  # how many to train next; 0 if the trial is out
    beaten_by: int | None = None


class Race:
    """Without a search that stops trials, each trial in its turn gets all the seeds that it lacks."""

    def __init__(self, metric: Metric, seeds: int, search: SearchSettings | None) -> None:
        self._metric, self._seeds = metric, seeds
        self.stopping = bool(search and search.stopping and search.sampler != "grid")
        # Other samplers learn nothing from an open trial, and seeds that are put off would overrun the hours.
        self._is_patient = bool(self.stopping and search and search.sampler == "front" and not search.hours)
        self._latest = 0
        self._forecaster = Forecaster(seeds)
        self._open: dict[int, _Entrant] = {}
        self._resting: dict[int, None] = {}  # in the order of their turns
        self._front: list[_Entrant] = []

    def enter(self, number: int, cost: float, epochs: int, stopped_at: Forecast | None = None) -> None:
        self._open[number] = _Entrant(number, cost, epochs, stopped_at)
        self._latest = number

    def goes_on(self, number: int, epoch: int, score: float) -> bool:
        """Judges a trial's first run after an epoch. Later runs are judged when they end."""
        entrant = self._open[number]
        if entrant.scores or not self.stopping:
            return True
        entrant.curve[epoch - 1 :] = [self._level_of(score)]
        rungs = rung_epochs(entrant.epochs)
        if epoch < entrant.epochs and epoch in rungs and (rival := _best_rival(entrant, self._leaders)):
            rung = rungs.index(epoch)
            then = at_rungs(rival.curve, rival.epochs)[rung]
            forecast = self._forecaster.from_rung(rung, max(entrant.curve), then, rival.level)
            if forecast and forecast.ceiling < rival.level:
                entrant.stopped_at = forecast
        return not entrant.stopped_at

    def add_run(self, number: int, curve: Sequence[float] | None) -> None:
        """A run has ended with these validation scores, or with None if it diverged."""
        entrant = self._open[number]
        entrant.scores.append(max(curve, key=self._metric.merit) if curve else math.nan)
        entrant.level = -math.inf if entrant.diverged else self._level_of(_mean(entrant))
        vars(self).pop("_leaders", None)
        if curve and self.stopping:
            levels = list(map(self._level_of, curve))
            self._forecaster.add_run(at_rungs(levels, entrant.epochs), max(levels))
            entrant.curve = levels if len(entrant.scores) == 1 else entrant.curve

    def forecast(self, number: int) -> Forecast | None:
        """None for a trial that has diverged, or has shown nothing yet."""
        entrant = self._open[number]
        if entrant.diverged or not (entrant.scores or entrant.stopped_at):
            return None
        if entrant.stopped_at and len(entrant.scores) < self._seeds:
            return entrant.stopped_at
        return self._forecaster.from_seeds(entrant.level, len(entrant.scores))

    def outlook(self, number: int) -> tuple[float, float]:
        """For the sampler: the merit to expect, or NaN, and the spread of its level."""
        if len((entrant := self._open[number]).scores) == self._seeds:
            return float(self._metric.merit(_mean(entrant))), 0.0
        forecast = self.forecast(number)
        return (float(self._metric.merit_at(forecast.level)), forecast.spread) if forecast else (math.nan, 0)

    def rest(self, number: int) -> None:
        """None of the trial's seeds is training. `next_turn` will say what becomes of it."""
        self._resting[number] = None

    def next_turn(self, may_put_off: bool = False) -> Turn | None:
        """`may_put_off` says that a new trial could be proposed instead."""
        turns = filter(None, map(self.turn_of, self._resting))
        if turn := next((each for each in turns if not (may_put_off and self._can_wait(each))), None):
            del self._resting[turn.number]
            if turn.seeds:
                self._open[turn.number].stopped_at = None
        return turn

    def turn_of(self, number: int) -> Turn | None:
        """None while the trial must wait."""
        entrant = self._open[number]
        finished, lacking = len(entrant.scores), self._seeds - len(entrant.scores)
        if not (self.stopping and lacking):
            return Turn(number, lacking)
        if entrant.diverged:
            return Turn(number, 0)
        ceiling = forecast.ceiling if (forecast := self.forecast(number)) else math.inf
        if (rival := _best_rival(entrant, self._front)) and rival.level > ceiling:
            return Turn(number, 0, rival.number)
        if (rival := _best_rival(entrant, self._leaders)) and rival.level > max(ceiling, entrant.level):
            return None
        # Doubling keeps the rounds few where there are many seeds.
        return Turn(number, min(finished or 1, lacking))

    def leave(self, number: int) -> None:
        entrant = self._open.pop(number)
        vars(self).pop("_leaders", None)
        if self.stopping and not entrant.diverged:
            self._forecaster.add_seeds(list(map(self._level_of, entrant.scores)))
            if len(entrant.scores) == self._seeds:
                self._front = _undominated([*self._front, entrant])

    def _can_wait(self, turn: Turn) -> bool:
        entrant = self._open[turn.number]
        if not (self._is_patient and turn.seeds and entrant.scores):
            return False
        patience = _PATIENCE_WHEN_LEADING if entrant in self._leaders else _PATIENCE_WHEN_BEHIND
        return self._latest - turn.number < patience

    @cached_property
    def _leaders(self) -> list[_Entrant]:
        """The front, were every trial to end as its finished seeds stand."""
        return _undominated([*self._front, *(each for each in self._open.values() if each.level > -math.inf)])

    def _level_of(self, score: float) -> float:
        return float(self._metric.level(self._metric.merit(score)))


def _mean(entrant: _Entrant) -> float:
    return mean_and_spread(entrant.scores)[0]


def _undominated(entrants: list[_Entrant]) -> list[_Entrant]:
    return keep_undominated(entrants, lambda each: (each.cost, each.level))


def _best_rival(entrant: _Entrant, among: Iterable[_Entrant]) -> _Entrant | None:
    return max(
        (each for each in among if each.cost <= entrant.cost), key=lambda each: each.level, default=None
    )
