"""How many run slots one driver keeps busy. The GPUs are declared, and their runs only let time pass."""

import gc
import math
import os
import random
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import psutil
import ray
import typer
import wrapt

import ablation
from ablation.train.devices import EMULATE_GPUS_VARIABLE
from ablation.train.job import LANES_PER_GPU, Epoch, EpochReport, Job, RunResult

EPOCHS = 24
RUN_SECONDS = 20  # what LeNet-AN is expected to take on an H100, beside 31 others
_WINDOW_SECONDS = 60
_LOGS = "SLOT_LOGS"


def stand_in(job: Job, seed: int, *_: object) -> Iterator[Any]:
    """Notes when it trains. Configs differ in length, and in score in a way that a search can learn."""
    chance, settings = random.Random(f"{job.config.identity} {seed}"), job.config.settings
    by_config = random.Random(job.config.identity)
    pace = by_config.uniform(0.5, 1.5) * RUN_SECONDS / EPOCHS
    error = 0.35 * (settings["model.width"] * settings["model.depth"]) ** -0.2
    error *= by_config.uniform(0.85, 1.15) * chance.gauss(1, 0.01)
    curve = []
    for number in range(1, EPOCHS + 1):
        began = time.time()
        while time.time() < began + pace:
            yield False
        with Path(os.environ[_LOGS], str(os.getpid())).open("a") as log:
            log.write(f"{began} {began + pace}\n")
        curve.append(Epoch(1.0, 1.0, 1 - error * (1 + math.exp(-number / 4)) * chance.gauss(1, 0.005)))
        yield EpochReport(seed, number, curve[-1], number * pace)
    score, facts = max(epoch.val_score for epoch in curve), {"device": "stand-in"}
    weights = bytes(200_000) if job.sends_weights else None
    yield RunResult(
        seed,
        score,
        score,
        EPOCHS,
        EPOCHS * pace,
        time.time(),
        "cpu",
        facts,
        tuple(curve),
        weights,
        job.provenance,
    )


def use_stand_ins() -> None:
    @wrapt.when_imported("ablation.train.engine")
    def replace(module: Any) -> None:
        module.train, turn = stand_in, module.Engine.turn
        # A real runner polls on a core of its own. The time that this loses counts as idle.
        module.Engine.turn = lambda engine: turn(engine) or bool(time.sleep(0.01))


class _Measured(Exception):
    pass


def watch(file: Path, store: Path, gpus: int) -> None:
    """Prints figures for a window that opens once the last GPU has had time to end its first runs."""

    (logs := store.with_suffix(".logs")).mkdir()
    os.environ |= {_LOGS: str(logs), "CUDA_VISIBLE_DEVICES": ",".join(str(100 + n) for n in range(gpus))}
    os.environ[EMULATE_GPUS_VARIABLE] = "1"
    marks: list[tuple[float, ...]] = []
    opens, free = math.inf, psutil.virtual_memory().available

    def sample(progress: Any) -> None:
        nonlocal opens
        now = time.time()
        if opens == math.inf and len(list(logs.iterdir())) == gpus:
            opens = now + 1.5 * RUN_SECONDS
        if len(marks) < 2 and now > opens + len(marks) * _WINDOW_SECONDS:
            used = free - psutil.virtual_memory().available
            marks.append((now, time.process_time(), progress.ended.total(), psutil.cpu_percent(), used))
        if len(marks) == 2 and now > marks[1][0] + 2:  # by when the window's last epochs are noted
            raise _Measured

    gc.set_threshold(100_000)  # as the command does
    with (
        patch("ray.init", partial(ray.init, runtime_env={"worker_process_setup_hook": use_stand_ins})),
        patch("ablation.api.workshop.count_usable_gpus", lambda: gpus),
        suppress(_Measured),
    ):
        ablation.run(file, store=store, on_progress=sample)
    (start, *_), (end, _, _, machine, used) = marks
    seconds, driver, trials, *_ = np.subtract(*reversed(marks))
    busy = sum(np.diff(np.loadtxt(log).clip(start, end)).sum() for log in logs.iterdir())
    print(
        f"{busy / seconds / gpus / LANES_PER_GPU:.1%} busy, {3600 * trials / seconds:,.0f} trials an hour; "
        f"the driver takes {driver / seconds:.2f} cores, and all processes {machine:.0f}% of the machine "
        f"and {used / 1e9:.0f} GB"
    )


if __name__ == "__main__":
    typer.run(watch)
