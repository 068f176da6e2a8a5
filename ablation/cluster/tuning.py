"""Runs an agenda's jobs as Ray Tune trials."""

import logging
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import ray
from ray import tune
from ray.tune.experiment import Trial

from ablation.cluster.agenda import Agenda
from ablation.cluster.origin import cause_of
from ablation.cluster.placement import Placement
from ablation.cluster.runner_pool import start_pool
from ablation.cluster.searcher import Searcher, live_nodes
from ablation.cluster.trainable import Shared, TrialActor
from ablation.data.dataset import Dataset
from ablation.store.variables import set_for_python
from ablation.train.job import Checkpoint, Report, RunResult

_TUNE_SETTINGS = {
    # The record keeps the results and resumes the study, so Tune needs no logs or snapshots.
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000000",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    # The searcher sets the limit, from the nodes that are there at the time.
    "TUNE_MAX_PENDING_TRIALS_PG": "1000000",
    "RAY_AIR_NEW_OUTPUT": "0",
}


class _Scheduler(tune.schedulers.FIFOScheduler):
    def __init__(self, agenda: Agenda) -> None:
        super().__init__()
        self._agenda = agenda

    def choose_trial_to_run(self, tune_controller: Any) -> None:
        """Tune starts pending trials by itself, and its default looks through all past ones at every step."""

    def on_trial_result(self, tune_controller: Any, trial: Trial, result: dict[str, Any]) -> str:
        if self._agenda.goes_on(trial.config["trial"], result["reports"]):
            return self.CONTINUE
        # Tune may put the actor by for a later trial, and till then its run would hold a core.
        if actor := trial.temporary_state.ray_actor:
            actor.cleanup.remote()
        return self.STOP


class _Relay(tune.Callback):
    """Passes on what happened between Tune's steps. Inside one, Tune would blame our errors on the trial."""

    def __init__(self, agenda: Agenda, searcher: Searcher) -> None:
        self._agenda, self._searcher = agenda, searcher
        self._reports: list[tuple[int, list[Report]]] = []
        self._ended: list[tuple[int, str | None]] = []

    def on_step_begin(self, iteration: int, trials: Any, **info: Any) -> None:
        self._searcher.check_nodes()

    def on_trial_start(self, iteration: int, trials: Any, trial: Trial, **info: Any) -> None:
        self._searcher.on_trial_start(trial.trial_id)
        if any(baggage := self._agenda.baggage(trial.config["trial"])):
            actor: Any = trial.temporary_state.ray_actor
            actor.take.remote(baggage)  # ahead of its first step

    def on_trial_result(self, iteration: int, trials: Any, trial: Trial, result: Any, **info: Any) -> None:
        reports = result["reports"]
        self._reports.append((trial.config["trial"], list(reports)))
        # Tune keeps every trial's last result to the end.
        reports[:] = [
            replace(each, weights=None) if isinstance(each, RunResult) else each
            for each in reports
            if not isinstance(each, Checkpoint)
        ]

    def on_trial_complete(self, iteration: int, trials: Any, trial: Trial, **info: Any) -> None:
        self._ended.append((trial.config["trial"], None))
        # Tune keeps every trial to the end, and these running averages are a quarter of one.
        trial.metric_analysis.clear()
        trial.metric_n_steps.clear()

    def on_trial_error(self, iteration: int, trials: Any, trial: Trial, **info: Any) -> None:
        self._ended.append((trial.config["trial"], cause_of(trial.get_pickled_error())))

    def on_step_end(self, iteration: int, trials: Any, **info: Any) -> None:
        while self._reports:
            self._agenda.report(*self._reports.pop(0))
        while self._ended:
            self._agenda.end(*self._ended.pop(0))


def run_trials(
    agenda: Agenda, dataset: Dataset, seeds: int, trials: int, device: str | None, may_grow: bool
) -> list[Trial]:
    """Works through the agenda, which holds about `trials` jobs of about `seeds` runs, on the current Ray."""
    placement = Placement.choose(live_nodes(), seeds, trials, device, may_grow)
    data, searcher = ray.put(dataset), Searcher(agenda, placement)
    shared = Shared(data, start_pool() if placement.device == "cuda" else None)
    try:
        with tempfile.TemporaryDirectory() as scratch, _configured_tune():
            return tune.run(
                tune.with_parameters(TrialActor, shared=shared),
                name="ablation",
                search_alg=searcher,
                scheduler=_Scheduler(agenda),
                num_samples=-1,
                reuse_actors=True,
                callbacks=[_Relay(agenda, searcher)],
                storage_path=scratch,
                trial_dirname_creator=lambda trial: trial.trial_id,
                raise_on_failed_trial=False,
                verbose=0,
            ).trials
    finally:
        if shared.pool:
            ray.kill(shared.pool)


@contextmanager
def _configured_tune() -> Iterator[None]:
    logger = logging.getLogger("ray.tune")
    level = logger.level
    logger.setLevel(logging.CRITICAL)  # a trial's error is recorded and shown with the trial
    earlier = set_for_python(_TUNE_SETTINGS)
    try:
        yield
    finally:
        set_for_python(earlier)
        logger.setLevel(level)
