"""Training speed once runs are under way, validation included."""

import multiprocessing
import statistics
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import joblib
import torch

from ablation.api.planning import CheckedStudy
from ablation.train.batching import count_steps
from ablation.train.engine import Engine
from ablation.train.job import LANES_PER_GPU, EpochReport, Job, RunFailure
from ablation.train.ticket import Ticket
from benchmarks import plain
from benchmarks.figures import Figure, ratios, spread
from benchmarks.workbench import Workbench, only_config

# The kernels were tuned on the first two and the last alone.
_SHAPES: dict[str, dict[str, Any]] = {
    "LeNet-AN": {},
    "width 2, depth 2, order 7": {"model": {"width": 2, "depth": 2}, "activation": {"order": 7}},
    "widths 7, 19, order 1": {"model": {"width": 1.17}, "activation": {"order": 1}},
    "widths 4, 11, order 9": {"model": {"width": 0.7}, "activation": {"order": 9}},
    "widths 36, 96": {"model": {"width": 6}},
    "one channel": {"channels": 1},
    "batch 32": {"train": {"batch_size": 32}},
    "batch 512": {"train": {"batch_size": 512}},
    "ReLU": {"activation": {"kind": "relu"}},
}


class _Family(NamedTuple):
    keys: dict[str, Any]
    cpu_images: int
    gpu_runs: int
    gpu_target: str = ""


_MOST_PROCESSES = 8
_FIRSTS = {"sites": "conv1+conv2+conv3+conv4+conv5+dense1"}
_FAMILIES = {
    "convnet-AN": _Family({"model": {"family": "convnet"}}, 1430, LANES_PER_GPU, "5x tuned stock"),
    "convnet with ReLU": _Family(
        {"model": {"family": "convnet"}, "activation": {"kind": "relu"}}, 1430, LANES_PER_GPU
    ),
    "ResNet-AN": _Family({"model": {"family": "resnet"}}, 290, 8),
    "U-net-AN": _Family({"task": "denoise", "channels": 1, "side": 28}, 145, 4, "2x tuned stock"),
    "VGG16-AN": _Family({"model": {"family": "vgg"}, "activation": _FIRSTS}, 145, 4, "2x tuned stock"),
}


def _study(bench: Workbench, shape: dict[str, Any], images: int) -> CheckedStudy:
    keys = dict(shape)
    source = bench.images(images, keys.pop("side", 32), keys.pop("channels", 3))
    return CheckedStudy(bench.study(data={"source": source}, **keys), ["train.epochs=1000"])


def _studies(bench: Workbench, images: int) -> Iterator[tuple[str, CheckedStudy]]:
    return ((name, _study(bench, shape, images)) for name, shape in _SHAPES.items())


def _images_per_epoch(checked: CheckedStudy) -> int:
    batch_size = only_config(checked).train.batch_size
    return count_steps(len(checked.dataset.train.targets), batch_size) * batch_size


def _rates(checked: CheckedStudy, device: str, runs: int, repeats: int) -> list[float]:
    """Images a second, over an epoch of every run at a time, once each has finished its first."""
    engine = Engine(checked.dataset, torch.device(device))
    tickets = [Ticket(Job(only_config(checked), (seed,))) for seed in range(runs)]
    for ticket in tickets:
        engine.submit(ticket)
    started, ends = set(), []
    while len(ends) <= repeats * runs:
        engine.turn()
        for report in (report for ticket in tickets for report in ticket.collect(timeout=0)):
            if not isinstance(report, EpochReport):
                raise RuntimeError(report.error if isinstance(report, RunFailure) else "a run diverged")
            started.add(report.seed)
            if len(started) == runs:
                ends.append(time.perf_counter())
    for ticket in tickets:
        ticket.cancel()
    while not engine.idle:
        engine.turn()
    return [
        runs * _images_per_epoch(checked) / (ends[i + runs] - ends[i]) for i in range(0, repeats * runs, runs)
    ]


def _plain_rates(
    checked: CheckedStudy, repeats: int, device: str = "cpu", between: Callable[[], object] = object
) -> list[float]:
    config = only_config(checked)
    data = plain.batches(checked.dataset, config.train.batch_size, device, on_device=True)
    epochs = plain.PlainRun(config, 0, checked.dataset, device).epochs(*data)
    rates = []
    for _ in range(1 + repeats):
        between()
        rates.append(_images_per_epoch(checked) / next(epochs)["seconds"])
    return rates[1:]


def _on_one_core(name: str, checked: CheckedStudy, repeats: int) -> Figure:
    torch.set_num_threads(1)
    ours, theirs = _rates(checked, "cpu", 1, repeats), _plain_rates(checked, repeats)
    return Figure(
        f"CPU, one core: {name}", "", f"{spread(ours, 0, ' images/s')}, {ratios(ours, theirs)} plain"
    )


def on_cpu(bench: Workbench) -> Iterator[Figure]:
    return (_on_one_core(name, checked, bench.repeats) for name, checked in _studies(bench, 2400))


def families_on_cpu(bench: Workbench) -> Iterator[Figure]:
    for name, family in _FAMILIES.items():
        yield _on_one_core(name, _study(bench, family.keys, family.cpu_images), bench.repeats)


def families_on_gpu(bench: Workbench, device: str = "cuda", images: int = 12_000) -> Iterator[Figure]:
    """Tuned stock gets the better of one process and of several that share the GPU."""
    context, most = multiprocessing.get_context("spawn"), min(joblib.cpu_count(), _MOST_PROCESSES)
    with context.Manager() as manager, context.Pool(most) as pool:

        def shared_rate(file: Path, processes: int) -> float:
            """Of all the processes. Each waits for the others after every epoch, so that they overlap."""
            task = file, device, bench.repeats, manager.Barrier(processes)
            return processes * min(pool.starmap(_rate_beside_others, [task] * processes, 1))

        for name, family in _FAMILIES.items():
            checked = _study(bench, family.keys, images)
            theirs = max(
                shared_rate(checked.document.path, count) for count in (min(family.gpu_runs, most), 1)
            )
            ours = _rates(checked, device, family.gpu_runs, bench.repeats)
            measured = f"{spread(ours, 0, ' images/s')}, {ratios(ours, [theirs] * len(ours))} tuned stock"
            yield Figure(f"GPU, {family.gpu_runs} runs at once: {name}", family.gpu_target, measured)


def _rate_beside_others(file: Path, device: str, repeats: int, together: Any) -> float:
    torch.set_num_threads(1)
    checked = CheckedStudy(file, ["train.epochs=1000"])
    return statistics.median(_plain_rates(checked, repeats, device, together.wait))


def on_gpu(bench: Workbench) -> Iterator[Figure]:
    for name, checked in _studies(bench, 50_000):
        rates = _rates(checked, "cuda", LANES_PER_GPU, 2 * bench.repeats)
        target = "2,500,000 images/s on an H100" if name == "LeNet-AN" else ""
        yield Figure(f"GPU, {LANES_PER_GPU} runs at once: {name}", target, spread(rates, 0, " images/s"))
