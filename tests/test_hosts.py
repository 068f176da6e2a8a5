"""Clusters of separate hosts, running the commands and settings of docker/compose.yaml."""

import json
import re
import secrets
import shutil
from pathlib import Path

import pandas as pd
import pytest

import ablation
from tests.deployment import DOCKER, SERVICES, image_variables, service_variables
from tests.drivers import INJECTION, driver
from tests.helpers import wait_for, write_images
from tests.hosts import HOME, Host, Network

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1200)]

DOTENV = {"RAY_AUTH_TOKEN": secrets.token_hex(32), "POSTGRES_PASSWORD": secrets.token_hex(16)}
JOBS = "http://head:8265"
STUDY = """name: study
data: {source: ../data/images.npz, limit: 256, validation: 0.01}
model: {width: {low: 0.3, high: 1.4, step: 0.1}}
train: {epochs: 30, dropout: 0.2}
seeds: 2
search: {sampler: grid}
faults: {checkpoint_seconds: 1}
"""
# What the image of PostgreSQL does with its variables.
POSTGRES = """mkdir data; chown nobody data; echo "$POSTGRES_PASSWORD" > password
exec setpriv --reuid=nobody sh -ec '
initdb -D data -U $POSTGRES_USER --pwfile=password -E UTF8 --auth-host=scram-sha-256 --auth-local=trust
echo "host all all all scram-sha-256" >> data/pg_hba.conf
echo "CREATE DATABASE $POSTGRES_USER" | postgres --single -D data postgres
exec postgres -D data -h "*" -k /tmp'"""
RESULTS = """
import json, pathlib, mlflow
from ablation.store.record import Record
runs = mlflow.search_runs(experiment_names=["study"]).sort_values("tags.trial", key=lambda each: each.astype(int))
models = [mlflow.artifacts.list_artifacts(run_id=each, artifact_path="model") for each in runs["run_id"]]
nodes = [each["node"] for each in Record(pathlib.Path("none")).environments("study")]
print(json.dumps([list(runs["status"]), list(runs["metrics.val_accuracy"]), list(map(bool, models)), nodes]))
"""


def ray_host(network, name, variables):
    host = Host(network, name, variables)
    host.path("ray_bootstrap_config.yaml").write_text("{}")
    # Only the laptop has this package, so the others must be sent it.
    host.run("mount", "-t", "tmpfs", "none", Path(ablation.__file__).parent)
    return host


def serve(host, service, command=None):
    host.start(*(command or SERVICES[service]["command"]))
    host.await_health(SERVICES[service]["healthcheck"]["test"][1:])
    return host


def start_worker(network, name):
    options = {"journal": f"{HOME}/journal", "pace": 0.15}
    variables = service_variables("worker", DOTENV) | {
        "PYTHONPATH": str(INJECTION),
        "INJECTED": json.dumps(options),
    }
    host = ray_host(network, name, variables)
    host.path("claims").mkdir()
    host.path("journal").touch()
    shutil.copy(DOCKER / "worker.sh", host.path("bin"))
    host.path("bin/nvidia-smi").write_text("#!/bin/sh\necho GPU-declared")
    host.path("bin/nvidia-smi").chmod(0o755)
    return serve(host, "worker")


def epochs(worker):
    return [json.loads(line)[2] for line in worker.path("journal").read_text().split("\n")[:-1]]


def submit(laptop, *arguments):
    said = laptop.run("ablation", "run", "studies/study.yaml", "--submit", JOBS, *arguments).stdout
    return {name: line.split() for name, line in re.findall(r"(Follow|Stop): +(.*)", said)}


def test_a_submitted_sweep_outlasts_a_worker_uses_a_new_one_and_equals_one_machines(tmp_path):
    for folder in ("studies", "data"):
        (tmp_path / folder).mkdir()
    (study := tmp_path / "studies/study.yaml").write_text(STUDY)
    write_images(data := tmp_path / "data/images.npz", count=60_000)
    with driver(study) as alone:
        alone.ends()
    expected = ablation.trials("study", store=tmp_path / "studies/mlruns")
    # The training images beyond the limit stay on the head.
    data_bytes = data.stat().st_size / 3

    names = ["postgres", "mlflow", "head", "laptop", "worker1", "worker2", "worker3"]
    with Network(names, tmp_path) as network:
        serve(
            Host(network, "postgres", service_variables("postgres", DOTENV)),
            "postgres",
            ["sh", "-ec", POSTGRES],
        )
        serve(Host(network, "mlflow", service_variables("mlflow", DOTENV)), "mlflow")
        head = serve(ray_host(network, "head", service_variables("head", DOTENV)), "head")
        laptop = Host(network, "laptop", service_variables("head", DOTENV))
        for folder in ("studies", "data"):
            shutil.copytree(tmp_path / folder, laptop.path(folder), ignore=shutil.ignore_patterns("mlruns"))
        refused = laptop.run(
            "ablation", "run", "studies/study.yaml", "--submit", JOBS, status=1, RAY_AUTH_TOKEN="no"
        )
        assert "refuses this token" in refused.stderr

        job = submit(laptop, "--device", "cuda")
        logs = [word for word in job["Follow"] if word != "-f"]
        wait_for(lambda: "the trials wait until one joins" in laptop.run(*logs).stdout)
        laptop.run(*job["Stop"])
        assert "Interrupted. Finished runs are kept" in laptop.run(*logs).stdout

        first, second = (start_worker(network, name) for name in ("worker1", "worker2"))
        assert "every GPU has a worker already" in first.run("worker.sh", status=1).stderr
        job = submit(laptop)
        network.on_switch("link set laptop down")
        wait_for(lambda: epochs(first) and max(epochs(second), default=0) >= 5, 400)
        second.kill()
        third = start_worker(network, "worker3")
        network.on_switch("link set laptop up")
        said = laptop.run(*job["Follow"]).stdout
        print(said)
        assert "study: 12 complete" in said

        laptop.run("ablation", "trials", "study", "-o", "trials.parquet")
        found = pd.read_parquet(laptop.path("trials.parquet"))
        pd.testing.assert_frame_equal(
            *(each.drop(columns="seconds") for each in (found, expected)), check_exact=True
        )
        statuses, accuracies, has_model, nodes = json.loads(laptop.run("python", "-c", RESULTS).stdout)
        assert (statuses, accuracies) == (["FINISHED"] * 12, list(expected["val_accuracy"]))
        front = set(ablation.pareto("study", store=tmp_path / "studies/mlruns")["trial"])
        assert {number for number, has in enumerate(has_model) if has} == front
        assert len(set(nodes)) >= 2
        assert epochs(third).count(29) > epochs(third).count(0), "the new worker took up no checkpoint"
        for worker in (first, third):
            print(worker.received_bytes / data_bytes)
            assert data_bytes < worker.received_bytes < 2 * data_bytes
        assert list(head.path("mlruns/weights").glob("*/*"))
        for secret in DOTENV.values():
            assert secret not in said
            assert head.run("grep", "-rlF", secret, "/tmp", status=None).stdout == ""


def test_an_autoscaler_brings_nodes_for_waiting_trials_and_without_a_wish_to_wait_none_is_an_error(tmp_path):
    first_node = "fffffffffffffffffffffffffffffffffffffffffffffffffff00000"
    scaling = {
        "cluster_name": "test",
        "max_workers": 2,
        "provider": {"type": "fake_multinode", "use_node_id_as_ip": True, "disable_node_updaters": True, "disable_launch_config_check": True},
        "available_node_types": {
            "ray.head.default": {"resources": {"CPU": 0}, "node_config": {}, "max_workers": 0},
            "gpu": {"resources": {"CPU": 1, "GPU": 1}, "node_config": {}, "min_workers": 0, "max_workers": 2},
        },
        "head_node_type": "ray.head.default",
        "auth": {},
        "upscaling_speed": 1.0,
        "idle_timeout_minutes": 5,
        "docker": {},
        "file_mounts": {},
        "cluster_synced_files": [],
        "file_mounts_sync_continuously": False,
        "rsync_exclude": [],
        "rsync_filter": [],
        **{name: [] for name in ("initialization_commands", "setup_commands", "head_setup_commands", "worker_setup_commands", "head_start_ray_commands", "worker_start_ray_commands")},
    }  # fmt: skip
    # Ray's own provider for tests, whose nodes are processes on the head.
    variables = (
        image_variables() | DOTENV | {"RAY_FAKE_CLUSTER": "1", "RAY_OVERRIDE_NODE_ID_FOR_TESTING": first_node}
    )
    variables |= {"PYTHONPATH": str(INJECTION), "INJECTED": json.dumps({"pace": 0.02})}
    with Network(["head"], tmp_path) as network:
        head = Host(network, "head", variables)
        head.path("ray_bootstrap_config.yaml").write_text("{}")
        head.path("scaling.json").write_text(json.dumps(scaling))
        write_images(head.path("images.npz"))
        head.path("study.yaml").write_text(
            "name: study\ndata: {source: images.npz}\ntrain: {epochs: 8, lr: [0.001, 0.002, 0.003, 0.004]}\nseeds: 32\nsearch: {sampler: grid}"
        )
        serve(head, "head", [*SERVICES["head"]["command"], f"--autoscaling-config={HOME}/scaling.json"])
        run = ["ablation", "run", "study.yaml", "--address", "auto"]
        assert "to wait for one to join, pass --device" in head.run(*run, status=1).stderr
        done = head.run(*run, "--device", "cuda")
    assert done.stderr.startswith("note: no node of the cluster has a GPU")
    assert "the cluster now has 2 GPUs" in done.stderr and "study: 4 complete" in done.stdout
