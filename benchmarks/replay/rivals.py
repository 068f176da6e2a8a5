"""Replays Optuna's own samplers, alone or under Ray's ASHA.

They are given every help that needs no knowledge of size: numbers keep their order, a repeated config is
answered for nothing, and a sampler that only repeats itself is handed a new config at random.
"""

import math
import random
from collections.abc import Iterator
from types import SimpleNamespace

import numpy as np
import optuna
from ray.tune.schedulers import ASHAScheduler

from ablation.search.enumeration import every_config
from benchmarks.replay.table import Table

SAMPLERS = {
    "TPE": optuna.samplers.TPESampler,
    # Its default of 50 would spend most of a search on the first, random generation.
    "NSGA-II": lambda seed: optuna.samplers.NSGAIISampler(seed=seed, population_size=16),
    "GP": optuna.samplers.GPSampler,
    "random": optuna.samplers.RandomSampler,
}
_REPEATS_IN_A_ROW = 2


class Rival:
    def __init__(self, table: Table, sampler: str, asha: bool, seed: int) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self._table, self._dimensions = table, table.space.dimensions
        self._study = optuna.create_study(directions=["minimize"] * 2, sampler=SAMPLERS[sampler](seed=seed))
        # Only TPE models a dimension that some trials lack.
        self._always = [] if sampler == "TPE" else list(self._dimensions)
        every = list(every_config(table.space, lambda network: True))
        self._untried = random.Random(seed).sample(every, len(every))
        epochs = self._untried[0].train.epochs
        self._asha = ASHAScheduler(metric="accuracy", mode="max", max_t=epochs) if asha else None
        self._values: dict[str, list[float] | None] = {}
        self.configs, self.stopped = [], []

    def next_job(self) -> Iterator[None] | None:
        if len(self._values) == self._table.configs:
            return None
        for attempt in range(_REPEATS_IN_A_ROW + 1):
            if attempt == _REPEATS_IN_A_ROW:
                self._enqueue(next(each for each in self._untried if each.identity not in self._values))
            trial = self._study.ask()
            for key in self._always:
                self._suggest(trial, key)
            config = self._table.space.draw(lambda key, trial=trial: self._suggest(trial, key))
            if config.identity not in self._values:
                break
            self._tell(trial, self._values[config.identity])
        self._values[config.identity] = None
        self.configs.append(config)
        return self._train(trial, config)

    def _suggest(self, trial: optuna.Trial, key: str):
        values = self._dimensions[key].values
        if len(values) == 1:
            return values[0]
        if isinstance(values[0], str):
            return trial.suggest_categorical(key, values)
        return values[trial.suggest_int(key, 0, len(values) - 1)]

    def _enqueue(self, config) -> None:
        params = {}
        for key, value in self._table.space.locate(config.settings).items():
            params[key] = value if isinstance(value, str) else self._dimensions[key].values.index(value)
        self._study.enqueue_trial(params)

    def _train(self, trial: optuna.Trial, config) -> Iterator[None]:
        """Its seeds train side by side, and ASHA sees their mean."""
        curves, ticket = self._table.curves(config), SimpleNamespace(trial_id=trial.number)
        if self._asha:
            self._asha.on_trial_add(None, ticket)
        for epoch, accuracy in enumerate(np.maximum.accumulate(curves, axis=1).mean(axis=0), start=1):
            yield from [None] * len(curves)
            if math.isnan(accuracy):
                accuracy = 0
                break
            if epoch == config.train.epochs:
                self._table.complete(config)
            elif self._asha:
                result = {"training_iteration": epoch, "accuracy": accuracy}
                if self._asha.on_trial_result(None, ticket, result) == self._asha.STOP:
                    self.stopped.append(config)
                    break
        self._values[config.identity] = [math.log(self._table.parameters[config.network]), 1 - accuracy]
        self._tell(trial, self._values[config.identity])

    def _tell(self, trial: optuna.Trial, values: list[float] | None) -> None:
        self._study.tell(trial, values, None if values else optuna.trial.TrialState.FAIL)
