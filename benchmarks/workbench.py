"""The data, studies and processes that the benchmarks share."""

import itertools
import os
import random
import subprocess
import sys
import time
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from ablation.api.planning import CheckedStudy
from ablation.api.provenance import ProvenanceTracker
from ablation.api.resuming import open_search
from ablation.search.enumeration import random_value
from ablation.spec.config import Config
from ablation.store.entries import StudyEntry, Trial
from ablation.store.record import Record
from ablation.train.job import Epoch, RunResult

ROOT = Path(__file__).parent.parent
SPACE = {
    "model": {"width": {"low": 0.5, "high": 2, "log": True}, "depth": [1, 2]},
    "activation": {"order": {"low": 1, "high": 7}, "sites": "any"},
}


@dataclass
class Workbench:
    folder: Path
    source: str | None
    repeats: int
    _names: itertools.count[int] = field(default_factory=itertools.count)

    def fresh(self, suffix: str = "") -> Path:
        return self.folder / f"{next(self._names)}{suffix}"

    def images(self, count: int, side: int = 32, channels: int = 3) -> str:
        """Generated: each class is a faint pattern under noise."""
        generator, arrays = np.random.default_rng(0), {}
        patterns = generator.integers(0, 40, (10, side // 4, side // 4, channels), np.uint8)
        for part, size in (("train", count), ("test", count // 5)):
            labels = np.arange(size) % 10
            noise = generator.integers(0, 216, (size, side, side, channels), np.uint8)
            arrays |= {f"x_{part}": noise + patterns.repeat(4, 1).repeat(4, 2)[labels], f"y_{part}": labels}
        np.savez(path := self.fresh(".npz"), allow_pickle=False, **arrays)
        return str(path)

    def data(self, **keys: Any) -> dict[str, Any]:
        self.source = self.source or self.images(50_000)
        return {"source": self.source, **keys}

    def study(self, **keys: Any) -> Path:
        (path := self.fresh(".yaml")).write_text(yaml.safe_dump({"name": "bench", **keys}))
        return path


def only_config(checked: CheckedStudy) -> Config:
    return checked.space.config_with({})


def timed(module: str, *arguments: object, **environment: object) -> tuple[float, str]:
    """The seconds that `python -m module` takes, and what it prints."""
    command = [sys.executable, "-m", module, *map(str, arguments)]
    variables = os.environ | {name: str(value) for name, value in environment.items()}
    started = time.perf_counter()
    done = subprocess.run(command, env=variables, cwd=ROOT, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{' '.join(command)} failed:\n{done.stderr[-4000:]}")
    seconds = time.perf_counter() - started
    print(f"{seconds:8.2f} s  {module}", file=sys.stderr)
    return seconds, done.stdout


def fill(store: Path, file: Path, trials: int) -> tuple[Record, StudyEntry]:
    """Gives a study this many finished trials, with random configs and invented accuracies."""
    checked, record, generator = CheckedStudy(file, ()), Record(store, create=True), random.Random(0)
    study, _ = open_search(checked, record)
    tracker = ProvenanceTracker(study)
    configs: dict[str, Config] = {}
    while len(configs) < trials:
        config = checked.space.draw(lambda key: random_value(checked.space.dimensions[key], generator))
        configs[config.identity] = config
    for number, config in enumerate(configs.values()):
        size = checked.count_parameters(config.network)
        record.add_trial(
            study, trial := Trial(number, config.identity, config.settings, size, size, time.time())
        )
        for seed in range(study.seeds):
            accuracy = round(1 - size**-0.1 + generator.gauss(0, 0.02), 4)
            curve = (Epoch(1.0, 1.0, accuracy),) * config.train.epochs
            result = RunResult(
                seed, accuracy, accuracy, 1, 1.0, time.time(), "cpu", {"device": "none"}, curve
            )
            record.add_run(study, trial, replace(result, provenance=tracker.get_provenance(config)))
    return record, study
