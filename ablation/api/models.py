"""A study's trained models: kept on disk, or trained again."""

import shutil
from functools import cached_property
from pathlib import Path
from typing import Any

from ablation.api import DEFAULT_STORE, StrPath
from ablation.api.stored_data import stored_dataset
from ablation.data.dataset import Dataset
from ablation.errors import AblationError, BadInput, Note
from ablation.report.files import check_output, file_name, replacing
from ablation.spec import own_code
from ablation.spec.model_files import read_metadata
from ablation.spec.space import config_of
from ablation.store.entries import Trial
from ablation.store.record import Record
from ablation.store.weights import Shelf
from ablation.train.job import Job, RunFailure, RunResult


def export(
    study: str,
    trial: int,
    *,
    output: StrPath | None = None,
    seed: int | None = None,
    retrain: bool = False,
    data: Any = None,
    store: StrPath = DEFAULT_STORE,
) -> Path:
    """Writes one run's model as a safetensors file that `ablation.load` opens, and returns its path.

    The run is that of `seed`, or the best on validation data. With `retrain`, one whose weights were not kept
    is trained again, on `data` if the study's file of images has moved.
    """
    path = check_output(Path(output or f"{file_name(study)}-{trial}.safetensors"), (".safetensors",))
    models = Models(study, Path(store), retrain, data)
    found = models.trial(trial)
    with replacing(path) as partial:
        models.write(found, models.run(found, seed), partial)
    return path


class Models:
    def __init__(self, study: str, store: Path, retrain: bool, data: Any) -> None:
        self.record = Record(store)
        self.study = self.record.study(study)
        own_code.remember(self.study.description["code"])
        self._shelf, self._retrain, self._data = Shelf(self.record.folder, self.study), retrain, data

    def trial(self, number: int) -> Trial:
        if not (found := self.record.trials(self.study.name, [number]) if 0 <= number < 2**31 else []):
            raise BadInput(f"{self.study.name} has no trial {number}; ablation trials lists them")
        return found[0]

    def run(self, trial: Trial, seed: int | None) -> RunResult:
        seeds, subject = trial.seeds_by_merit(self.study.metric), f"trial {trial.number} of {self.study.name}"
        if not seeds:
            raise BadInput(
                f"{subject} has no model: {'every run diverged' if trial.runs else 'no run has ended'}"
            )
        if seed is not None and seed not in seeds:
            raise BadInput(
                f"{subject} has no model of seed {seed}; choose from {', '.join(map(str, sorted(seeds)))}"
            )
        return trial.runs[seeds[0] if seed is None else seed]

    def can_give(self, trial: Trial, run: RunResult) -> bool:
        return self._retrain or self._shelf.find(trial.config, run) is not None

    def write(self, trial: Trial, run: RunResult, path: Path) -> None:
        if kept := self._shelf.find(trial.config, run):
            shutil.copyfile(kept, path)
        elif self._retrain:
            path.write_bytes(self._trained_again(trial, run))
        elif damaged := self._shelf.list_copies(trial.config, run):
            raise AblationError(f"the weights file {damaged[0]} is damaged; --retrain trains this run again")
        else:
            raise BadInput(
                f"the weights of trial {trial.number}, seed {run.seed} were not kept: a study keeps its "
                "front's, or with weights: all every run's. --retrain trains this run again; it took "
                f"{run.seconds:,.0f} s"
            )
        metric, scores = self.study.metric, read_metadata(path)["scores"]
        if (scores[metric.val], scores[metric.test]) != (run.val_score, run.test_score):
            Note.give(
                f"trained again, trial {trial.number} scores {scores[metric.test]:.4g} on test; "
                f"the record has {run.test_score:.4g}, from {run.environment['device']}"
            )

    @cached_property
    def dataset(self) -> Dataset:
        return stored_dataset(self.record, self.study, self._data)

    def _trained_again(self, trial: Trial, run: RunResult) -> bytes:
        import torch

        from ablation.api.planning import reload_edited_modules
        from ablation.api.provenance import ProvenanceTracker
        from ablation.train.devices import count_usable_gpus
        from ablation.train.engine import train_alone

        reload_edited_modules(trial.settings.values())
        config, tracker = config_of(trial.settings), ProvenanceTracker(self.study)
        if changes := tracker.list_changes(config, run):
            Note.give(
                f"training trial {trial.number} again may give another model, because {'; '.join(changes)}"
            )
        device = torch.device("cuda" if run.device == "cuda" and count_usable_gpus() else "cpu")
        again = train_alone(Job(config, (run.seed,), sends_weights=True), self.dataset, device)
        if isinstance(again, RunFailure) or not again.weights:
            cause = again.error if isinstance(again, RunFailure) else "it diverged"
            raise AblationError(f"trial {trial.number} could not be trained again: {cause}")
        return again.weights
