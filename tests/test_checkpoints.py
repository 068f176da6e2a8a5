"""A run that goes on from a checkpoint ends exactly as one that was never disturbed."""

import random
from dataclasses import replace

import pytest
import torch

from ablation.api.attempts import Attempts
from ablation.spec.settings import FaultSettings
from ablation.train.engine import Engine
from ablation.train.job import Checkpoint, EpochReport, Job, RunFailure
from tests.helpers import make_config, noisy_dataset, outcome, reports_of, small_dataset

CASES = {
    "dropout, flips and crops": (small_dataset, {"dropout": 0.3, "flip": True, "crop": 2}),
    "batch norm and momentum": (small_dataset, {"family": "convnet", "optimizer": "sgd", "lr": 0.05}),
    "noisy activations": (small_dataset, {"kind": "noisy"}),
    "denoising": (noisy_dataset, {"family": "unet", "width": 0.1}),
}


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("case", CASES)
def test_a_run_goes_on_from_any_checkpoint_to_the_same_bits(case, device):
    dataset, settings = CASES[case]
    engine = Engine(dataset(count=100), torch.device(device))
    job = Job(make_config(epochs=3, batch_size=8, **settings), (5,), sends_weights=True)
    *_, undisturbed = reports_of(engine, job)
    saving = replace(job, faults=FaultSettings(checkpoint_seconds=1e-9))
    *reports, result = reports_of(engine, saving)
    saved = [each for each in reports if isinstance(each, Checkpoint)]
    assert outcome(result) == outcome(undisturbed) and not result.diverged
    for index in {0, len(saved) - 1, *random.Random(0).sample(range(len(saved)), 2)}:
        *again, result = reports_of(engine, replace(saving, checkpoints=(saved[index],)))
        assert (outcome(result), result.weights) == (outcome(undisturbed), undisturbed.weights)
        assert [each.number for each in again if isinstance(each, EpochReport)] == [1, 2, 3]
        assert sum(isinstance(each, Checkpoint) for each in again) == len(saved) - index - 1


def test_from_a_damaged_checkpoint_or_another_devices_or_seeds_a_run_starts_over():
    engine = Engine(small_dataset(count=100), torch.device("cpu"))
    job = Job(make_config(epochs=2), (0,), faults=FaultSettings(checkpoint_seconds=1e-9))
    *reports, result = reports_of(engine, job)
    saved = [each for each in reports if isinstance(each, Checkpoint)][-1]
    whole, middle = saved.content, len(saved.content) // 2
    damaged = (b"", whole[:middle], whole[:middle] + b"\x7f" * 64 + whole[middle + 64 :])
    for change in ({"device": "cuda"}, {"seed": 1}, *({"content": each} for each in damaged)):
        *again, ending = reports_of(engine, replace(job, checkpoints=(replace(saved, **change),)))
        assert (outcome(ending), len(again)) == (outcome(result), len(reports))


@pytest.mark.parametrize(
    ("history", "alone", "spent"),
    [
        ("own own", False, False),
        ("own own own", False, True),
        ("suspect suspect", True, False),
        ("suspect suspect suspect", False, True),
        ("none none none none suspect", False, False),
        ("own own progress own own progress own", False, False),
    ],
)
def test_only_failures_in_a_row_count_and_a_suspect_is_last_tried_alone(history, alone, spent):
    attempts = Attempts()
    for event in history.split():
        if event == "progress":
            attempts.advance()
        else:
            attempts.hear(RunFailure(0, event, event))
            attempts.fail(None)
    assert (attempts.must_be_alone, attempts.are_spent) == (alone, spent)
