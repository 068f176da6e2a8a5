"""Proposes distinct configs for two objectives: least cost and best validation merit.

Merit is accuracy, or PSNR for denoising.
"""

import itertools
import math
import random
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import optuna
from optuna.trial import TrialState

from ablation.search import samplers
from ablation.search.candidates import Candidates
from ablation.search.enumeration import every_config, random_value
from ablation.search.front_sampler import COST, FORECAST
from ablation.spec.census import count_configs
from ablation.spec.config import Config, Network
from ablation.spec.metrics import ACCURACY, Metric
from ablation.spec.settings import SearchSettings
from ablation.spec.space import Space

# How often the sampler, and then chance, may offer nothing new before the space is walked instead.
_SAMPLER_ATTEMPTS = 4
_RANDOM_ATTEMPTS = 200


class Search:
    """Wraps an Optuna study that lives in memory and is rebuilt from the record at each start.

    Besides one trial for each of ours (user attribute `trial`), the study holds the proposals
    that were answered without training: repeats and oversized configs.
    """

    def __init__(
        self,
        space: Space,
        settings: SearchSettings,
        count_parameters: Callable[[Network], int],
        budget: int,
        earlier_trials: int = 0,
        starts: Iterable[Config] = (),
        cost_of: Callable[[Network], float] | None = None,
        metric: Metric = ACCURACY,
    ) -> None:
        """`cost_of` takes the place of the parameter count as an objective."""
        self._starts, self._cost_of, self._largest_size = iter(starts), cost_of, 0.0
        self._space, self.settings, self._count_parameters = space, settings, count_parameters
        self._dimensions, self._metric = space.dimensions, metric
        self._distributions = samplers.distributions_of(self._dimensions)
        self._every_dimension = settings.sampler in samplers.NEEDS_EVERY_DIMENSION
        # With the same seed, a resumed sampler would offer its first trials again.
        seed = int(np.random.SeedSequence([settings.seed, earlier_trials]).generate_state(1)[0])
        self._random = random.Random(seed)
        self._walk = every_config(space, self._fits, None if settings.sampler == "grid" else self._random)
        self._size = count_configs(space)
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        candidates = Candidates(space, count_parameters, self._is_wanted, self._random)
        sampler = samplers.make_sampler(settings.sampler, seed, budget, candidates, metric)
        self.study = optuna.create_study(directions=["minimize", "maximize"], sampler=sampler)
        # By config identity. A merit is NaN for a config that diverged, and None for one that failed.
        self._merits: dict[str, float | None] = {}
        self._waiting: dict[str, list[optuna.Trial]] = defaultdict(list)
        self._worst_merit = math.inf

    def recall(self, number: int, config: Config, merit: float, spread: float = 0) -> None:
        """Adds a trial that an earlier start finished."""
        point = self._point(config)
        self._remember(config, merit)
        values, constraints = self._verdict(config, merit)
        trial = optuna.create_trial(
            params=point,
            distributions={key: self._distributions[key] for key in point},
            values=values,
            constraints=constraints,
            user_attrs=self._attributes(number, config) | {FORECAST: self._forecast(merit, spread)},
            system_attrs=samplers.inherited_attributes(self.study.sampler),
        )
        self.study.add_trial(trial)

    def begin(self, number: int, config: Config) -> None:
        """Adds a trial that the sampler did not propose, and whose result is to come."""
        self.study.enqueue_trial(self._point(config))
        trial, _ = self._ask()
        self._accept(number, config, trial)

    def propose(self, number: int) -> Config | None:
        """A config that is new and not too large, or None if the space holds no more."""
        if len(self._merits) + len(self._waiting) == self._size:
            return None
        if start := next(filter(self._is_wanted, self._starts), None):
            self.begin(number, start)
            return start
        sampled = self.settings.sampler != "grid"
        for _ in range(_SAMPLER_ATTEMPTS if sampled else 0):
            trial, config = self._ask()
            if self._is_wanted(config):
                self._accept(number, config, trial)
                return config
            if config.identity in self._waiting:
                self._waiting[config.identity].append(trial)
            else:
                # A repeat gets its known value, since a failure would teach the sampler nothing.
                self._answer(trial, config, self._merits.get(config.identity, math.nan))
        chance = (self._space.draw(self._random_value) for _ in range(_RANDOM_ATTEMPTS if sampled else 0))
        found = next(filter(self._is_wanted, itertools.chain(chance, self._walk)), None)
        if found:
            self.begin(number, found)
        return found

    def expect(self, config: Config, merit: float, spread: float) -> None:
        """What a trial that goes on has shown so far."""
        self._waiting[config.identity][0].set_user_attr(FORECAST, self._forecast(merit, spread))

    def tell(self, config: Config, merit: float | None, spread: float = 0) -> None:
        """The mean validation merit: NaN if the trial diverged, None if it failed.

        That of a stopped trial is a forecast, with the `spread` of its level.
        """
        self._remember(config, merit)
        if merit is not None:
            self.expect(config, merit, spread)
        for trial in self._waiting.pop(config.identity):
            self._answer(trial, config, merit)

    def _ask(self) -> tuple[optuna.Trial, Config]:
        trial = self.study.ask(self._distributions if self._every_dimension else None)

        def pick(key: str) -> Any:
            if key not in self._distributions:
                return self._dimensions[key].values[0]
            return samplers.suggest(trial, key, self._distributions[key])

        return trial, self._space.draw(pick)

    def _accept(self, number: int, config: Config, trial: optuna.Trial) -> None:
        for name, value in self._attributes(number, config).items():
            trial.set_user_attr(name, value)
        self._waiting[config.identity].append(trial)

    def _attributes(self, number: int, config: Config) -> dict[str, Any]:
        return {"trial": number} | ({COST: math.log(self._cost_of(config.network))} if self._cost_of else {})

    def _forecast(self, merit: float, spread: float) -> tuple[float, float]:
        return float(self._metric.level(merit)), spread

    def _remember(self, config: Config, merit: float | None) -> None:
        self._merits[config.identity] = merit
        if merit is not None and merit < self._worst_merit:
            self._worst_merit = merit

    def _answer(self, trial: optuna.Trial, config: Config, merit: float | None) -> None:
        if merit is None:
            self.study.tell(trial, state=TrialState.FAIL)
            return
        values, constraints = self._verdict(config, merit)
        for name, violation in constraints.items():
            trial.set_constraint(name, violation)
        self.study.tell(trial, values)

    def _verdict(self, config: Config, merit: float) -> tuple[list[float], dict[str, float]]:
        """A config without a merit breaks a constraint, and stands in with the worst seen so far."""
        # In logarithms, as the front is drawn, so that small models weigh as much as large ones.
        size = math.log10(self._count_parameters(config.network))
        limit = self.settings.max_parameters
        excess = max(size - math.log10(limit), 0.0) if limit else 0.0
        if self._cost_of:
            # An oversized network is never built, so its cost is a guess.
            size = self._largest_size + excess if excess else math.log10(self._cost_of(config.network))
            self._largest_size = max(self._largest_size, size - excess)
        if not math.isnan(merit):
            return [size, merit], {"unusable": excess}
        stand_in = self._worst_merit if math.isfinite(self._worst_merit) else 0.0
        return [size, stand_in], {"unusable": excess or 1.0}

    def _point(self, config: Config) -> dict[str, Any]:
        point = self._space.locate(config.settings)
        if self._every_dimension:
            point = {key: self._random_value(key) for key in self._distributions} | point
        return {key: value for key, value in point.items() if key in self._distributions}

    def _random_value(self, key: str) -> Any:
        return random_value(self._dimensions[key], self._random)

    def _is_wanted(self, config: Config) -> bool:
        is_new = config.identity not in self._merits and config.identity not in self._waiting
        return is_new and self._fits(config.network)

    def _fits(self, network: Network) -> bool:
        limit = self.settings.max_parameters
        return limit is None or self._count_parameters(network) <= limit
