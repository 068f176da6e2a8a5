"""What scheduling and recording cost, on runs so small that little else is left.

The trials take the GPU's route, through a runner. Without a GPU, one is declared and the runner uses a core.
"""

import gc
import json
import os
import time
from collections.abc import Iterator
from pathlib import Path

import psutil
import typer

import ablation
from ablation.api.browsing import open_mirror
from ablation.api.progress import Progress
from ablation.cluster import session
from ablation.train.devices import EMULATE_GPUS_VARIABLE
from ablation.train.job import LANES_PER_GPU
from benchmarks import slots
from benchmarks.figures import Figure, spread
from benchmarks.workbench import SPACE, Workbench, fill, timed

_TRIALS = 80


def _is_runner(process: psutil.Process) -> bool:
    return "".join(process.cmdline()).partition(".")[0] == "ray::Runner"


def watch(file: Path, store: Path) -> None:
    """Runs a study, and prints the driver's CPU seconds and both processes' MB, at first and by trial."""
    driver, samples, latest = psutil.Process(), [], None
    runners: list[psutil.Process] = []

    def sample(progress: Progress) -> None:
        nonlocal latest
        if progress.latest is not latest or not samples:
            latest = progress.latest
            runners[:] = runners or [p for p in driver.children(recursive=True) if _is_runner(p)]
            sizes = [process.memory_info().rss / 1e6 for process in (driver, *runners)]
            samples.append([time.process_time(), *sizes])

    gc.set_threshold(100_000)  # as the command does
    os.environ[EMULATE_GPUS_VARIABLE] = "1"
    with session.embedded(gpus=1):
        ablation.run(file, store=store, on_progress=sample)
    print(json.dumps(samples))


def _study(bench: Workbench, trials: int, seeds: int, epochs: int) -> Path:
    data = {"source": bench.images(50, side=16), "limit": 8}
    return bench.study(data=data, **SPACE, train={"epochs": epochs}, seeds=seeds, search={"trials": trials})


def _samples(file: Path, store: Path) -> list[list[float]]:
    samples: list[list[float]] = json.loads(timed("benchmarks.driver", file, store)[1].splitlines()[-1])
    return samples


def per_trial(bench: Workbench) -> Iterator[Figure]:
    for number in (100, 2000):
        earlier, seconds = number - _TRIALS // 2, []
        file = _study(bench, earlier + _TRIALS, seeds=3, epochs=24)
        for _ in range(bench.repeats):
            open_mirror(*fill(store := bench.fresh(), file, earlier)).align(driven=False)
            # Raced trials end in bunches, so only a whole sweep gives the time of one.
            first, *_, last = _samples(file, store)
            seconds.append((last[0] - first[0]) / _TRIALS)
        work = f"The driver's CPU time at trial {number:,} (3 seeds x 24 epochs, recording included)"
        yield Figure(work, "0.2 s a trial", spread(seconds, 3, " s"))


def memory(bench: Workbench, runs: int = 2000) -> Iterator[Figure]:
    samples = _samples(_study(bench, runs // 3 + 1, seeds=3, epochs=1), bench.fresh())
    for column, name in enumerate(("driver", "runner"), start=1):
        sizes = (samples[round(share * (len(samples) - 1))][column] for share in (0.25, 0.5, 0.75, 1))
        work = f"Memory of the {name} after each quarter of {runs:,} runs"
        yield Figure(work, "flat", f"{', '.join(f'{size:,.0f}' for size in sizes)} MB")


def busy_slots(bench: Workbench) -> Iterator[Figure]:
    data = {"source": bench.images(50, side=16), "limit": 8}
    for gpus, stopping in ((8, False), (10, False), (3, True)):
        search = {"trials": 5000, "stopping": stopping}
        file = bench.study(data=data, **SPACE, train={"epochs": slots.EPOCHS}, search=search)
        measured = timed("benchmarks.slots", file, bench.fresh(), gpus)[1].splitlines()[-1]
        work = f"{gpus * LANES_PER_GPU} run slots, {'with' if stopping else 'without'} stopping, once"
        yield Figure(work, "90% of 256 busy", measured)


if __name__ == "__main__":
    typer.run(watch)
