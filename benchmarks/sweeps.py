"""A whole `ablation run` with cold kernel caches, then the baselines on the configs that it chose."""

import json
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import ablation
from benchmarks.figures import Figure, ratios, spread
from benchmarks.workbench import SPACE, Workbench, timed

_BASELINES = {"stock": "--no-tuned", "tuned stock": "--tuned"}
_NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}
_SAMPLE = 16
# The baselines train every run in full, so ours do too. benchmarks/replay measures what stopping saves.
_LIKE_STOCK = {"sampler": "tpe", "stopping": False}


def _product(bench: Workbench, file: Path, seed: int, **environment: str) -> tuple[float, Path]:
    """Its seconds, and its trials as JSON."""
    store, trials, cache = bench.fresh(), bench.fresh(".json"), bench.fresh()
    seconds, _ = timed(
        "ablation", "run", file, "--store", store, "--set", f"search.seed={seed}",
        NUMBA_CACHE_DIR=cache, TRITON_CACHE_DIR=cache, **environment,
    )  # fmt: skip
    ablation.trials("bench", store=store, output=trials)
    return seconds, trials


def _figures(
    work: str, targets: tuple[int | float, ...], seconds: dict[str, list[float]]
) -> Iterator[Figure]:
    ours = seconds["ours"]
    for name, target in zip(_BASELINES, targets, strict=True):
        measured = (
            f"{ratios(seconds[name], ours)}: {spread(ours, 0, ' s')} against {spread(seconds[name], 0, ' s')}"
        )
        yield Figure(work, f"{target}x {name}", measured)


def on_cpu(bench: Workbench) -> Iterator[Figure]:
    trials = 4 * (os.cpu_count() or 1)
    file = bench.study(
        data=bench.data(limit=30_000),
        **SPACE,
        train={"epochs": 2},
        seeds=1,
        search=_LIKE_STOCK | {"trials": trials},
    )
    seconds: dict[str, list[float]] = {name: [] for name in ("ours", *_BASELINES)}
    for repeat in range(bench.repeats):
        ours, configs = _product(bench, file, repeat, **_NO_GPU)
        seconds["ours"].append(ours)
        for name, flag in _BASELINES.items():
            seconds[name].append(timed("benchmarks.stock", file, configs, flag, **_NO_GPU)[0])
    yield from _figures(
        f"CPU: a LeNet-AN sweep of {trials} trials x 2 epochs x 30,000 images, whole command",
        (3, 1.5),
        seconds,
    )


def on_gpu(bench: Workbench, trials: int = 100, seeds: int = 3, epochs: int = 24) -> Iterator[Figure]:
    """Stock would take hours. It trains a sample of the configs for an epoch, without its start-up."""
    keys: dict[str, Any] = {"data": bench.data(), **SPACE, "search": _LIKE_STOCK | {"trials": trials}}
    file = bench.study(**keys, train={"epochs": epochs}, seeds=seeds)
    short = bench.study(**keys, train={"epochs": 1}, seeds=1)
    cores = min(os.cpu_count() or 1, _SAMPLE)
    first_gpu = {"CUDA_VISIBLE_DEVICES": os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]}
    seconds: dict[str, list[float]] = {name: [] for name in ("ours", *_BASELINES)}
    for repeat in range(bench.repeats):
        ours, configs = _product(bench, file, repeat, **first_gpu)
        seconds["ours"].append(ours)
        rows = sorted(json.loads(configs.read_text()), key=lambda row: row["flops"])
        count = min(_SAMPLE, len(rows))
        sample = [rows[(2 * index + 1) * len(rows) // (2 * count)] for index in range(count)]
        configs.write_text(json.dumps([row | {"train.epochs": 1} for row in sample]))
        for name, flag in _BASELINES.items():
            estimates = []
            for at_once in {max(cores // 2, 1), cores}:
                arguments = short, configs, flag, "--warm", "--at-once", at_once
                each = json.loads(timed("benchmarks.stock", *arguments, **first_gpu)[1].splitlines()[-1])
                estimates.append(sum(each) / count * trials * seeds * epochs / at_once)
                print(f"{estimates[-1]:8.0f} s  {name}, {at_once} at once, scaled up", file=sys.stderr)
            seconds[name].append(min(estimates))
    work = f"GPU: {trials} trials x {seeds} seeds x {epochs} epochs, whole command (baselines from a sample)"
    yield from _figures(work, (30, 12), seconds)
