import numpy as np
import pytest
import torch

from ablation.data.arrays import from_arrays
from ablation.data.dataset import split_source
from ablation.data.denoising import for_denoising
from ablation.errors import BadInput
from ablation.train.device_data import DeviceData
from ablation.train.job import Job
from ablation.train.lanes import Lane
from ablation.train.learner import Learner
from ablation.train.run import train
from tests.helpers import image_arrays, make_config, noisy_dataset

CPU = torch.device("cpu")
CONFIG = make_config(family="unet", width=0.1, epochs=4, batch_size=18, lr=0.01)


def prepared(arrays, variance=0.05, limit=None):
    return for_denoising(split_source(from_arrays(arrays, labelled=False), 0.1, limit), variance)


def test_held_out_noise_has_the_stated_variance_and_never_changes():
    dataset, again = noisy_dataset(0.2), noisy_dataset(0.2)
    noise = (dataset.test.images - dataset.test.targets) / 255
    assert [noise.mean(), noise.var()] == pytest.approx([0, 0.2], abs=0.003)
    assert np.array_equal(dataset.test.images, again.test.images)
    assert not np.allclose(
        noise[:40], (dataset.validation.images - dataset.validation.targets) / 255, atol=0.01
    )
    assert np.array_equal(
        prepared(image_arrays(), limit=50).test.images, prepared(image_arrays()).test.images
    )


def test_training_noise_is_fresh_at_each_step_and_shared_by_the_configs_of_a_seed():
    dataset = prepared(
        dict.fromkeys(["x_train", "x_val", "x_test"], np.full((100, 8, 8), 100, np.uint8)), 0.1
    )

    def inputs(config):
        learner, seen = Learner(config, 0, DeviceData(dataset, CPU), Lane()), []
        learner.model.register_forward_pre_hook(lambda _, given: seen.append(given[0]))
        step = learner.capture()
        for epoch in range(2):
            learner.begin_epoch(epoch)
            step()
        return torch.stack(seen) / 255

    first, second = both = inputs(CONFIG)
    assert [first.var(), (first - second).var()] == pytest.approx([0.1, 0.2], rel=0.1)
    assert torch.equal(both, inputs(make_config(family="unet", width=0.2, kind="noisy", batch_size=18)))


def test_the_best_epoch_has_the_least_error():
    *_, result = train(Job(CONFIG, (0,)), 0, DeviceData(noisy_dataset(count=60), CPU), Lane())
    errors = [epoch.val_score for epoch in result.curve]
    assert (result.val_score, result.best_epoch) == (min(errors), np.argmin(errors) + 1)
    assert min(errors) < errors[0]


def test_bytes_and_fractions_give_the_same_error():
    arrays = image_arrays(count=60)
    fractions = {name: each / 255 for name, each in arrays.items() if name[0] == "x"}
    errors = [
        list(train(Job(CONFIG, (0,)), 0, DeviceData(prepared(each), CPU), Lane()))[-1].test_score
        for each in (arrays, fractions)
    ]
    assert errors[0] == pytest.approx(errors[1], rel=1e-3)


def test_labels_play_no_part_but_the_variance_does():
    arrays = image_arrays()
    bare = {name: each for name, each in arrays.items() if name[0] == "x"}
    assert prepared(arrays).digest == prepared(bare).digest != prepared(bare, 0.1).digest
    with pytest.raises(BadInput, match="denoising adds its own noise"):
        prepared({"x_train": bare["x_train"], "y_train": bare["x_train"]})
