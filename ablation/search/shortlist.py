"""Keeps the cost of a proposal from growing with the study."""

import copy
from collections.abc import Container
from typing import Any

from optuna import Study
from optuna.samplers import BaseSampler
from optuna.trial import FrozenTrial, TrialState

from ablation.analysis.pareto import keep_undominated

LATEST = 200


class Shortlisted(BaseSampler):
    """Shows a sampler the latest trials, and of the earlier ones only their front and those still running."""

    def __init__(self, sampler: BaseSampler) -> None:
        self._sampler = sampler
        self._earlier: list[int] = []
        self._first_latest = 0
        self._view: Any = None

    def before_trial(self, study: Study, trial: FrozenTrial) -> None:
        trials = study.get_trials(deepcopy=False)
        first_latest = max(len(trials) - LATEST, 0)
        earlier = [trials[number] for number in self._earlier] + trials[self._first_latest : first_latest]
        usable = [
            each
            for each in earlier
            if each.state == TrialState.COMPLETE and not any(each.constraints.values())
        ]
        kept = {each.number for each in keep_undominated(usable, lambda each: each.values)}
        self._earlier = [
            each.number for each in earlier if each.number in kept or not each.state.is_finished()
        ]
        self._first_latest = first_latest
        shortlist = [trials[number] for number in self._earlier] + trials[first_latest:]

        def get_trials(
            deepcopy: bool = True, states: Container[TrialState] | None = None, **_: Any
        ) -> list[FrozenTrial]:
            return [each for each in shortlist if states is None or each.state in states]

        # Optuna's samplers read their history through this one method.
        self._view = copy.copy(study)
        vars(self._view)["_get_trials"] = get_trials
        self._sampler.before_trial(study, trial)

    def infer_relative_search_space(self, study: Study, trial: FrozenTrial) -> Any:
        return self._sampler.infer_relative_search_space(study, trial)

    def sample_relative(self, study: Study, trial: FrozenTrial, search_space: Any) -> Any:
        return self._sampler.sample_relative(self._view, trial, search_space)

    def sample_independent(
        self, study: Study, trial: FrozenTrial, param_name: str, param_distribution: Any
    ) -> Any:
        return self._sampler.sample_independent(self._view, trial, param_name, param_distribution)

    def after_trial(self, study: Study, trial: FrozenTrial, state: TrialState, values: Any) -> None:
        self._sampler.after_trial(study, trial, state, values)
