"""Where in the cluster a run was trained, and what ended one."""

from dataclasses import replace

import ray
from ray.exceptions import NodeDiedError, OutOfMemoryError, RayActorError, RayTaskError, WorkerCrashedError

from ablation.train.job import Report, RunResult, describe


def stamped(report: Report) -> Report:
    """By Ray's id and not the host's name, which a published store should not give away."""
    if not isinstance(report, RunResult):
        return report
    origin = {"ray": ray.__version__, "node": ray.get_runtime_context().get_node_id()[:12]}
    return replace(report, environment=report.environment | origin)


def cause_of(error: BaseException | None) -> str:
    """Without Ray's wrapping, and without its pages of addresses and command lines."""
    while isinstance(error, RayTaskError):
        error = error.cause
    if isinstance(error, OutOfMemoryError):
        return "its node ran out of memory"
    has_died = isinstance(error, RayActorError) and not error.actor_init_failed
    if error is None or has_died or isinstance(error, NodeDiedError | WorkerCrashedError):
        return "its process or node died"
    return describe(error)
