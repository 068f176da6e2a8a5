"""The trained weights that a study keeps."""

from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

from ablation.spec.config import get_run_key
from ablation.spec.model_files import is_intact
from ablation.store.entries import StudyEntry, Trial, confirmation_of
from ablation.store.files import write_whole
from ablation.store.record import Record
from ablation.train.job import RunResult


class Shelf:
    """A folder for each study, so that no driver removes what another study needs."""

    def __init__(self, store: Path, study: StudyEntry) -> None:
        self._folder, self._data = store / "weights" / study.directory_name, study.data_digest

    def file(self, config: str, run: RunResult) -> Path:
        key = get_run_key(config, run.provenance)
        return self._folder / f"{key}-{self._data}-{run.seed}-{run.device}.safetensors"

    def list_copies(self, config: str, run: RunResult) -> list[Path]:
        """Return the run's files in all studies, whether or not they are damaged."""
        return sorted(self._folder.parent.glob(f"*/{self.file(config, run).name}"))

    def find(self, config: str, run: RunResult) -> Path | None:
        """Return an intact file of the run from any study."""
        return next(filter(is_intact, self.list_copies(config, run)), None)

    def put(self, config: str, run: RunResult, weights: bytes) -> None:
        write_whole(self.file(config, run), weights)

    def borrow(self, config: str, run: RunResult) -> bool:
        """Copies a reused run's weights from another study. Returns whether this one then has them."""
        if is_intact(self.file(config, run)):
            return True
        if found := self.find(config, run):
            with suppress(FileNotFoundError):
                self.put(config, run, found.read_bytes())
                return True
        return False

    def delete(self, trial: Trial) -> None:
        for run in trial.runs.values():
            self.file(trial.config, run).unlink(missing_ok=True)

    def delete_partial_files(self) -> None:
        for file in self._folder.glob("*.partial"):
            file.unlink()


class Keeper:
    """Applies a study's rule as its sweep goes on. A trial that is open may yet reach the front.

    It deletes only files of runs that the record has, so a record that lost its rows causes no deletion.
    """

    def __init__(self, record: Record, study: StudyEntry, earlier: Iterable[Trial]) -> None:
        self._record, self._study, self._shelf = record, study, Shelf(record.folder, study)
        self._deletable = {trial.number: trial for trial in earlier}
        self._open: set[int] = set()
        self.wants_any = study.description["weights"] != "none"
        # Every arm of an ablation is a result, and so is every trial of a confirmation.
        self._keeps_front_only = study.description["weights"] == "front" and study.purpose == "search"
        self._shelf.delete_partial_files()

    def opened(self, trial: Trial) -> None:
        self._deletable[trial.number] = trial
        self._open.add(trial.number)
        for run in trial.runs.values() if self.wants_any else ():
            self._shelf.borrow(trial.config, run)

    def arrived(self, trial: Trial, run: RunResult) -> None:
        if run.weights:
            self._shelf.put(trial.config, run, run.weights)

    def closed(self, trial: Trial, front: Collection[int]) -> None:
        if not trial.error:  # or the next start tries it again
            self._open.discard(trial.number)
        if self._keeps_front_only and (numbers := self._deletable.keys() - self._open - {*front}):
            confirmed = {trial.config for trial in self._record.trials(confirmation_of(self._study.name))}
            for dominated in map(self._deletable.pop, numbers):
                if dominated.config not in confirmed:
                    self._shelf.delete(dominated)

    def find_missing(self, front: Collection[int]) -> list[tuple[Trial, RunResult]]:
        """Return the runs of the front, or of an ablation's arms, whose weights no study has."""
        if not self.wants_any:
            return []
        trials = self._record.trials(self._study.name, front if self._study.purpose == "search" else None)
        return [
            (trial, run)
            for trial in trials
            for run in trial.runs.values()
            if not run.diverged
            and not self._shelf.borrow(trial.config, run)
            # Trials of store formats 1 to 3 are left as they are until they are extended.
            and any(other.provenance is not None for other in trial.runs.values())
        ]
