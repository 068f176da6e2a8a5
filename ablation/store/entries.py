"""Studies and trials as the record holds them, and the table that users see."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import PurePath
from typing import Any, Literal, TypedDict

import pandas as pd

from ablation.analysis.statistics import mean_and_spread
from ablation.spec.config import ArmEntry, Settings
from ablation.spec.keys import is_argument
from ablation.spec.metrics import METRICS, MSE, Metric, psnr
from ablation.spec.settings import TYPES
from ablation.train.job import Epoch, RunResult

State = Literal["running", "complete", "stopped", "diverged", "failed"]
Purpose = Literal["search", "tuning", "ablation", "confirmation"]
Row = dict[str, Any]

# Apart, so that a lucky run never vouches for itself. Stores rely on these never changing.
_FIRST_SEEDS = {"search": 0, "tuning": 1000, "ablation": 2000, "confirmation": 3000}

_DTYPES = {int: "Int64", float: "float64", bool: "boolean", str: "string"}


def confirmation_of(name: str) -> str:
    """A study of its own, so that its runs never decide the front that they check."""
    return f"{name}.confirm"


def get_tuning_name(name: str) -> str:
    """Tuning is a study of its own, so that its trials never stand among the arms."""
    return f"{name}.rates"


def score_columns(metric: Metric) -> list[str]:
    names = (metric.name, "psnr") if metric is MSE else (metric.name,)
    return [f"{split}_{name}{end}" for name in names for split in ("val", "test") for end in ("", "_std")]


def curve_columns(metric: Metric) -> tuple[str, ...]:
    """What users call the fields of an Epoch."""
    return (*Epoch._fields[:-1], metric.val)


def _columns(metric: Metric, cost: str) -> dict[str, str]:
    return {
        "trial": "int64",
        "state": "string",
        "parameters": "int64",
        "seeds": "int64",
        **dict.fromkeys(score_columns(metric), "float64"),
        "flops": "int64",
        **({"latency": "float64"} if cost == "latency" else {}),
        "seconds": "float64",
        **{key: _DTYPES[kind] for key, kind in TYPES.items()},
        "diverged_seeds": "int64",
        "stopped_by": "Int64",
        "device": "string",
        "error": "string",
    }


@dataclass(frozen=True)
class StudyEntry:
    name: str
    data_digest: str
    seeds: int
    budget: int
    searched: list[str]
    description: dict[str, Any]
    started: float
    purpose: Purpose = "search"
    arms: list[ArmEntry] = field(default_factory=list)  # of an ablation; the reference comes first

    @property
    def metric(self) -> Metric:
        return METRICS[self.description["task"]]

    @property
    def cost(self) -> str:
        """The column that its front trades the score against."""
        return str(self.description["cost"])

    @property
    def directory_name(self) -> str:
        """Of its weights, checkpoints and artifacts. A later study of the same name gets another."""
        return str(self.description["directory"])

    @property
    def data_label(self) -> str:
        """The source without its directory, and the start of the digest."""
        return f"{PurePath(self.description['data']['source']).name} ({self.data_digest[:6]})"

    def confirms(self, other: StudyEntry) -> bool:
        is_namesake = self.name == confirmation_of(other.name) and self.data_digest == other.data_digest
        return is_namesake and self.purpose == "confirmation"

    @property
    def seed_range(self) -> range:
        return range(_FIRST_SEEDS[self.purpose], _FIRST_SEEDS[self.purpose] + self.seeds)

    @cached_property
    def arm_names(self) -> dict[str, str]:
        """By config. Arms that come to the same config share a trial."""
        names: dict[str, list[str]] = {}
        for arm in self.arms:
            names.setdefault(arm["config"], []).append(arm["name"])
        return {config: " / ".join(each) for config, each in names.items()}


class Stop(TypedDict):
    """Why a trial was given no more training."""

    by: int | None  # the complete trial that it could not catch; None while it waits for one
    forecast: list[float]  # its expected level, that figure's spread, and its ceiling
    # Of a first run that was cut short.
    curve: list[Epoch]
    seconds: float


@dataclass
class Trial:
    number: int
    config: str
    settings: Settings
    parameters: int
    flops: int
    created: float
    error: str | None = None
    latency: float | None = None  # in milliseconds, where that is the study's cost
    stop: Stop | None = None
    runs: dict[int, RunResult] = field(default_factory=dict)

    def missing(self, seeds: range) -> tuple[int, ...]:
        return tuple(seed for seed in seeds if seed not in self.runs)

    def seeds_by_merit(self, metric: Metric) -> list[int]:
        """Of the runs that stayed finite, the best on validation data first."""
        scores = {seed: run.val_score for seed, run in self.runs.items() if run.val_score is not None}
        return sorted(scores, key=lambda seed: (-metric.sign * scores[seed], seed))

    def mean_curve(self) -> list[Epoch]:
        """As far as every seed came, so that a mean never passes to the survivors."""
        epochs = zip(*(run.curve for run in self.runs.values()), strict=False)
        return [Epoch(*(mean_and_spread(each)[0] for each in zip(*seeds, strict=True))) for seeds in epochs]

    def curve_table(self, metric: Metric) -> pd.DataFrame:
        rows = [(number, *epoch) for number, epoch in enumerate(self.mean_curve(), start=1)]
        return pd.DataFrame(rows, columns=["epoch", *curve_columns(metric)])

    def state(self, seeds: range, driven: bool) -> State:
        """Derived from the runs, so that no crash can leave the two at odds."""
        if any(run.diverged for run in self.runs.values()):
            return "diverged"
        if not self.missing(seeds):
            return "complete"
        return "failed" if self.error else "running" if driven and self.stopped_by is None else "stopped"

    @property
    def stopped_by(self) -> int | None:
        return self.stop["by"] if self.stop else None

    def row(self, study: StudyEntry, driven: bool) -> Row:
        runs, metric = self.runs.values(), study.metric
        row: Row = {
            "trial": self.number,
            "state": self.state(study.seed_range, driven),
            "parameters": self.parameters,
            "seeds": len(runs),
            "flops": self.flops,
            "latency": self.latency,
            "seconds": round(
                math.fsum(run.seconds for run in runs) + (self.stop["seconds"] if self.stop else 0), 3
            ),
            **self.settings,
            "diverged_seeds": sum(run.diverged for run in runs),
            "stopped_by": self.stopped_by,
            "device": "+".join(sorted({run.device for run in runs})) or None,
            "error": self.error,
        }
        for split in ("val", "test"):
            # A mean over the seeds that survived would flatter an unstable config.
            scores = [] if row["diverged_seeds"] else [getattr(run, f"{split}_score") for run in runs]
            row[f"{split}_{metric.name}"], row[f"{split}_{metric.name}_std"] = mean_and_spread(scores)
            if metric is MSE:
                row[f"{split}_psnr"], row[f"{split}_psnr_std"] = mean_and_spread(psnr(scores).tolist())
        return row


def to_frame(rows: Iterable[Row], study: StudyEntry) -> pd.DataFrame:
    """`attrs["searched"]` names the settings worth a column, and `attrs["cost"]` the front's axis."""
    columns, rows = _columns(study.metric, study.cost), list(rows)
    frame = pd.DataFrame(rows, columns=list(columns)).astype(columns)
    for key in sorted(filter(is_argument, {*study.searched}.union(*rows))):
        values = [row.get(key) for row in rows]
        types = {type(value) for value in values if value is not None}
        widest = next((each for each in (str, float, int) if each in types), bool)
        frame[key] = pd.Series(values, dtype=_DTYPES[widest])
    frame.attrs = {"searched": study.searched, "cost": study.cost}
    return frame
