"""`run --submit` against a real Jobs server, with every node a process on loopback."""

import json
import os
import re
import secrets
import subprocess
import sys
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

import pandas as pd
import psutil
import pytest

import ablation
from tests.deployment import image_variables
from tests.drivers import driver, injected
from tests.helpers import command, image_arrays, mlflow_runs, wait_for, write_folder
from tests.servers import SECRET, answers, free_port

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

HEAD = "127.0.0.2"  # Ray would replace 127.0.0.1 with the machine's outer address
NET = """from torch import nn

def build(num_classes, hidden):
    return nn.Sequential(nn.Flatten(), nn.LazyLinear(hidden), nn.ReLU(), nn.Dropout(), nn.Linear(hidden, num_classes))
"""
STUDY = """data: {source: photos, size: 8}
model: {family: net.py:build, args: {hidden: [4, 5, 6, 7, 8, 9]}}
train: {epochs: 30}
seeds: 2
search: {sampler: grid}
faults: {checkpoint_seconds: 1}
"""


class Node:
    def __init__(self, stack, home, variables, *options):
        home.mkdir()
        (home / "ray_bootstrap_config.yaml").write_text("{}")  # or Ray asks cloud metadata addresses
        self.home, self._journal = home, home / "journal"
        self._journal.touch()
        variables = (
            variables
            | {"HOME": str(home)}
            | injected(journal=str(self._journal), pace=0.15, gpus={"98": 10**10})
        )
        start = [
            "ray",
            "start",
            "--block",
            '--resources={"TPU": 0}',
            f"--dashboard-agent-listen-port={free_port()}",
            *options,
        ]
        log = stack.enter_context((home / "log").open("w"))
        self._process = psutil.Popen(start, cwd=home, env=variables, stdout=log, stderr=log)
        stack.callback(self.kill)
        wait_for(lambda: "Ray runtime started" in (home / "log").read_text())

    @property
    def epochs(self):
        return [json.loads(line)[2] for line in self._journal.read_text().split("\n")[:-1]]

    def kill(self):
        if self._process.poll() is None:
            for each in (*self._process.children(recursive=True), self._process):
                with suppress(psutil.NoSuchProcess):
                    each.kill()
            self._process.wait()


@pytest.mark.parametrize("gpus", [0, 1], ids=["cpu", "gpu"])
def test_a_job_brings_its_model_and_images_outlasts_its_workers_and_equals_one_machines(
    tmp_path, request, gpus
):
    name = f"submitted-{gpus}"
    write_folder(tmp_path / "photos", image_arrays(count=120))
    (tmp_path / "net.py").write_text(NET)
    (study := tmp_path / "study.yaml").write_text(f"name: {name}\n{STUDY}")
    with driver(study) as alone:
        alone.ends()
    expected = ablation.trials(name, store=tmp_path / "mlruns")

    for server in ("database", "mlflow_gate"):
        request.getfixturevalue(server)
    token, port, jobs_port = secrets.token_hex(32), free_port(), free_port()
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    variables = os.environ | image_variables() | {"PATH": path, "RAY_AUTH_TOKEN": token}
    variables.pop("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", None)  # at 0, no node may join
    submit = ["run", study, "--submit", f"http://127.0.0.1:{jobs_port}"]
    with ExitStack() as stack:
        logs = stack.enter_context(tempfile.TemporaryDirectory())  # a socket's path must be short

        def node(address, *options):
            return Node(stack, tmp_path / address, variables, f"--node-ip-address={address}", *options)

        def worker(number):
            return node(f"127.0.1.{number}", f"--address={HEAD}:{port}", "--num-cpus=2", f"--num-gpus={gpus}")

        head_options = [
            f"--port={port}",
            f"--dashboard-port={jobs_port}",
            "--dashboard-host=127.0.0.1",
            f"--temp-dir={logs}",
        ]
        head = node(HEAD, "--head", "--num-cpus=0", "--num-gpus=0", *head_options)
        first, second = worker(1), worker(2)
        wait_for(lambda: answers(jobs_port))
        refused = command(*submit, status=1, env=variables | {"RAY_AUTH_TOKEN": "no"})
        assert "refuses this token" in refused.stderr
        follow = re.search(r"Follow: +(.*)", command(*submit, env=variables).stdout)[1].split()
        wait_for(lambda: first.epochs and max(second.epochs, default=0) >= 15, 300)
        first.kill()
        second.kill()
        third = worker(3)
        said = subprocess.check_output(follow, env=variables, text=True)
        leaks = subprocess.run(
            ["grep", "-rlF", "-e", token, "-e", SECRET, logs], capture_output=True, text=True
        )

    assert f"{name}: 6 complete" in said
    assert (leaks.returncode, leaks.stdout) == (1, "") and token not in said and SECRET not in said
    store = head.home / "mlruns"
    found = ablation.trials(name, store=store)
    pd.testing.assert_frame_equal(
        *(each.drop(columns="seconds") for each in (found, expected)), check_exact=True
    )
    accuracies = [run.data.metrics["val_accuracy"] for run in mlflow_runs(store, name).values()]
    assert accuracies == list(expected["val_accuracy"])
    assert third.epochs.count(29) > third.epochs.count(0), "no run went on from a checkpoint"
    assert list(store.glob("weights/*/*"))
