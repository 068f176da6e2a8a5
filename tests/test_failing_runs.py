"""Runs that raise, hang, die, poison their GPU or do not fit on it. The GPUs are declared."""

import os
import signal
from collections import Counter

import psutil
import pytest

from tests.drivers import assert_sound, driver
from tests.helpers import alive, wait_for

pytestmark = pytest.mark.slow

GPU = {"98": 10**10}


def grid(rates, seeds=1, epochs=12, more=""):
    return f"train: {{epochs: {epochs}, lr: {rates}}}\nseeds: {seeds}\nsearch: {{sampler: grid}}\n{more}"


def attempts(run, rate):
    return sum(line.rate == rate and line.epoch == 0 for line in run.journal)


@pytest.mark.parametrize(
    ("gpus", "fault", "error"),
    [
        ({}, "raise", "ArithmeticError: injected"),
        ({}, "hang", "no progress for 12 s"),
        ({}, "SIGSTOP", "no progress for 12 s"),
        ({}, "SIGKILL", "its process or node died"),
        (GPU, "raise", "ArithmeticError: injected"),
        (GPU, "hang", "no progress for 12 s"),
        (GPU, "SIGSTOP", "no progress for 12 s"),
        (GPU, "SIGKILL", "its process or node died"),
        (GPU, "poison", "illegal memory access"),
    ],
    ids=lambda value: ("gpu" if value else "cpu") if isinstance(value, dict) else value.split()[0],
)
def test_one_bad_run_fails_alone_after_three_attempts(study_file, gpus, fault, error):
    study = study_file(grid([0.001, 0.002, 0.003], epochs=40, more="faults: {hang_seconds: 12}"))
    with driver(study, gpus=gpus, by_rate={"0.002": fault}, pace=0.02) as run:
        assert error in run.ends()
    trials = assert_sound(study)
    assert list(trials["state"]) == ["complete", "failed", "complete"]
    assert attempts(run, 0.002) == 3
    if gpus and fault != "raise":
        assert attempts(run, 0.001) + attempts(run, 0.003) > 2, "no neighbour was harmed"
    processes = [psutil.Process(line.process) for line in run.journal if psutil.pid_exists(line.process)]
    wait_for(lambda: not any(map(alive, processes)), 10)


@pytest.mark.parametrize("gpus", [{}, GPU], ids=["cpu", "gpu"])
def test_a_long_run_outlasts_any_number_of_killed_workers_and_repeats_little(study_file, gpus):
    study = study_file(grid(0.001, epochs=80, more="faults: {checkpoint_seconds: 0.3}"))
    with driver(study, gpus=gpus, pace=0.1) as run:
        for epoch in (12, 24, 36, 48):
            line = run.until(lambda epoch=epoch: next((e for e in run.journal if e.epoch == epoch), None))
            os.kill(line.process, signal.SIGKILL)
        run.ends()
    assert list(assert_sound(study)["state"]) == ["complete"]
    assert len({line.process for line in run.journal}) == 5
    assert 80 < len(run.journal) <= 80 + 4 * 8
    assert list((study.parent / "mlruns/checkpoints").glob("*/*")) == []


def test_out_of_memory_means_fewer_runs_at_once_and_what_cannot_fit_alone_is_named(study_file):
    study = study_file(grid([0.001, 0.002, 0.003], seeds=3))
    with driver(
        study, gpus=GPU, by_rate={"0.001": 4 * 10**9, "0.002": 4 * 10**9, "0.003": 11 * 10**9}
    ) as run:
        run.ends()
    trials = assert_sound(study)
    assert list(trials["state"]) == ["complete", "complete", "failed"]
    size = f"a run of {trials['parameters'][2]:,} parameters at batch size 128"
    assert size in trials["error"][2] and "does not fit alone on a GPU of 10.0 GB" in trials["error"][2]


def test_a_run_too_large_for_one_gpu_moves_to_a_larger_one(study_file):
    study = study_file(grid([0.001, 0.002], seeds=2))
    needs = {"0.001": 11 * 10**9, "0.002": 11 * 10**9}
    with driver(study, gpus={"98": 10**10, "99": 8 * 10**10}, by_rate=needs) as run:
        run.ends()
    assert list(assert_sound(study)["state"]) == ["complete"] * 2
    assert Counter(line.gpu for line in run.journal if line.epoch == 0) == {"99": 4}


@pytest.mark.parametrize(("gpus", "fault", "error"), [({}, "raise", "injected"), (GPU, "poison", "illegal")])
def test_when_every_trial_fails_the_sweep_ends_early_with_that_error(study_file, gpus, fault, error):
    study = study_file(
        "model: {width: {low: 0.1, high: 3}}\ntrain: {lr: 0.002}\nseeds: 8\nsearch: {sampler: random, stopping: false}"
    )
    with driver(study, gpus=gpus, by_rate={"0.002": fault}) as run:
        last = run.ends(status=1).splitlines()[-1]
    assert last.startswith("error: 5 trials in a row failed") and error in last
    assert len({line.config for line in run.journal}) < 20
