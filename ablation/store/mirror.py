"""Brings MLflow into line with the record: an experiment for the study, a run for each trial."""

import re
import shutil
import tempfile
import time
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from ablation.analysis.pareto import keep_undominated, merits
from ablation.spec.config import digest
from ablation.spec.model_files import is_intact
from ablation.store import mlflow_runs, tracking, ui
from ablation.store.entries import Row, StudyEntry, Trial
from ablation.store.experiments import KEY, open_experiment
from ablation.store.mlflow_runs import Point
from ablation.store.record import Record
from ablation.store.weights import Shelf
from ablation.train.job import EpochReport

# Saves the front of these trials as a picture.
Painter = Callable[[pd.DataFrame, Path], None]

PICTURE, REPORT, MODEL = "front.png", "report.html", "model"
ON_FRONT = "on_front"
# MLflow's UI hides tags that start like its own.
_REVISION, _PICTURE, _MODEL = (f"mlflow.ablation.{name}" for name in ("revision", "picture", "model"))
_NOTE = "mlflow.note.content"


@dataclass
class _Mirrored:
    run_id: str
    revision: str = ""
    on_front: bool = False
    picture: str = ""
    model: str = ""
    # Kept while a trial is open, so that nothing is logged twice. None: ask MLflow.
    logged: set[Point] | None = field(default=None, repr=False)

    @property
    def running(self) -> bool:
        return self.revision.startswith("running")


class Mirror:
    """Every method may be repeated, or cut short and repeated, with the same outcome."""

    def __init__(self, record: Record, study: StudyEntry, paint: Painter) -> None:
        self._record, self._study, self._paint = record, (study := record.study(study.name)), paint
        self._client = tracking.open_client(record.folder)
        self.experiment_id = open_experiment(self._client, record, study)
        self._client.set_experiment_tag(self.experiment_id, *ui.view_tag(study))
        self._runs: dict[int, _Mirrored] = {}
        self._complete: dict[int, tuple[float, float]] = {}

    @property
    def running(self) -> set[int]:
        return {number for number, run in self._runs.items() if run.running}

    def align(self, driven: bool) -> None:
        """Finds the runs that MLflow has, and writes what they lack."""
        trials = {self._key(trial): trial for trial in self._record.trials(self._study.name)}
        runs = tracking.every_run(self._client, self.experiment_id)
        self._runs.clear()
        for run in sorted(runs, key=lambda run: (run.info.lifecycle_stage, _REVISION not in run.data.tags)):
            tags, is_active = run.data.tags, run.info.lifecycle_stage == "active"
            if not (trial := trials.get(tags.get(KEY, ""))):
                continue
            if trial.number in self._runs:  # made by a request that a slow server answered too late
                if is_active:
                    self._client.delete_run(run.info.run_id)
            else:
                if not is_active:
                    self._client.restore_run(run.info.run_id)
                self._runs[trial.number] = _Mirrored(
                    run.info.run_id,
                    tags.get(_REVISION, ""),
                    tags.get(ON_FRONT) == "true",
                    tags.get(_PICTURE, ""),
                    tags.get(_MODEL, ""),
                )
        behind = [trial.number for trial in trials.values() if not self._is_current(trial, driven)]
        self.update(behind, driven)

    def update(self, numbers: Collection[int], driven: bool) -> None:
        """Writes these trials as the record has them now, and moves the front's tags."""
        for trial in self._record.in_detail(self._study.name, numbers):
            if not self._is_current(trial, driven):
                self._write(trial, trial.row(self._study, driven))
        front = self._front()
        for number, run in self._runs.items():
            if run.on_front != (number in front):
                self._client.set_tag(run.run_id, ON_FRONT, str(number in front).lower())
                run.on_front = number in front

    def add_epochs(self, number: int, reports: Iterable[EpochReport]) -> None:
        """Shows curves while they grow; the record has them only once a run ends."""
        run = self._runs[number]
        if run.running:
            points = (
                mlflow_runs.epoch_points(
                    mlflow_runs.curve_prefix(each.seed), each.number, each.epoch, self._study.metric
                )
                for each in reports
            )
            self._log(run, [point for group in points for point in group])

    def update_artifacts(self) -> None:
        """Each run on the front holds the current picture and its best model, and no other run does."""
        self._update_picture()
        self._update_models()

    def _update_models(self) -> None:
        shelf, wanted = Shelf(self._record.folder, self._study), {}
        for trial in self._record.trials(self._study.name, self._front()):
            files = (
                shelf.file(trial.config, trial.runs[seed])
                for seed in trial.seeds_by_merit(self._study.metric)
            )
            wanted[trial.number] = next(filter(Path.exists, files), None)
        for number, run in self._runs.items():
            file = wanted.get(number)
            # A record on a server is also read on machines that do not have the weights.
            is_outdated = run.model != (version := file.name if file else "")
            if is_outdated and (is_intact(file) if file else number not in wanted):
                tracking.remove_artifact(self._client, run.run_id, MODEL)
                if file:
                    tracking.put_model(self._client, run.run_id, MODEL, file)
                self._client.set_tag(run.run_id, _MODEL, version)
                run.model = version

    def _update_picture(self) -> None:
        front, version = self._front(), digest([self._study.seeds, sorted(self._complete.items())])
        wanted = {number: version if number in front else "" for number in self._runs}
        stale = [number for number, run in self._runs.items() if run.picture != wanted[number]]
        if not stale:
            return
        with tempfile.TemporaryDirectory() as folder:
            picture = Path(folder, PICTURE)
            if front:
                self._paint(self._record.table(self._study), picture)
            for number in stale:
                run = self._runs[number]
                if wanted[number]:
                    self._client.log_artifact(run.run_id, str(picture))
                else:
                    tracking.remove_artifact(self._client, run.run_id, PICTURE)
                self._client.set_tag(run.run_id, _PICTURE, wanted[number])
                run.picture = wanted[number]

    def attach_report(self, report: Path, trial: Trial, may_write: bool) -> bool:
        """Gives it to this trial's run alone, with a link from the experiment. False if there is no run."""
        from mlflow.entities import ViewType
        from mlflow.exceptions import MlflowException

        # Not `align`, which reads every run.
        query = f"tags.`{KEY}` = '{self._key(trial)}'"
        if found := self._client.search_runs([self.experiment_id], query, ViewType.ALL):
            run_id = found[0].info.run_id
            self._client.restore_run(run_id)
        elif may_write:
            self._write(trial, trial.row(self._study, driven=False))
            run_id = self._runs[trial.number].run_id
        else:
            return False
        note = self._client.get_experiment(self.experiment_id).tags.get(_NOTE, "")
        for earlier in re.findall(rf"/runs/(\w+)/artifacts/{REPORT}\)", note):
            with suppress(MlflowException):  # it may have been purged
                tracking.remove_artifact(self._client, earlier, REPORT)
        with tempfile.TemporaryDirectory() as folder:
            self._client.log_artifact(run_id, str(shutil.copy(report, Path(folder, REPORT))))
        link = f"[{REPORT}](#/experiments/{self.experiment_id}/runs/{run_id}/artifacts/{REPORT})"
        kept = [line for line in note.splitlines() if not line.startswith(f"[{REPORT}](")]
        self._client.set_experiment_tag(self.experiment_id, _NOTE, "\n".join([*kept, link]))
        return True

    def _key(self, trial: Trial) -> str:
        return f"{trial.number} {trial.config} {self._study.data_digest}"

    def _is_current(self, trial: Trial, driven: bool) -> bool:
        row = trial.row(self._study, driven)
        if row["state"] == "complete" and row[self._study.cost]:
            self._complete[trial.number] = row[self._study.cost], float(merits(row))
        return trial.number in self._runs and self._runs[trial.number].revision == _revision(row)

    def _front(self) -> set[int]:
        return set(keep_undominated(self._complete, self._complete.__getitem__))

    def _write(self, trial: Trial, row: Row) -> None:
        from mlflow.entities import Param, RunTag

        if trial.number not in self._runs:
            tags = {KEY: self._key(trial), "trial": str(trial.number), ON_FRONT: "false"}
            tags["mlflow.source.name"] = "ablation"
            name = mlflow_runs.run_name(self._study, trial)
            created = self._client.create_run(self.experiment_id, int(trial.created * 1000), tags, name)
            self._runs[trial.number] = _Mirrored(created.info.run_id, logged=set())
        run = self._runs[trial.number]
        self._log(run, mlflow_runs.points(trial, row, self._study))
        if row["state"] == "running":
            self._client.update_run(run.run_id, "RUNNING")
        else:
            ended = max([trial.created, *(result.ended for result in trial.runs.values())])
            self._client.set_terminated(run.run_id, mlflow_runs.STATUSES[row["state"]], int(ended * 1000))
            run.logged = None
        # The revision goes last, so a write that was cut short is done again.
        tags = mlflow_runs.tags(trial, row) | {_REVISION: _revision(row)}
        self._client.log_batch(
            run.run_id,
            params=[Param(*item) for item in mlflow_runs.params(trial).items()],
            tags=[RunTag(*item) for item in tags.items()],
        )
        run.revision = tags[_REVISION]

    def _log(self, run: _Mirrored, points: Iterable[Point]) -> None:
        from mlflow.entities import Metric

        if run.logged is None:
            keys = self._client.get_run(run.run_id).data.metrics
            history = (metric for key in keys for metric in self._client.get_metric_history(run.run_id, key))
            run.logged = {Point(metric.key, metric.step, metric.value) for metric in history}
        new = [point for point in dict.fromkeys(points) if point not in run.logged]
        now = int(time.time() * 1000)
        if new:
            self._client.log_batch(
                run.run_id, [Metric(key, float(value), now, step) for key, step, value in new]
            )
        run.logged.update(new)


def _revision(row: Row) -> str:
    """The values that can change while a trial keeps its MLflow run."""
    return " ".join(
        str(row[key]) for key in ("state", "seeds", "stopped_by", "latency") if row[key] is not None
    )
