"""The latest checkpoint of each run that a study has not finished."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import product
from pathlib import Path

import ablation
from ablation.store.entries import StudyEntry, Trial
from ablation.store.files import write_whole
from ablation.train.job import Checkpoint


class Checkpoints:
    """They are no results: another release does not read them, and their runs start over."""

    def __init__(self, store: Path, study: StudyEntry, get_run_key: Callable[[Trial], str]) -> None:
        self._get_run_key = get_run_key
        self._folder = store / "checkpoints" / study.directory_name
        self._suffix = f"{study.data_digest}-{ablation.__version__}.checkpoint"

    def put(self, trial: Trial, checkpoint: Checkpoint) -> None:
        write_whole(self._file(trial, checkpoint.seed, checkpoint.device), checkpoint.content)

    def get(self, trial: Trial, seeds: Iterable[int]) -> tuple[Checkpoint, ...]:
        """Of either device type. The worker picks its own."""
        found = []
        for seed, device in product(seeds, ("cpu", "cuda")):
            with suppress(OSError):
                found.append(Checkpoint(seed, device, self._file(trial, seed, device).read_bytes()))
        return tuple(found)

    def drop(self, trial: Trial, seed: int | None = None) -> None:
        for file in self._folder.glob(f"{self._get_run_key(trial)}-{'*' if seed is None else seed}-*"):
            file.unlink()

    def keep_only(self, trials: Iterable[Trial]) -> None:
        keys = set(map(self._get_run_key, trials))
        for file in self._folder.glob("*"):
            if file.name.partition("-")[0] not in keys or not file.name.endswith(self._suffix):
                file.unlink()

    def _file(self, trial: Trial, seed: int, device: str) -> Path:
        return self._folder / f"{self._get_run_key(trial)}-{seed}-{device}-{self._suffix}"
