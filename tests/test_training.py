import math
from collections import Counter
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from torch.nn import functional

from ablation.data.dataset import Split
from ablation.nn.families import build_model
from ablation.train.augmentation import augment
from ablation.train.device_data import DeviceData
from ablation.train.job import Job
from ablation.train.lanes import Lane
from ablation.train.learner import Learner, SeededDropout
from ablation.train.run import train
from ablation.train.schedules import learning_rates
from tests.helpers import make_config, outcome, small_dataset

CPU = torch.device("cpu")
DATASET = small_dataset()


def run(config, seed=0, dataset=DATASET, lane=None):
    *_, result = train(Job(config, (seed,)), seed, DeviceData(dataset, CPU), lane or Lane())
    return result


def test_a_run_learns_and_reports_each_epoch():
    turns = train(Job(make_config(epochs=8, batch_size=32), (0,)), 0, DeviceData(DATASET, CPU), Lane())
    *epochs, result = (each for each in turns if not isinstance(each, bool))
    assert [(each.number, each.epoch) for each in epochs] == list(enumerate(result.curve, start=1))
    accuracies = [epoch.val_score for epoch in result.curve]
    assert (result.val_score, result.best_epoch) == (max(accuracies), np.argmax(accuracies) + 1)
    assert result.test_score > 0.9


@pytest.mark.parametrize(
    ("settings", "make_optimizer"),
    [
        ({}, partial(torch.optim.AdamW, lr=4e-3, weight_decay=0.1)),
        ({"optimizer": "adam", "label_smoothing": 0.2}, partial(torch.optim.Adam, lr=4e-3)),
        ({"optimizer": "adam", "weight_decay": 0.01}, partial(torch.optim.Adam, lr=4e-3, weight_decay=0.01)),
        ({"optimizer": "sgd"}, partial(torch.optim.SGD, lr=0.1, momentum=0.9, weight_decay=5e-4)),
        ({"optimizer": "sgd", "batch_norm": True, "lr": 0.01}, partial(torch.optim.SGD, lr=0.01, momentum=0.9, weight_decay=5e-4)),
        ({"optimizer": "sgd", "momentum": 0, "weight_decay": 0.1}, partial(torch.optim.SGD, lr=0.1, weight_decay=0.1)),
    ],
    ids=str,
)  # fmt: skip
def test_the_steps_are_those_of_a_textbook_loop(settings, make_optimizer):
    config = make_config(epochs=2, batch_size=50, dropout=0, clip=0.3, **settings)
    learner = Learner(config, 0, DeviceData(DATASET, CPU), Lane())
    take_step, model = learner.capture(), build_model(config.network, DATASET.shape)
    model.load_state_dict(learner.plain.state_dict())
    optimizer = make_optimizer(model.parameters())
    images = torch.tensor((DATASET.train.images - DATASET.mean) / DATASET.std).float().permute(0, 3, 1, 2)
    labels, peak = torch.tensor(DATASET.train.targets), optimizer.defaults["lr"]
    for epoch in range(2):
        learner.begin_epoch(epoch)
        assert learner._batches.unique().numel() == 360 and learner._batches.shape == (8, 50)
        for step, rows in enumerate(learner._batches):
            take_step()
            cosine = (1 + math.cos(math.pi * (epoch * 8 + step) / 16)) / 2
            optimizer.param_groups[0]["lr"] = peak * cosine * (1 if epoch else 0.5)
            optimizer.zero_grad()
            smoothing = settings.get("label_smoothing", 0)
            functional.cross_entropy(model(images[rows]), labels[rows], label_smoothing=smoothing).backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 0.3)
            optimizer.step()
    torch.testing.assert_close(learner.plain.state_dict(), model.state_dict(), atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("schedule", "at_steps_0_24_50_and_99"),
    [
        ("cosine", [0.5, 0.432, 0.5, 0]),
        ("linear", [1, 0.76, 0.5, 0.01]),
        ("one_cycle", [0.04, 1, 0.667, 0.013]),
        ("step", [1, 1, 0.1, 0.01]),
        ("constant", [1, 1, 1, 1]),
    ],
)
def test_each_schedule_has_its_shape(schedule, at_steps_0_24_50_and_99):
    settings = make_config(lr=1, epochs=4, schedule=schedule).train
    rates = torch.cat([learning_rates(settings, epoch, 25, CPU) for epoch in range(4)])
    assert rates[[0, 24, 50, 99]].tolist() == pytest.approx(at_steps_0_24_50_and_99, abs=1e-3)


@pytest.mark.parametrize(("flip", "crop"), [(True, 0), (False, 1), (True, 2)])
def test_augmenting_gives_every_shift_and_mirror_of_the_padded_image_equally_often(flip, crop):
    image = np.arange(1, 25, dtype=np.uint8).reshape(3, 4, 2)
    padded = np.pad(image, [(crop, crop), (crop, crop), (0, 0)])
    windows = [padded[y : y + 3, x : x + 4] for y in range(2 * crop + 1) for x in range(2 * crop + 1)]
    allowed = {each.tobytes() for each in windows + [window[:, ::-1] for window in windows if flip]}
    batch = torch.tensor(image).expand(400 * len(allowed), -1, -1, -1)
    found = Counter(
        each.tobytes() for each in augment(batch, flip, crop, torch.Generator().manual_seed(0)).numpy()
    )
    assert set(found) == allowed
    assert 330 < min(found.values()) <= max(found.values()) < 470


def test_each_augmentation_changes_training_and_never_evaluation():
    def first_epoch(**settings):
        return run(make_config(epochs=1, lr=1e-30, dropout=0, **settings)).curve[0]

    plain, flipped, cropped = first_epoch(), first_epoch(flip=True), first_epoch(crop=2)
    assert len({plain.train_loss, flipped.train_loss, cropped.train_loss}) == 3
    assert plain.val_loss == flipped.val_loss == cropped.val_loss


def test_dropout_keeps_the_mean_and_rests_in_evaluation():
    dropout, ones = SeededDropout(0.15, torch.Generator().manual_seed(0)), torch.ones(100_000)
    dropped = dropout(ones)
    assert [dropped.mean(), (dropped == 0).float().mean()] == pytest.approx([1, 0.15], abs=0.005)
    assert torch.equal(dropout.eval()(ones), ones)


def test_a_result_depends_on_its_seed_and_on_nothing_before_it():
    config = make_config(epochs=2)
    first = run(config)
    torch.manual_seed(123)
    state = torch.get_rng_state()
    assert outcome(run(config, seed=1)) != outcome(first) == outcome(run(config))
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize("batch_norm", [False, True])
def test_test_accuracy_belongs_to_the_best_validation_epoch(batch_norm):
    # With shuffled labels, validation accuracy wanders; as the test set it must give the same figure.
    noise = Split(DATASET.test.images, np.random.RandomState(0).permutation(DATASET.test.targets))
    results = [
        run(
            make_config(epochs=6, batch_size=32, batch_norm=batch_norm),
            seed,
            replace(DATASET, validation=noise, test=noise),
        )
        for seed in range(3)
    ]
    assert any(result.val_score > result.curve[-1].val_score for result in results)
    assert all(result.test_score == result.val_score for result in results)


def test_test_data_decides_nothing():
    config = make_config(epochs=2)
    broken = Split(np.full(DATASET.test.images.shape, np.nan, np.float32), DATASET.test.targets * 0)
    found = run(config, dataset=replace(DATASET, test=broken))
    assert outcome(found) == outcome(replace(run(config), test_score=0.0))


def test_a_run_that_stops_being_finite_has_diverged():
    result = run(make_config(bound="none", order=9, lr=10.0, clip=0, epochs=5))
    assert result.diverged
    assert (result.val_score, result.test_score, result.best_epoch) == (None, None, None)
    assert np.isfinite(result.curve).all()


def test_a_huge_finite_loss_is_not_divergence():
    result = run(make_config(sites=None, lr=1000.0, weight_decay=0, epochs=2))
    assert max(epoch.train_loss for epoch in result.curve) > 1e9
    assert not result.diverged


def test_a_batch_larger_than_the_data_is_all_of_it():
    assert outcome(run(make_config(epochs=2, batch_size=5000))) == outcome(
        run(make_config(epochs=2, batch_size=360))
    )


@pytest.mark.parametrize(
    "settings", [{}, {"batch_norm": True, "kind": "noisy", "flip": True, "optimizer": "sgd"}], ids=str
)
def test_warming_up_for_a_capture_leaves_no_trace(settings):
    class WarmedLane(Lane):
        def compile_kernels(self, rehearse):
            rehearse()
            return lambda: True

        def capture(self, step, warm_up, generator):
            warm_up()
            return step

    config = make_config(epochs=2, batch_size=32, **settings)
    assert outcome(run(config, lane=WarmedLane())) == outcome(run(config))
