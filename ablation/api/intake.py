"""Gives a trial its runs, whether they come from a worker or from the store."""

from collections.abc import Iterable
from functools import partial

from ablation.api.provenance import ProvenanceTracker
from ablation.errors import BadInput
from ablation.spec.config import Config
from ablation.store.entries import StudyEntry, Trial
from ablation.store.record import Record
from ablation.store.weights import Keeper
from ablation.train.job import RunResult


class Intake:
    """Runs that are compared in pairs must share a kind of device; a search's need not."""

    def __init__(
        self,
        record: Record,
        study: StudyEntry,
        weights: Keeper,
        provenance: ProvenanceTracker,
        earlier: Iterable[Trial],
    ) -> None:
        self._provenance = provenance
        self._record, self._study, self._weights = record, study, weights
        self._devices = {run.device for trial in earlier for run in trial.runs.values()}

    def add(self, trial: Trial, run: RunResult) -> RunResult:
        """Returns the run as the record holds it."""
        if not self._may_use(run.device):
            raise BadInput(
                f"{self._study.name} has runs on {min(self._devices)}, and runs that are compared "
                f"with them cannot be on {run.device}. Resume it where it began, or rename it"
            )
        self._devices.add(run.device)
        self._weights.arrived(trial, run)
        self._record.add_run(self._study, trial, run)
        return trial.runs[run.seed]

    def reuse(self, trial: Trial, config: Config, device: str) -> list[RunResult]:
        """Returns those of the runs it lacked that the store holds."""
        lacked = trial.missing(self._study.seed_range)
        if self._may_use(device):
            provenance, list_changes = (
                self._provenance.get_provenance(config),
                partial(self._provenance.list_changes, config),
            )
            self._record.reuse_runs(self._study, trial, device, provenance, list_changes)
        if found := [trial.runs[seed] for seed in lacked if seed in trial.runs]:
            self._devices.add(device)
            self._weights.opened(trial)
        return found

    def _may_use(self, device: str) -> bool:
        return self._study.purpose == "search" or self._devices <= {device}
