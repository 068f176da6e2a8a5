"""Trains every config of a space, and keeps the validation curves: python -m benchmarks.replay.recording"""

import sys
from pathlib import Path

import joblib
import numpy as np
import torch
from numpy.typing import NDArray

from ablation.data.arrays import from_arrays
from ablation.data.dataset import Dataset, Source, Split, split_source, stratified_order
from ablation.data.named import load_named
from ablation.nn.cost import count_parameters
from ablation.search.enumeration import every_config
from ablation.spec.config import Config
from ablation.spec.space import Space
from ablation.spec.study import read_study
from ablation.train.engine import train_alone
from ablation.train.job import Job, RunResult

FOLDER = Path(__file__).with_name("spaces")
SEEDS = 6
# Images are shrunk to this side, so that a space trains in under an hour on one core.
SIDES = {"lenet-mnist": 16, "convnet-cifar10": 8}
_VALIDATION_IMAGES = 2000
_TEST_IMAGES = 100  # never read


def _shrunk(split: Split, count: int | None, side: int) -> Split:
    images, labels = split.take(np.sort(stratified_order(split.targets)[:count]))
    pixels = torch.from_numpy(images).permute(0, 3, 1, 2).float()
    small = torch.nn.functional.interpolate(pixels, side, mode="area").round().byte()
    return Split(small.permute(0, 2, 3, 1).contiguous().numpy(), labels)


def _curves(config: Config, dataset: Dataset) -> NDArray[np.float32]:
    """By seed and epoch, and NaN from where a run diverged."""
    curves = np.full((SEEDS, config.train.epochs), np.nan, np.float32)
    for seed in range(SEEDS):
        result = train_alone(Job(config, (seed,)), dataset, torch.device("cpu"))
        assert isinstance(result, RunResult), result
        curves[seed, : len(result.curve)] = [epoch.val_score for epoch in result.curve]
    return curves


def record(name: str) -> None:
    study = read_study(FOLDER / f"{name}.yaml")
    data = study.settings.data
    whole = from_arrays(load_named(data.source))
    assert whole.test
    parts = ((whole.train, data.limit), (whole.test, _VALIDATION_IMAGES), (whole.test, _TEST_IMAGES))
    train, validation, test = (_shrunk(split, count, SIDES[name]) for split, count in parts)
    dataset = split_source(Source(train, validation, test, whole.classes), data.validation, None)
    configs = list(every_config(Space(study.given), lambda network: True))
    np.savez_compressed(
        FOLDER / f"{name}.npz",
        configs=[config.identity for config in configs],
        parameters=[count_parameters(config.network, dataset.shape) for config in configs],
        curves=joblib.Parallel(-1, verbose=5)(joblib.delayed(_curves)(each, dataset) for each in configs),
    )


if __name__ == "__main__":
    for each in sys.argv[1:] or SIDES:
        record(each)
