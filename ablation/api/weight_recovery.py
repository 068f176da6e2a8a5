"""Trains runs again whose weights were deleted before their trial reached the front."""

from collections.abc import Callable, Iterable
from dataclasses import replace

from ablation.errors import Note
from ablation.spec import own_code
from ablation.store.entries import Trial
from ablation.store.weights import Keeper
from ablation.train.job import Baggage, Job, Report, RunResult


class WeightRecovery:
    """An agenda with one job for each run. It writes weights and leaves the record as it is."""

    def __init__(
        self,
        runs: Iterable[tuple[Trial, RunResult]],
        create_job: Callable[[Trial, tuple[int, ...]], Job],
        weights: Keeper,
    ) -> None:
        self._runs, self._create_job, self._weights = dict(enumerate(runs)), create_job, weights
        self._pending = list(self._runs)
        self.run_count = len(self._runs)

    def next_job(self, device: str) -> tuple[int, Job] | None:
        while self._pending:
            trial, run = self._runs[index := self._pending.pop()]
            if run.device == device:
                return index, self._create_job(trial, (run.seed,))
            self.end(index, f"it was trained on {run.device}, and this sweep runs on {device}")
        return None

    def baggage(self, number: int) -> Baggage:
        return Baggage((), own_code.code_of(self._runs[number][0].settings.values()))

    def goes_on(self, number: int, reports: list[Report]) -> bool:
        return True

    def report(self, number: int, reports: list[Report]) -> None:
        for report in reports:
            if isinstance(report, RunResult) and report.weights:
                trial, run = self._runs.pop(number)
                self._weights.arrived(trial, replace(run, weights=report.weights))

    def end(self, number: int, error: str | None) -> None:
        if number in self._runs:
            trial, run = self._runs[number]
            Note.give(
                f"the weights of trial {trial.number}, seed {run.seed} could not be restored: "
                f"{error or 'its run failed or diverged'}"
            )
