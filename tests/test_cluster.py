"""Sweeps by --address on two nodes, and the runner's life on a declared GPU."""

import os
import secrets
import socket
import subprocess
import sys
from contextlib import contextmanager

import pytest
import ray
import torch

import ablation
from ablation.cluster import session
from ablation.cluster.gpu_runs import GpuRuns
from ablation.cluster.runner_pool import start_pool
from ablation.store.record import Record
from ablation.train.job import Job
from tests.helpers import command, make_config, outcome, small_dataset, wait_for

STUDY = "model: {width: [0.5, 0.75, 1, 1.25]}\ntrain: {epochs: 40}\nseeds: 2"


@contextmanager
def two_nodes(folder, cores, gpus):
    environment = os.environ | {
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        "CUDA_VISIBLE_DEVICES": "98,99",  # declared, and not there
    }
    file = folder / f"address-{gpus}"
    script = [sys.executable, "-m", "tests.two_nodes", file, str(cores), str(gpus)]
    with subprocess.Popen(script, env=environment, stdin=subprocess.PIPE):
        yield wait_for(lambda: file.exists() and file.read_text()), environment


def test_a_sweep_by_address_uses_both_nodes_with_cores_or_gpus(study_file, tmp_path):
    results = []
    for cores, gpus in ((1, 0), (0, 1)):
        store = tmp_path / f"store-{gpus}"
        with two_nodes(tmp_path, cores, gpus) as (address, environment):
            command("run", study_file(STUDY), "--address", address, "--store", store, env=environment)
        trials = Record(store).trials("study", range(4))
        assert [len(trial.runs) for trial in trials] == [2] * 4
        assert len({run.environment["node"] for trial in trials for run in trial.runs.values()}) == 2
        results.append({trial.config: [outcome(run) for run in trial.runs.values()] for trial in trials})
    assert results[0] == results[1]


def test_an_address_where_nothing_answers_is_said_at_once(study_file, tmp_path):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(ablation.AblationError, match=r"no Ray cluster answers at 127\.0\.0\.1"):
            ablation.run(study_file(), store=tmp_path, address=f"127.0.0.1:{unused.getsockname()[1]}")


@pytest.fixture(scope="module")
def trial_on_gpu():
    @ray.remote(num_cpus=0, num_gpus=0.25)
    class StandIn:
        def start(self, job, dataset, pool):
            self.runs = GpuRuns(job, *dataset, pool)
            return self.runs._runner

        def collect(self):
            return self.runs.collect()

    def start(pool, config):
        trial = StandIn.remote()
        return trial, ray.get(trial.start.remote(Job(config, (0,), rungs=(1, 2, 3)), dataset, pool))

    with session.embedded(gpus=1):
        dataset = [ray.put(small_dataset())]
        yield start


def is_dead(runner):
    try:
        ray.get(runner.idle_seconds.remote())
    except ray.exceptions.RayActorError:
        return True
    return False


def test_a_runner_outlives_its_trials_drops_a_dead_ones_runs_and_leaves_when_idle(trial_on_gpu):
    pool = start_pool(idle_seconds=2)
    (first, runner), (second, same) = (trial_on_gpu(pool, make_config(epochs=1000)) for _ in range(2))
    assert runner._actor_id == same._actor_id
    ray.kill(first)
    assert [ray.get(second.collect.remote())[0].number for _ in range(3)] == [1, 2, 3]
    ray.kill(second)
    wait_for(lambda: is_dead(runner))

    third, _ = trial_on_gpu(pool, make_config(epochs=1))
    reports = []
    while len(reports) < 2:
        reports += ray.get(third.collect.remote())
    assert reports[1].device == ("cuda" if torch.cuda.is_available() else "cpu")


def test_a_sweep_goes_on_when_its_runner_is_killed(trial_on_gpu, study_file, tmp_path):
    killed = []

    def kill_the_runner_once(progress):
        if progress.running and not killed:
            actors = ray._private.state.actors().values()
            killed.extend(
                each["Pid"]
                for each in actors
                if (each["ActorClassName"], each["State"]) == ("Runner", "ALIVE")
            )
            for process in killed:
                os.kill(process, 9)

    trials = ablation.run(
        study_file(STUDY), ["train.epochs=10"], store=tmp_path, on_progress=kill_the_runner_once
    )
    assert killed
    assert list(trials["state"]) == ["complete"] * 4
