"""An Optuna sampler that knows each config's size before training, and aims at the front's gaps."""

from typing import Any

import numpy as np
import optuna
from optuna import Study
from optuna.trial import FrozenTrial, TrialState
from scipy import special

from ablation.analysis.pareto import undominated
from ablation.search.candidates import Candidate, Candidates
from ablation.search.surrogate import Array, Surrogate
from ablation.spec.metrics import Metric

# User attributes of a trial: its expected level with that figure's spread, and its cost's logarithm.
FORECAST, COST = "forecast", "log_cost"

_RESULTS_BEFORE_MODELLING = 6
# The front is valued as far past the largest config as this share of all sizes, so that its top counts too.
_OVERHANG = 0.15
_QUANTILES = special.ndtri((np.arange(32) + 0.5) / 32)


class FrontSampler(optuna.samplers.RandomSampler):
    """Proposes the candidate that can be expected to add most to the area under the front.

    Trials in flight stand at their expected scores, so each proposal goes to another gap.
    """

    def __init__(self, candidates: Candidates, distributions: Any, metric: Metric, seed: int) -> None:
        super().__init__(seed)
        self._candidates, self._distributions, self._metric = candidates, distributions, metric
        self._described: dict[int, Candidate] = {}
        self._models: dict[str, Surrogate] = {}

    def infer_relative_search_space(self, study: Study, trial: FrozenTrial) -> Any:
        return self._distributions

    def sample_relative(self, study: Study, trial: FrozenTrial, search_space: Any) -> Any:
        trials = self._catch_up(study)
        tried = [self._described[each.number] for each in trials]
        levels, spreads = _levels(trials)
        costs = np.array([each.user_attrs.get(COST, self._described[each.number].size) for each in trials])
        known = np.flatnonzero(~np.isnan(levels))
        leading = known[undominated(costs[known], levels[known])]
        parents = [tried[index].point for index in leading]
        if not (pool := self._candidates.around(parents, awaited=len(trials) - len(known))):
            return {}
        if len(known) < _RESULTS_BEFORE_MODELLING:
            return _in_widest_gap(pool, tried).point
        x_tried, x_pool = np.split(_features([*tried, *pool]), [len(tried)])
        pool_costs = np.array([each.size for each in pool])
        if COST in trials[0].user_attrs:  # measuring every candidate would take too long
            pool_costs, _ = self._model(COST, x_pool).predict(x_tried, costs, 0 * costs, x_pool[:0], x_pool)
        pending, everywhere = np.delete(x_tried, known, axis=0), np.vstack([x_tried, x_pool])
        mean, deviation = self._model(FORECAST, x_pool).predict(
            x_tried[known], levels[known], spreads[known], pending, everywhere
        )
        standing = np.where(np.isnan(levels) | (spreads > 0), mean[: len(tried)], levels)
        outcomes = mean[len(tried) :, None] + deviation[len(tried) :, None] * _QUANTILES
        gains = _gains(np.append(costs, pool_costs), *map(self._metric.merit_at, (standing, outcomes)))
        # Where nothing is expected to gain, the most hopeful is taken.
        return pool[np.lexsort((outcomes[:, -1], gains))[-1]].point

    def _catch_up(self, study: Study) -> list[FrozenTrial]:
        """The trials to learn from. A failure says nothing of its config."""
        trials = [each for each in study.get_trials(deepcopy=False) if "trial" in each.user_attrs]
        self._described = {
            each.number: self._described.get(each.number) or self._candidates.take(each.params)
            for each in trials
        }
        return [each for each in trials if each.state != TrialState.FAIL]

    def _model(self, name: str, x: Array) -> Surrogate:
        return self._models.get(name) or self._models.setdefault(name, Surrogate(x.shape[1]))


def _levels(trials: list[FrozenTrial]) -> tuple[Array, Array]:
    """And their spreads. A trial that has shown nothing has NaN, and one that diverged the worst level."""
    forecasts = [each.user_attrs.get(FORECAST, (np.nan, 0)) for each in trials]
    levels, spreads = np.array(forecasts, float).reshape(-1, 2).T
    diverged = np.array([any(each.constraints.values()) for each in trials], bool)
    if not np.isnan(levels).all():
        levels[diverged] = np.nanmin(levels)
    return levels, spreads


def _features(candidates: list[Candidate]) -> Array:
    sizes = np.array([each.size for each in candidates])
    return np.column_stack(
        [(sizes - sizes.min()) / (np.ptp(sizes) or 1), [each.features for each in candidates]]
    )


def _in_widest_gap(pool: list[Candidate], tried: list[Candidate]) -> Candidate:
    sizes = np.array([each.size for each in pool])
    distances = np.abs(sizes[:, None] - [each.size for each in tried]).min(axis=1, initial=np.inf)
    return pool[distances.argmax() if tried else sizes.argmin()]


def _gains(sizes: Array, merits: Array, outcomes: Array) -> Array:
    """The mean area that each row of outcomes adds. `sizes` holds those of `merits`, then the rows'."""
    tried, new = np.split(sizes, [len(merits)])
    kept = undominated(tried, merits)
    order = np.argsort(tried[kept])
    edges = np.concatenate(
        [[sizes.min()], tried[kept][order], [sizes.max() + _OVERHANG * (np.ptp(sizes) or 1)]]
    )
    heights = np.append(0, merits[kept][order])
    widths = (edges[1:] - np.maximum(edges[:-1], new[:, None])).clip(0)
    rises = (outcomes[:, :, None] - heights).clip(0).mean(axis=1)
    return np.asarray((widths * rises).sum(axis=1))
