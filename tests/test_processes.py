"""`ablation run` as a process: its network, its signals and its display."""

import os
import re
import signal
import subprocess
import sys
from ipaddress import ip_address

import psutil
import pytest

import ablation
from tests.helpers import ABLATION, alive, command, mlflow_runs, program, wait_for

SHORT = "model: {width: [0.5, 1]}\ntrain: {epochs: 2}\nseeds: 1"
ADDRESS = re.compile(r'inet_addr\("([^"]+)"\)|inet_pton\(AF_INET6, "([^"]+)"')
# Brings loopback up, as `ip link set lo up` would, and becomes the command.
IN_PRIVATE_NETWORK = """
import fcntl, os, socket, struct, sys
fcntl.ioctl(socket.socket(), 0x8914, struct.pack("16sH22x", b"lo", 0x41))
os.execv(sys.argv[1], sys.argv[1:])
"""


def is_loopback(text):
    address = ip_address(text)
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def test_an_embedded_sweep_opens_no_connection_beyond_loopback(study_file, tmp_path):
    # In a network of its own, so that a failure of this test reaches nobody. strace still sees the attempt.
    private = [program("unshare"), "--map-root-user", "--net", sys.executable, "-c", IN_PRIVATE_NETWORK]
    trace = [
        program("strace"),
        "-f",
        "--seccomp-bpf",
        "-e",
        "trace=connect,sendto,sendmsg,sendmmsg",
        "-o",
        "calls",
    ]
    if subprocess.run([*private, *trace, "true"], cwd=tmp_path).returncode:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs network namespaces and ptrace")
    # Nothing that could do the product's job for it: MLflow is silent under CI and pytest.
    environment = {"PATH": os.environ["PATH"], "HOME": str(tmp_path)}
    subprocess.run(
        [*private, *trace, *ABLATION, "run", study_file(SHORT)], cwd=tmp_path, env=environment, check=True
    )
    calls = (tmp_path / "calls").read_text()
    addresses = {four or six for four, six in ADDRESS.findall(calls)}
    assert addresses, "strace saw nothing"
    assert [address for address in addresses if not is_loopback(address)] == []
    assert "htons(53)" not in calls, "a name was looked up"
    assert list(ablation.trials("study", store=tmp_path / "mlruns")["state"]) == ["complete"] * 2


def finished(store):
    studies = ablation.studies(store=store)
    return len(studies) and studies["complete"][0]


def test_a_sweep_survives_ctrl_c_sigterm_and_a_kill(study_file, tmp_path):
    path = study_file(
        "model: {width: {low: 0.3, high: 2, step: 0.1}}\ntrain: {epochs: 20}\nseeds: 2\nsearch: {sampler: grid}"
    )
    store, kept = tmp_path / "mlruns", {}
    for ending in (signal.SIGINT, signal.SIGTERM, signal.SIGKILL):
        with (log := tmp_path / "errors").open("w") as file:
            driver = psutil.Popen([*ABLATION, "run", path], cwd=tmp_path, stderr=file, start_new_session=True)
        before = len(kept)
        try:
            wait_for(lambda before=before: finished(store) > before)
            helpers = driver.children(recursive=True)
            agents = [each for each in helpers if each.name().startswith(("ray::Dash", "ray::RuntimeEnv"))]
            # Ctrl-C goes to the whole group.
            (os.killpg if ending == signal.SIGINT else os.kill)(driver.pid, ending)
            status, errors = driver.wait(timeout=60), log.read_text()
        finally:
            if driver.poll() is None:
                driver.kill()
        if ending == signal.SIGKILL:
            # Ray's two agents, which are idle, would take a minute to leave.
            for agent in agents:
                agent.kill()
        else:
            assert status == 130
            assert errors.endswith(f"to resume:\n  ablation run {path}\n")
            assert "Traceback" not in errors
        wait_for(lambda helpers=helpers: not any(map(alive, helpers)))
        trials = ablation.trials("study", store=store)
        assert "running" not in set(trials["state"])
        kept |= {
            row.trial: row.seconds
            for row in trials.itertuples()
            if row.state == "complete" and row.trial not in kept
        }

    command("run", path, cwd=tmp_path)
    trials = ablation.trials("study", store=store)
    assert list(trials["model.width"]) == [tenths / 10 for tenths in range(3, 21)]
    assert {number: trials["seconds"][number] for number in kept} == kept
    runs = mlflow_runs(store, "study").values()
    assert [(run.info.status, run.data.metrics["val_accuracy"]) for run in runs] == [
        ("FINISHED", accuracy) for accuracy in trials["val_accuracy"]
    ]


def test_a_terminal_shows_progress_time_left_and_the_front(study_file, tmp_path):
    terminal = {"TTY_COMPATIBLE": "1", "TTY_INTERACTIVE": "1", "TERM": "xterm", "COLUMNS": "100"}
    done = command("run", study_file(SHORT), cwd=tmp_path, env=os.environ | terminal)
    for shown in ("0/2 trials", "2/2 trials", "0:00:00 left", "2 complete", "AN width 0.5"):
        assert shown in done.stderr
    assert "study: 2 complete. The front:" in done.stdout
