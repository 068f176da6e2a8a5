"""Machines made of namespaces: each has its own network, processes, /tmp and home, and no route out."""

import os
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
import pytest

from tests.helpers import program, wait_for
from tests.servers import postgres_programs

HOME = "/tmp/home"


def _hold(stack, *unshare):
    """Starts a process that keeps new namespaces open, and returns it."""
    command = [program("unshare"), *unshare, "--fork", "--kill-child", "sh", "-c", "echo; read _"]
    holder = stack.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
    assert holder.stdout.readline()
    return psutil.Process(holder.pid).children()[0]


class Network(ExitStack):
    def __init__(self, names, logs):
        super().__init__()
        if os.geteuid():
            pytest.skip("needs root, for its namespaces")
        self.addresses, self.logs = {name: f"10.77.0.{n}" for n, name in enumerate(names, start=2)}, logs
        self._switch = _hold(self, "--net")
        self.on_switch("link add switch type bridge", "link set switch up")

    def on_switch(self, *commands):
        inside = ["nsenter", f"--target={self._switch.pid}", "--net", program("ip")]
        for command in commands:
            subprocess.run([*inside, *command.split()], check=True)


class Host:
    def __init__(self, network, name, variables):
        self._init = _hold(network, "--net", "--mount", "--pid", "--uts", "--ipc", "--mount-proc")
        self._log, self._name = network.logs / f"{name}.log", name
        path = f"{Path(sys.executable).parent}:{postgres_programs()}:{os.environ['PATH']}"
        self.variables = {"PATH": f"{HOME}/bin:{path}", "HOME": HOME} | variables
        network.on_switch(
            f"link add {name} type veth peer name eth0 netns {self._init.pid}",
            f"link set {name} master switch up",
        )
        table = "".join(f"{address} {each}\n" for each, address in network.addresses.items())
        script = f"""set -e
            mount -t tmpfs own /tmp; mount -t tmpfs own /dev/shm; mkdir -p {HOME}/bin; hostname {name}
            printf '127.0.0.1 localhost\n{table}' > /tmp/hosts; mount --bind /tmp/hosts /etc/hosts
            ip link set lo up; ip link set eth0 up; ip address add {network.addresses[name]}/24 dev eth0"""
        subprocess.run([*self._enter("/"), "sh", "-c", script], check=True)

    def _enter(self, folder=HOME):
        return [
            "nsenter",
            f"--target={self._init.pid}",
            "--net",
            "--mount",
            "--pid",
            "--uts",
            "--ipc",
            "env",
            "-C",
            folder,
        ]

    def path(self, name):
        """A file in its home, as seen from outside."""
        return Path(f"/proc/{self._init.pid}/root{HOME}", name)

    def run(self, *command, status=0, **variables):
        done = subprocess.run(
            [*self._enter(), *map(str, command)],
            env=self.variables | variables,
            capture_output=True,
            text=True,
        )
        assert status in (None, done.returncode), done.stdout + done.stderr
        return done

    def start(self, *command):
        with self._log.open("a") as log:
            return subprocess.Popen([*self._enter(), *command], env=self.variables, stdout=log, stderr=log)

    def await_health(self, check):
        wait_for(
            lambda: self.run("sh", "-c", 'sleep 0.5; "$@"', "-", *check, status=None).returncode == 0, 180
        )

    @property
    def received_bytes(self):
        lines = Path(f"/proc/{self._init.pid}/net/dev").read_text().splitlines()
        return next(int(line.split()[1]) for line in lines if "eth0:" in line)

    def kill(self):
        """Every process on it dies with its first."""
        with suppress(psutil.NoSuchProcess):
            self._init.kill()
