"""Starts a private Ray on this machine, or joins a cluster."""

import gc
import json
import logging
import os
import signal
import socket
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

import joblib
import ray
from ray import _raylet
from ray._private.node import Node
from ray.job_config import JobConfig

import ablation
from ablation.cluster import local_node
from ablation.errors import AblationError, BadInput, Note

_QUIET = {
    "RAY_DISABLE_FAILURE_SIGNAL_HANDLER": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
}
_JOB_SETTINGS = "RAY_JOB_CONFIG_JSON_ENV_VAR"
_START_ATTEMPTS = 3
_UNUSED_PORT_NAMES = ("metrics_agent_port", "metrics_export_port", "dashboard_agent_listen_port")


class _StartError(AblationError):
    """`ray.init` failed."""


@contextmanager
def embedded(gpus: int) -> Iterator[bool]:
    """A Ray that talks on loopback only. A Ray that the caller has started is used as it is.

    Yields whether nodes may join, as `joined` does.
    """
    with ExitStack() as stack:
        if not (is_callers := ray.is_initialized()):
            stack.enter_context(patch.dict(os.environ, RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0"))
            stack.enter_context(patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False))
            # Even without a dashboard, the API server asks cloud metadata addresses where it runs.
            stack.enter_context(patch("ray._private.node.Node.start_api_server"))
            # Nothing scales and no log is relayed, and each of these takes a second of a core to start.
            stack.enter_context(patch("ray._private.node.Node.start_monitor"))
            stack.enter_context(patch("ray._private.node.Node.start_log_monitor"))
            # With ray[default] installed, the node's agent would gather metrics that nobody reads.
            stack.enter_context(patch("ray._private.utils.get_dashboard_dependency_error"))
            ray_directory, worker_directory = stack.enter_context(local_node.create_directories())
            variables = local_node.BUSY_MACHINE_VARIABLES | os.environ | local_node.get_token_variables()
            stack.enter_context(patch.dict(os.environ, variables))
            stack.enter_context(_start_local_node(gpus, ray_directory, worker_directory))
        yield is_callers


@contextmanager
def _start_local_node(gpu_count: int, ray_directory: str, worker_directory: str) -> Iterator[None]:
    options: dict[str, Any] = {
        # joblib respects affinity and cgroups. Declaring no TPUs skips a look-up over the network.
        "num_cpus": joblib.cpu_count(),
        "num_gpus": gpu_count,
        "resources": {"TPU": 0},
        "include_dashboard": False,
        "_temp_dir": ray_directory,
        "object_spilling_directory": worker_directory,
    }
    for attempt in range(1, _START_ATTEMPTS + 1):
        with ExitStack() as stack:
            try:
                with _patch_node_start(worker_directory, presets_agent_port=attempt > 1):
                    stack.enter_context(_session("local", sys.path, **options))
            except _StartError as error:
                if attempt == _START_ATTEMPTS:
                    raise
                Note.give(f"Ray did not start, as on a very busy machine; retrying ({error.__cause__})")
                continue
            yield
            return


@contextmanager
def _patch_node_start(worker_directory: str, presets_agent_port: bool) -> Iterator[None]:
    """The raylet exits if an agent has not published its ports in 15 s, which no setting extends.

    Another process could take a preset port before the agent binds it, so the first attempt presets none.
    """
    start_process, start_raylet = ray._private.services.start_ray_process, Node.start_raylet

    def start_in_worker_directory(*arguments: Any, **keywords: Any) -> Any:
        """Workers are killed, so only the driver can delete their temporary files."""
        keywords["env_updates"] = (keywords.get("env_updates") or {}) | {"TMPDIR": worker_directory}
        return start_process(*arguments, **keywords)

    def start_with_published_ports(node: Any, *arguments: Any, **keywords: Any) -> None:
        for name in _UNUSED_PORT_NAMES:  # -1 is what the agent itself publishes without a dashboard
            _raylet.persist_port(node.get_session_dir_path(), node.node_id, name, -1)  # type: ignore[attr-defined]
        if presets_agent_port:
            node._ray_params.runtime_env_agent_port = local_node.find_free_port()
        start_raylet(node, *arguments, **keywords)

    with (
        patch("ray._private.services.start_ray_process", start_in_worker_directory),
        patch.object(Node, "start_raylet", start_with_published_ports),
    ):
        yield


@contextmanager
def joined(address: str) -> Iterator[bool]:
    """An existing cluster, whose nodes are sent this package."""
    if ray.is_initialized():
        raise BadInput("this process already uses Ray; leave out address, and the sweep runs on that")
    settings = json.loads(os.environ.get(_JOB_SETTINGS, "{}"))
    inherited = settings.get("runtime_env") or {}
    # A job's folder holds the data, which would otherwise reach every node a second time.
    inherited.pop("working_dir", None)
    modules = [*inherited.pop("py_modules", []), str(Path(ablation.__file__).parent)]
    # Other nodes have their own installation, so only a working directory that the driver searches is added.
    search_path = [path for path in sys.path if Path(path).absolute() == Path.cwd()]
    with (
        patch.dict(os.environ, {_JOB_SETTINGS: json.dumps(settings)} if settings else {}),
        _session(address, search_path, runtime_env={"py_modules": modules, "excludes": ["__pycache__"]}),
    ):
        yield True


def is_started() -> bool:
    return bool(ray.is_initialized())


def check_address(address: str) -> None:
    """Ray itself would retry a wrong address for many minutes."""
    if address == "auto":
        return
    host, _, port = address.rpartition(":")
    if not (host and port.isdecimal() and int(port) < 2**16) or "://" in address:
        raise BadInput(
            f"--address takes HOST:PORT of the head node, or auto, on a node of the cluster; got {address}. "
            "From elsewhere, use --submit"
        )
    try:
        socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
    except OSError as error:
        raise AblationError(f"no Ray cluster answers at {address}: {error.strerror or error}") from None


@contextmanager
def _session(address: str, search_path: list[str], **options: Any) -> Iterator[None]:
    """Workers look for modules in `search_path` first."""
    # Workers insert each entry at the front.
    job_config = JobConfig(_py_driver_sys_path=[str(Path(path).absolute()) for path in reversed(search_path)])
    # Ray would put the working directory before these, where any ablation.py or torch.py hides the package.
    job_config._runtime_env_has_working_dir = lambda: True  # type: ignore[method-assign]
    with patch.dict(os.environ, _QUIET):
        try:
            with (
                # Ray would print its remarks among the results; what matters comes back with each trial.
                patch("ray._private.worker.listen_error_messages"),
                patch("ray._private.utils.set_sigterm_handler"),
                _own_signals(put_off=address == "local"),
            ):
                try:
                    ray.init(
                        address,
                        job_config=job_config,
                        logging_level=logging.ERROR,
                        log_to_driver=False,
                        **options,
                    )
                except Exception as error:  # a node that starts too slowly raises a bare Exception
                    raise _StartError(f"cannot use Ray at {address}: {error}") from error
            yield
        finally:
            _shut_down()


@contextmanager
def _own_signals(put_off: bool) -> Iterator[None]:
    """Keeps the program's handlers. A Ray that is half started would leave processes behind."""
    is_main = threading.current_thread() is threading.main_thread()
    numbers, received = (signal.SIGINT, signal.SIGTERM) if is_main else (), []
    handlers = {number: handler for number in numbers if (handler := signal.getsignal(number)) is not None}
    for number in handlers if put_off else ():
        signal.signal(number, lambda number, _: received.append(number))
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        for each in received[:1]:
            signal.raise_signal(each)


def _shut_down() -> None:
    # Ray ends the whole process if another thread collects one of its objects meanwhile.
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        ray.shutdown()
    finally:
        if was_collecting:
            gc.enable()
