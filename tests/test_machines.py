"""Machines with restricted file systems, little CPU time, or a GPU that cannot be used."""

import inspect
import os
import socket
import subprocess
import sys
import sysconfig
import threading
from pathlib import Path

import pytest
import ray
import torch
import torchvision

import ablation
from ablation.cluster import session
from ablation.data import named
from ablation.nn import fusion
from ablation.nn.families import build_model
from ablation.nn.latency import measure_latency
from ablation.spec.shape import DataShape
from ablation.store.record import Record
from ablation.train import devices
from tests.helpers import command, make_config, program

STUDY = "activation: {kind: relu}\ntrain: {epochs: 1}\nseeds: 1"
SHAPE = DataShape(3, 16, 16, 4)
NETWORK = (
    "from torch import nn\ndef build(): return nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU(), nn.Flatten())"
)
needs_no_gpu = pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")


def run_with_read_only(directories, arguments, **options):
    """Run the installed command in a mount namespace in which `directories` are read-only.

    The first line of its output is its process id.
    """
    if os.geteuid():
        pytest.skip("needs root")
    script = (
        "".join(f"mount --bind -o ro '{directory}' '{directory}' && " for directory in directories)
        + 'echo $$ && exec "$@"'
    )
    executable = Path(sys.executable).with_name("ablation")
    wrapper = [program("unshare"), "--mount", "sh", "-c", script, "sh", executable]
    return subprocess.run([*wrapper, *arguments], capture_output=True, text=True, **options)


def test_sweep_on_restricted_machine(study_file, tmp_path):
    """It has a long TMPDIR, a read-only home and installation, and modules that hide libraries."""
    temporary, home = tmp_path / ("scratch" * 12), tmp_path / "home"
    for directory in (temporary, home):
        directory.mkdir()
    for name in ("ablation", "torch", "ray", "numpy"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit('an unrelated module')")
    (tmp_path / "models").mkdir()
    (tmp_path / "models/network.py").write_text(NETWORK)
    study = study_file("model: {family: [lenet, models/network.py:build]}\ntrain: {epochs: 1}\nseeds: 1")
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("XDG_", "NUMBA_", "RAY_TMP"))
    }
    done = run_with_read_only(
        [home, Path(ablation.__file__).parent],
        ["run", study],
        cwd=tmp_path,
        env=environment | {"HOME": str(home), "TMPDIR": str(temporary)},
    )
    assert done.returncode == 0 and "2 complete" in done.stdout, done.stderr
    # Matplotlib says that it caches its fonts in a temporary directory.
    assert [line for line in done.stderr.splitlines() if line[0] != "[" and "matplotlib" not in line] == []
    assert not list(temporary.iterdir()) and not list(
        Path("/tmp").glob(f"ray*/session_*_{done.stdout.split()[0]}")
    )


@pytest.mark.slow
def test_sweep_survives_slow_agents(study_file, tmp_path):
    (site := tmp_path / "site").mkdir()
    (site / "sitecustomize.py").write_text(
        "import sys, time\nif any(word.endswith(('agent.py', 'agent/main.py')) for word in sys.orig_argv[:4]): time.sleep(40)"
    )
    done = command("run", study_file(STUDY), "--store", tmp_path, env=os.environ | {"PYTHONPATH": str(site)})
    assert "1 complete" in done.stdout and "retrying" in done.stderr


def test_workers_have_the_drivers_priority():
    with session.embedded(0):
        assert ray.get(ray.remote(lambda: os.nice(0)).remote()) == os.nice(0)


def test_read_only_store(study_file, tmp_path):
    store, study = Record(tmp_path / "store", create=True).folder, study_file(STUDY)
    for name in ("run", "plan"):
        done = run_with_read_only([store], [name, study, "--store", store])
        assert done.returncode == 2 and done.stderr.startswith(f"error: cannot use {store} as the store")
    assert run_with_read_only([store], ["list", "--store", store]).returncode == 0


@needs_no_gpu
def test_unusable_gpu_is_an_error(study_file, tmp_path, monkeypatch):
    (tmp_path / "nvidia0").touch()
    monkeypatch.setattr(devices, "_DEVICE_DIRECTORY", tmp_path)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    with pytest.raises(
        ablation.AblationError, match=r"cannot use the GPU: .*(driver|CUDA).*\n.*--device cpu"
    ):
        ablation.run(study_file(STUDY), store=tmp_path)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert devices.count_usable_gpus() == 0


@needs_no_gpu
def test_declared_gpu_never_trains_on_a_cpu(monkeypatch):
    monkeypatch.delenv(devices.EMULATE_GPUS_VARIABLE)
    with pytest.raises(ablation.AblationError, match="cannot use the GPU"):
        devices.open_gpu()


@pytest.mark.parametrize("missing", ["compiler", "header", "nvidia"])
def test_layers_stay_unfused_without_triton_support(missing, tmp_path, monkeypatch):
    model = build_model(make_config().network, SHAPE)
    assert fusion.fuse_for_gpu(model) is not model
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    if missing == "compiler":
        monkeypatch.setenv("CC", "absent-compiler")
    elif missing == "header":
        monkeypatch.setattr(sysconfig, "get_path", lambda name: str(tmp_path))
    else:
        monkeypatch.setattr(torch.version, "hip", "7.0")
    assert fusion.fuse_for_gpu(model) is model


def test_stalled_download_times_out(tmp_path, monkeypatch):
    monkeypatch.setenv("ABLATION_DATA", str(tmp_path))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(named, "_DOWNLOAD_TIMEOUT_SECONDS", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as server:
        monkeypatch.setattr(
            torchvision.datasets.CIFAR10, "url", f"http://127.0.0.1:{server.getsockname()[1]}/a.tar.gz"
        )
        with pytest.raises(ablation.AblationError, match="timed out"):
            named.load_named("cifar10")


def test_latency_excludes_waiting(monkeypatch):
    """Every pass waits 20 ms, as it would for a busy core or for another thread."""
    forward = torch.nn.Flatten.forward
    monkeypatch.setattr(
        torch.nn.Flatten, "forward", lambda self, x: (threading.Event().wait(0.02), forward(self, x))[1]
    )
    assert 0 < measure_latency(make_config(sites=None).network, SHAPE) < 20


@pytest.mark.parametrize(
    "name", [name for name in ablation.__all__ if inspect.isfunction(getattr(ablation, name))]
)
def test_public_signature(name):
    assert "return" in inspect.get_annotations(getattr(ablation, name))
    assert inspect.signature(getattr(ablation, name)).return_annotation is not inspect.Signature.empty
