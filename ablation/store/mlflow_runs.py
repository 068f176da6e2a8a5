"""What a trial looks like in MLflow."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from ablation.analysis.labels import label, text
from ablation.spec.metrics import Metric
from ablation.store.entries import Row, StudyEntry, Trial, curve_columns, score_columns
from ablation.train.job import Epoch

# The widths of MLflow's columns, which PostgreSQL enforces.
_MAX_NAME_LENGTH, _MAX_VALUE_LENGTH = 250, 5000
STATUSES = {
    "running": "RUNNING",
    "complete": "FINISHED",
    "stopped": "KILLED",
    "diverged": "FAILED",
    "failed": "FAILED",
}


class Point(NamedTuple):
    key: str
    step: int
    value: float


def run_name(study: StudyEntry, trial: Trial) -> str:
    name = f"#{trial.number} {study.arm_names.get(trial.config) or label(trial.settings, study.searched)}"
    return _truncate(name, _MAX_NAME_LENGTH)


def _truncate(value: str, max_length: int) -> str:
    return value if len(value) <= max_length else f"{value[: max_length - 1]}…"


def params(trial: Trial) -> dict[str, str]:
    return {
        key: _truncate(text(value), _MAX_VALUE_LENGTH)
        for key, value in trial.settings.items()
        if value is not None
    }


def tags(trial: Trial, row: Row) -> dict[str, str]:
    """The tags that can change as a trial goes on."""
    environments = [run.environment | (run.provenance or {}) for run in trial.runs.values()]
    names = {name for environment in environments for name in environment}
    return {
        name: _truncate(text(row[name]), _MAX_VALUE_LENGTH) for name in ("state", "error", "stopped_by")
    } | {
        f"environment.{name}": ", ".join(sorted({each[name] for each in environments if name in each}))
        for name in sorted(names)
    }


def epoch_points(prefix: str, number: int, epoch: Epoch, metric: Metric) -> Iterator[Point]:
    for name, value in zip(curve_columns(metric), epoch, strict=True):
        yield Point(f"{prefix}/{name}", number, value)


def points(trial: Trial, row: Row, study: StudyEntry) -> Iterator[Point]:
    """A summary's step is the number of seeds behind it, so the last is the one that MLflow shows."""
    metric = study.metric
    for name in ("parameters", *score_columns(metric), "flops", "seconds", "seeds", "diverged_seeds"):
        # NaN is logged only to replace the value from before a further seed diverged.
        if not math.isnan(row[name]) or row["diverged_seeds"]:
            yield Point(name, row["seeds"], row[name])
    if trial.latency:
        yield Point("latency", 0, trial.latency)
    for seed, run in trial.runs.items():
        facts = {metric.val: run.val_score, metric.test: run.test_score, "best_epoch": run.best_epoch}
        for name, value in (facts | {"seconds": run.seconds, "diverged": run.diverged}).items():
            if value is not None:
                yield Point(f"seed_{seed}/{name}", 0, value)
        for number, epoch in enumerate(run.curve, start=1):
            yield from epoch_points(curve_prefix(seed), number, epoch, metric)
    for number, epoch in enumerate(trial.stop["curve"] if trial.stop else (), start=1):
        yield from epoch_points(curve_prefix(study.seed_range[0]), number, epoch, metric)
    if row["state"] == "complete":
        for number, epoch in enumerate(trial.mean_curve(), start=1):
            yield from epoch_points(mean_curve_prefix(len(trial.runs)), number, epoch, metric)


def curve_prefix(seed: int) -> str:
    return f"seed_{seed}/curve"


def mean_curve_prefix(seeds: int) -> str:
    """MLflow cannot replace a curve, so the mean over more seeds gets a name of its own."""
    return f"curve/mean_of_{seeds}"
