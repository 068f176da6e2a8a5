"""Replays the product's sampler and race, which it drives as a sweep does."""

import math
from collections.abc import Iterator

from ablation.search.race import Race, Turn
from ablation.search.search import Search
from ablation.spec.metrics import ACCURACY
from ablation.spec.settings import SearchSettings
from benchmarks.replay.table import SEEN, Table


class Ours:
    def __init__(self, table: Table, seed: int, trials: int | None = None, **given) -> None:
        self._table, self._trials = table, trials or table.configs
        settings = SearchSettings(seed=seed, **given)
        self._search = Search(table.space, settings, table.parameters.__getitem__, self._trials)
        self._race = Race(ACCURACY, SEEN, settings)
        self.configs, self.stopped, self._finished = [], [], []

    def next_job(self) -> Iterator[None] | None:
        """A job takes one step for each epoch that it trains."""
        while turn := self._race.next_turn(may_put_off=True) or self._add_trial() or self._race.next_turn():
            if turn.seeds:
                return self._train(turn.number, turn.seeds)
            self._close(turn.number)
        return None

    def _add_trial(self) -> Turn | None:
        number = len(self.configs)
        if number == self._trials or not (config := self._search.propose(number)):
            return None
        self._race.enter(number, self._table.parameters[config.network], config.train.epochs)
        self._race.rest(number)
        self.configs.append(config)
        self._finished.append(0)
        return self._race.next_turn(may_put_off=True)

    def _train(self, number: int, seeds: int) -> Iterator[None]:
        for curve in self._table.curves(self.configs[number])[self._finished[number] :][:seeds].tolist():
            for epoch, score in enumerate(curve, start=1):
                yield
                if math.isnan(score):
                    break
                if not self._race.goes_on(number, epoch, score):
                    return self._rest(number)
            self._race.add_run(number, None if math.isnan(score) else curve)
            self._finished[number] += 1
        if self._finished[number] < SEEN:
            return self._rest(number)
        self._close(number)

    def _rest(self, number: int) -> None:
        self._race.rest(number)
        self._search.expect(self.configs[number], *self._race.outlook(number))

    def _close(self, number: int) -> None:
        config = self.configs[number]
        (self._table.complete if self._finished[number] == SEEN else self.stopped.append)(config)
        self._search.tell(config, *self._race.outlook(number))
        self._race.leave(number)
