"""Fails when the training arithmetic changes without a new training version.

Add an entry to `TRAINING_CHANGES`, then run `python -m tests.test_reference_curves`. It adds the curves of
the new version to `reference_curves.json`, and never replaces one.
"""

import json
from pathlib import Path

import numpy as np
import pytest
import torch

from ablation.train.batching import count_steps
from ablation.train.engine import train_alone
from ablation.train.job import Job
from ablation.train.versions import get_training_version
from tests.helpers import make_config, noisy_dataset, small_dataset

REFERENCE_FILE = Path(__file__).with_name("reference_curves.json")
CASES = {
    "lenet": {},
    "filled last batch": {"batch_size": 48},
    "relu, sgd, step": {"sites": None, "optimizer": "sgd", "schedule": "step", "weight_decay": 0.5},
    "adam, linear, augmented": {"optimizer": "adam", "schedule": "linear", "flip": True, "crop": 2, "weight_decay": 0.1},
    "one cycle, smoothed, decayed": {"schedule": "one_cycle", "label_smoothing": 0.2, "weight_decay": 5, "clip": 0},
    "taylor sigmoid, clamped": {"init": "taylor_sigmoid", "bound": "clamp", "kernel": 3, "dense_form": "shared"},
    "random, unbounded": {"init": "random", "bound": "none", "order": 2, "constant_term": False, "schedule": "constant"},
    **{kind: {"kind": kind} for kind in ("polynomial", "inhibition", "attention", "ensemble", "noisy")},
    **{family: {"family": family, "width": 0.25} for family in ("convnet", "resnet")},
    "vgg": {"family": "vgg", "width": 0.05, "depth": 1, "lr": 0.003},
    "unet": {"family": "unet", "width": 0.1},
    "torchvision": {"family": "torchvision:squeezenet1_1", "kind": "original", "optimizer": "sgd", "lr": 0.01},
}  # fmt: skip


def train_case(name):
    """Return the case's training version, and the training and validation loss of each epoch."""
    config = make_config(**{"epochs": 4, "batch_size": 24} | CASES[name])
    dataset = (noisy_dataset if name == "unet" else small_dataset)(
        count=80, side=32 if name == "torchvision" else 16
    )
    result = train_alone(Job(config, (0,)), dataset, torch.device("cpu"))
    return str(get_training_version(config, len(dataset.train.targets))), [
        list(epoch[:2]) for epoch in result.curve
    ]


@pytest.mark.parametrize("name", CASES)
def test_curve_matches_its_training_version(name):
    version, curve = train_case(name)
    expected = json.loads(REFERENCE_FILE.read_text())[name][version]
    np.testing.assert_allclose(curve, expected, rtol=3e-4, err_msg=__doc__)


@pytest.mark.parametrize(
    ("image_count", "batch_size", "step_count"),
    [(255, 128, 2), (256, 128, 2), (140, 128, 2), (129, 128, 1), (50, 128, 1), (45_000, 128, 351), (45_000, 8192, 6)],
)  # fmt: skip
def test_step_count(image_count, batch_size, step_count):
    assert count_steps(image_count, batch_size) == step_count


def test_epoch_uses_nearly_every_image():
    for image_count, batch_size in np.random.default_rng(0).integers(1, 3000, (500, 2)).tolist():
        used_count = count_steps(image_count, batch_size) * min(batch_size, image_count)
        assert 0.98 * image_count <= used_count < image_count + batch_size


if __name__ == "__main__":
    curves = json.loads(REFERENCE_FILE.read_text()) if REFERENCE_FILE.exists() else {}
    for case in CASES:
        curves.setdefault(case, {}).setdefault(*train_case(case))
    lines = (f"  {json.dumps(case)}: {json.dumps(versions)}" for case, versions in curves.items())
    REFERENCE_FILE.write_text("{\n" + ",\n".join(lines) + "\n}\n")
