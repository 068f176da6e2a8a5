"""One config with one seed, from first epoch to result."""

import math
import time
from collections import deque
from collections.abc import Callable, Generator
from dataclasses import replace

import torch

from ablation.data.dataset import Dataset
from ablation.nn.saving import ModelCard, serialise
from ablation.spec import own_code
from ablation.spec.config import Config
from ablation.spec.dependencies import check_dependencies
from ablation.spec.metrics import ACCURACY, MSE, Metric
from ablation.train.course import Course
from ablation.train.device_data import DeviceData, DeviceSplit
from ablation.train.environment import software
from ablation.train.job import Checkpoint, Epoch, EpochReport, Job, RunResult
from ablation.train.lanes import Lane, Step
from ablation.train.learner import Learner

# Enough to keep a stream busy while other runs are served, and too few to fill CUDA's launch queue.
_TURNS_QUEUED = 3

Turns = Generator[EpochReport | Checkpoint | RunResult | bool]


def train(job: Job, seed: int, data: DeviceData, lane: Lane) -> Turns:
    """Trains in short turns that never wait for the device, so one thread can serve many runs.

    A turn yields a report, True if it queued work, or False if the device is still busy.
    Each turn must be taken inside `lane.entered()`.
    """
    config, saved = job.config, time.perf_counter()
    own_code.receive(job.code)
    own_code.prepare_dependencies(job.provenance)
    learner = Learner(config, seed, data, lane)
    check_dependencies(job.provenance)  # after the model's file has run, since it may extend sys.path
    yield from _until(lane.compile_kernels(learner.rehearse))
    step, metric = learner.capture(is_last_try=job.wants_whole_gpu), MSE if data.dataset.noise else ACCURACY
    course = Course(learner, metric, lane.device_name(), started=saved)
    for checkpoint in job.checkpoints:
        if (checkpoint.seed, checkpoint.device) == (seed, data.device.type):
            course.resume(checkpoint.content)
    for number, epoch in enumerate(course.curve, start=1):
        yield EpochReport(seed, number, epoch, course.seconds)

    def result(test_score: float | None) -> RunResult:
        finite = test_score is not None
        return RunResult(
            seed=seed,
            val_score=course.curve[course.best_epoch - 1].val_score if finite else None,
            test_score=test_score,
            best_epoch=course.best_epoch if finite else None,
            seconds=course.seconds,
            ended=time.time(),
            device=data.device.type,
            environment=software() | {"device": " + ".join(course.devices), "data": data.dataset.digest},
            curve=tuple(course.curve),
            provenance=job.provenance,
        )

    while len(course.curve) < config.train.epochs:
        if not course.steps:
            learner.begin_epoch(len(course.curve))
        for queued in _steps(step, learner.steps - course.steps, lane):
            course.steps += queued
            yield bool(queued)
            if queued and time.perf_counter() - saved >= job.faults.checkpoint_seconds:
                yield from _until(lane.mark())
                yield Checkpoint(seed, data.device.type, course.save())
                saved = time.perf_counter()
        epoch, finite = yield from _measure(learner, data.validation, lane)
        if not finite:
            yield result(None)
            return
        course.end_epoch(epoch)
        yield EpochReport(seed, len(course.curve), epoch, course.seconds)

    torch._foreach_copy_(learner.state, course.best_state)
    on_test, _ = yield from _measure(learner, data.test, lane)
    # An error may overflow on test images alone; an accuracy is always finite.
    ended = result(on_test.val_score if math.isfinite(on_test.val_score) else None)
    if job.sends_weights and not ended.diverged:
        ended = replace(ended, weights=serialise(learner.plain, _card(config, data.dataset, metric, ended)))
    yield ended


def _card(config: Config, dataset: Dataset, metric: Metric, result: RunResult) -> ModelCard:
    assert result.val_score is not None and result.test_score is not None
    return ModelCard(
        settings={key: value for key, value in config.settings.items() if value is not None},
        shape=dataset.shape,
        mean=(dataset.mean * dataset.unit).tolist(),
        std=(dataset.std * dataset.unit).tolist(),
        classes=list(dataset.classes),
        pixel_range=dataset.pixel_range,
        seed=result.seed,
        scores={metric.val: result.val_score, metric.test: result.test_score},
    )


def _steps(step: Step, steps: int, lane: Lane) -> Generator[int]:
    """Yields how many each turn has queued."""
    queued: deque[Callable[[], bool]] = deque()
    for first in range(0, steps, lane.steps_per_turn):
        if len(queued) == _TURNS_QUEUED:
            yield from _until(queued.popleft())
        for _ in range(count := min(lane.steps_per_turn, steps - first)):
            step()
        queued.append(lane.mark())
        yield count


def _measure(learner: Learner, split: DeviceSplit, lane: Lane) -> Generator[bool, None, tuple[Epoch, bool]]:
    measured = yield from learner.measure(split)
    yield from _until(lane.mark())
    train_loss, *totals, _ = values = measured.tolist()
    return Epoch(train_loss, *(each / len(split.targets) for each in totals)), all(map(math.isfinite, values))


def _until(done: Callable[[], bool]) -> Generator[bool]:
    while not done():
        yield False
