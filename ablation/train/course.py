"""How far a run has come, and the checkpoint from which it goes on to the very same result."""

import hashlib
import json
import time

import safetensors.torch
import torch

from ablation.spec.metrics import Metric
from ablation.train.job import Epoch
from ablation.train.learner import Learner

_SEAL_BYTES = hashlib.sha256().digest_size


class Course:
    def __init__(self, learner: Learner, metric: Metric, device: str, started: float) -> None:
        self._learner, self._metric, self._started = learner, metric, started
        self.curve: list[Epoch] = []
        self.steps = 0  # taken in the current epoch
        self.best_epoch, self.best_state = 0, [each.clone() for each in learner.state]
        self.devices = [device]

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self._started

    def end_epoch(self, epoch: Epoch) -> None:
        self.curve.append(epoch)
        self.steps, best = 0, self.curve[self.best_epoch - 1]
        if not self.best_epoch or self._metric.sign * (epoch.val_score - best.val_score) > 0:
            self.best_epoch = len(self.curve)
            torch._foreach_copy_(self.best_state, self._learner.state)

    def save(self) -> bytes:
        """A checksum, then a safetensors file."""
        facts = json.dumps([self.curve, self.steps, self.best_epoch, self.seconds, self.devices])
        tensors = [
            torch.frombuffer(bytearray(facts.encode()), dtype=torch.uint8),
            *self.best_state,
            *self._learner.snapshot(),
        ]
        content = safetensors.torch.save(
            {str(index): each.cpu().contiguous() for index, each in enumerate(tensors)}
        )
        return hashlib.sha256(content).digest() + content

    def resume(self, checkpoint: bytes) -> None:
        """From a damaged checkpoint the run starts over, which costs only time."""
        seal, content = checkpoint[:_SEAL_BYTES], checkpoint[_SEAL_BYTES:]
        if hashlib.sha256(content).digest() != seal:
            return
        saved = safetensors.torch.load(content)
        facts, *tensors = (saved[str(index)] for index in range(len(saved)))
        curve, self.steps, self.best_epoch, seconds, devices = json.loads(facts.numpy().tobytes())
        self.curve, self.devices = [Epoch(*each) for each in curve], sorted({*devices, *self.devices})
        self._started -= seconds
        for best, tensor in zip(self.best_state, tensors, strict=False):
            best.copy_(tensor)
        self._learner.resume_epoch(len(self.curve), tensors[len(self.best_state) :])
