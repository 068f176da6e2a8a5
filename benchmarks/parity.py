"""Whether the fast path learns what plain float32 PyTorch learns, over ten seeds."""

import statistics
from collections.abc import Iterator
from pathlib import Path

import joblib
import torch
from scipy import stats

from ablation.api.planning import CheckedStudy
from ablation.store.record import Record
from benchmarks import plain
from benchmarks.figures import Figure
from benchmarks.workbench import Workbench, only_config, timed

_SEEDS = 10


def _plain_accuracy(file: Path, seed: int, device: str) -> float:
    torch.backends.cudnn.allow_tf32 = False
    checked = CheckedStudy(file, ())
    config = only_config(checked)
    data = plain.batches(checked.dataset, config.train.batch_size, device, on_device=True)
    return list(plain.PlainRun(config, seed, checked.dataset, device).epochs(*data))[-1]["test_accuracy"]


def measure(bench: Workbench) -> Iterator[Figure]:
    device, epochs = ("cuda", 24) if torch.cuda.is_available() else ("cpu", 4)
    file, store = bench.study(data=bench.data(), train={"epochs": epochs}, seeds=_SEEDS), bench.fresh()
    timed("ablation", "run", file, "--store", store)
    ours = [100 * (run.test_score or 0) for run in Record(store).trials("bench")[0].runs.values()]
    runs = (joblib.delayed(_plain_accuracy)(file, seed, device) for seed in range(_SEEDS))
    theirs = [100 * accuracy for accuracy in joblib.Parallel(min(joblib.cpu_count(), _SEEDS))(runs)]
    low, high = stats.ttest_ind(ours, theirs, equal_var=False).confidence_interval()
    both = (f"{statistics.mean(each):.2f} ± {statistics.stdev(each):.2f}%" for each in (ours, theirs))
    yield Figure(
        f"{device.replace('cuda', 'gpu').upper()}: LeNet-AN's test accuracy, {epochs} epochs, {_SEEDS} seeds",
        "that of plain float32",
        f"{' against '.join(both)}; 95% interval of the difference {low:+.2f} to {high:+.2f}",
    )
