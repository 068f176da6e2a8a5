"""The baselines must do the product's work, or beating them would mean nothing. Nothing here is timed."""

import re

import pytest
import torch

from ablation.train.engine import train_alone
from ablation.train.job import Job
from ablation.train.schedules import learning_rates
from benchmarks import plain, steady, sweeps
from benchmarks.workbench import Workbench
from tests.helpers import make_config, noisy_dataset, small_dataset

DATASET = small_dataset()


def test_both_baselines_feed_the_same_standardised_images():
    loaded, held = (plain.batches(DATASET, 50, "cpu", on_device) for on_device in (False, True))
    assert [[len(labels) for _, labels in each[0]] for each in (loaded, held)] == [[50] * 7 + [10], [50] * 8]
    for one, other in zip(loaded[2], held[2], strict=True):
        torch.testing.assert_close(tuple(one), other)


def test_the_plain_loop_follows_the_products_schedule_and_learns():
    run, rates = plain.PlainRun(make_config(epochs=8, batch_size=32), 0, DATASET, "cpu"), []
    run.optimizer.register_step_pre_hook(lambda optimizer, *_: rates.append(optimizer.param_groups[0]["lr"]))
    *_, last = run.epochs(*plain.batches(DATASET, 32, "cpu", on_device=True))
    ours = torch.cat([learning_rates(run.settings, epoch, 12, torch.device("cpu")) for epoch in range(8)])
    assert rates == pytest.approx(ours.tolist(), abs=1e-8)
    assert last["test_accuracy"] > 0.9


def test_the_gpu_sweeps_benchmark_runs_from_end_to_end(tmp_path, monkeypatch):
    # On whatever device there is, with one share of it.
    monkeypatch.setattr("os.cpu_count", lambda: 1)
    bench = Workbench(tmp_path, None, repeats=1)
    bench.source = bench.images(400, side=16)
    figures = list(sweeps.on_gpu(bench, trials=1, seeds=1, epochs=2))
    assert [figure.target for figure in figures] == ["30x stock", "12x tuned stock"]
    assert all(re.fullmatch(r"[\d.]+x: \d+ s against \d+ s", figure.measured) for figure in figures)


def test_the_plain_loop_denoises_as_well_as_the_product():
    config, dataset = (
        make_config(family="unet", width=0.125, epochs=4, batch_size=8, lr=0.01),
        noisy_dataset(count=100, channels=1),
    )
    *_, last = plain.PlainRun(config, 0, dataset, "cpu").epochs(
        *plain.batches(dataset, 8, "cpu", on_device=True)
    )
    ours = train_alone(Job(config, (0,)), dataset, torch.device("cpu")).test_score
    assert -last["test_accuracy"] == pytest.approx(ours, rel=0.3)
    assert ours < dataset.noise.variance / 2


def test_the_families_gpu_benchmark_runs_from_end_to_end(tmp_path, monkeypatch):
    tiny = steady._Family({"task": "denoise", "channels": 1, "side": 8, "model": {"width": 0.1}}, 0, 2, "2x")
    monkeypatch.setattr(steady, "_FAMILIES", {"tiny": tiny})
    device = "cuda" if torch.cuda.is_available() else "cpu"
    [figure] = steady.families_on_gpu(Workbench(tmp_path, None, repeats=1), device, images=150)
    assert re.fullmatch(r"[\d,]+ images/s, [\d.]+x tuned stock", figure.measured)
