"""Real PostgreSQL and MLflow servers on loopback, each with a password."""

import base64
import http.client
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import psycopg

from ablation.store import tracking
from tests.helpers import program, wait_for

SECRET = "hunter2"
PASSWORD, QUOTED = f"{SECRET}@/ {SECRET}", f"{SECRET}%40%2F%20{SECRET}"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def postgres_programs():
    """Debian keeps them off the path."""
    found = max(Path("/usr/lib/postgresql").glob("*/bin"), default=None)
    return found or Path(program("initdb")).parent


class Postgres:
    def __init__(self, folder):
        self._folder, self.port, self._made = folder, free_port(), 0
        (folder / "password").write_text(PASSWORD)
        self._run(
            "initdb", "-U", "user", "--pwfile=password", "-A", "scram-sha-256", "-E", "UTF8", "--no-sync"
        )

    def control(self, action):
        options = f"-p {self.port} -h 127.0.0.1 -k {self._folder} -F"
        self._run("pg_ctl", action, "-l", "log", "-o", options, "-m", "immediate")

    def new_database(self):
        self._made += 1
        with psycopg.connect(self._address("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE record{self._made}")
        return self._address(f"record{self._made}")

    def _address(self, name):
        return f"postgresql://user:{QUOTED}@127.0.0.1:{self.port}/{name}"

    def _run(self, name, *arguments):
        user = "nobody" if os.geteuid() == 0 else None  # it refuses to run as root
        command = [postgres_programs() / name, "-D", "data", *arguments]
        subprocess.run(command, cwd=self._folder, user=user, check=True, stdout=subprocess.DEVNULL)


@contextmanager
def postgres_server():
    with tempfile.TemporaryDirectory() as folder:
        if os.geteuid() == 0:
            shutil.chown(folder, "nobody")
        server = Postgres(Path(folder))
        server.control("start")
        try:
            yield server
        finally:
            server.control("stop")


class Gate(ThreadingHTTPServer):
    """Stands before MLflow as a login proxy does, and can be down or slow."""

    def __init__(self, behind):
        super().__init__(("127.0.0.1", 0), _Forwarder)
        self.behind, self.is_down, self.delay = behind, False, 0
        self.address = f"http://user:{QUOTED}@127.0.0.1:{self.server_port}"

    def handle_error(self, request, client_address):
        """A client that has given up is no news."""


class _Forwarder(BaseHTTPRequestHandler):
    def forward(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.server.is_down:
            return self.connection.shutdown(socket.SHUT_RDWR)
        if self.headers["Authorization"] != f"Basic {base64.b64encode(f'user:{PASSWORD}'.encode()).decode()}":
            return self.send_error(401)
        time.sleep(self.server.delay)
        behind = http.client.HTTPConnection("127.0.0.1", self.server.behind)
        behind.request(self.command, self.path, body, self.headers)
        content = (answer := behind.getresponse()).read()
        self.send_response(answer.status)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = do_PUT = do_DELETE = do_PATCH = forward

    def log_message(self, *arguments):
        pass


def answers(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def mlflow_server(folder):
    port = free_port()
    command = [sys.executable, "-m", "mlflow", "server", f"--port={port}", "--workers=1"]
    environment = os.environ | tracking.OFFLINE | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    with (
        (folder / "log").open("w") as log,
        subprocess.Popen(
            command, cwd=folder, env=environment, stdout=log, stderr=log, start_new_session=True
        ) as server,
        Gate(port) as gate,
    ):
        threading.Thread(target=gate.serve_forever, daemon=True).start()
        try:
            wait_for(lambda: answers(port))
            yield gate
        finally:
            gate.shutdown()
            os.killpg(server.pid, signal.SIGKILL)
