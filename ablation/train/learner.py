"""A model and its optimiser, with a step that never asks the host for anything."""

from collections import deque
from collections.abc import Generator, Sequence
from contextlib import nullcontext

import numpy as np
import torch
from torch import Tensor, nn

from ablation.nn.families import build_model
from ablation.nn.families.foreign import Foreign
from ablation.nn.rivals import Noisy
from ablation.spec.config import Config
from ablation.spec.keys import is_built_in
from ablation.train.augmentation import augment
from ablation.train.batching import count_steps
from ablation.train.device_data import DeviceData, DeviceSplit
from ablation.train.host_stream import HostStream
from ablation.train.lanes import Lane, Step
from ablation.train.optimizer import FlatOptimizer
from ablation.train.schedules import learning_rates
from ablation.train.tasks import Classifying, Denoising


class SeededDropout(nn.Module):
    """Draws from the run's own generator, so that its neighbours cannot change its masks."""

    def __init__(self, p: float, generator: torch.Generator) -> None:
        super().__init__()
        self.keep, self.generator = 1 - p, generator

    def forward(self, x: Tensor) -> Tensor:
        if not self.training or self.keep == 1:
            return x
        # Twice as fast as bernoulli_ on a CPU; in float32, since bfloat16 has too few values to be fair.
        draws = torch.rand(x.shape, generator=self.generator, device=x.device)
        return (x * draws.lt_(self.keep).div_(self.keep)).to(x.dtype)


class Learner:
    def __init__(self, config: Config, seed: int, data: DeviceData, lane: Lane) -> None:
        self._train, self._data, self._lane = config.train, data, lane
        device, noise = data.device, data.dataset.noise
        self._task = Denoising(noise) if noise else Classifying(config.train)
        # Separate streams of randomness: under one seed, every config sees the same images in one order.
        weights_seed, order_seed, *step_seeds = map(int, np.random.SeedSequence(seed).generate_state(4))
        self._order_generator = torch.Generator(device).manual_seed(order_seed)
        self._step_seeds = {torch.Generator(device).manual_seed(each): each for each in step_seeds}
        self._layer_generator, self._image_generator = self._step_seeds
        self._is_built_in = is_built_in(config.settings)
        self.plain = self._build(config, weights_seed)
        self.model = lane.prepare(self.plain)
        self.parameters = [each for each in self.plain.parameters() if each.requires_grad]

        batch_size = min(self._train.batch_size, len(data.train.targets))
        self.steps = count_steps(len(data.train.targets), batch_size)
        self._batches = torch.zeros(self.steps, batch_size, dtype=torch.long, device=device)
        self._stream = HostStream(data, batch_size) if data.is_streamed else None
        self._rates = torch.zeros(self.steps, device=device)
        self._cursor = torch.zeros(1, dtype=torch.long, device=device)
        self._loss_sum = torch.zeros((), dtype=torch.float64, device=device)
        self.optimizer = FlatOptimizer(self.parameters, self._train)
        self.state = [self.optimizer.weights, *self.plain.buffers()]  # all that decides the model's answers
        self._moving = [*self.state, *self.optimizer.memory, self._cursor, self._loss_sum]
        self._first_buffers = [each.clone() for each in self.plain.buffers()]
        self._validate: Step | None = None
        self._measured = torch.zeros(4, dtype=torch.float64, device=device)

    def rehearse(self) -> None:
        """Launches the kernels of a step, and changes no weight."""
        self._gradients()

    def capture(self, is_last_try: bool = False) -> Step:
        """A function that takes the epoch's next step. A user's code may need to take it without a graph."""
        is_untraceable = isinstance(self.plain, Foreign) and not self.plain.is_traceable
        is_eager = not self._is_built_in and (
            is_untraceable or is_last_try or self._lane.waits_for_device(self._step)
        )
        self._start_over()
        step = self._step if is_eager else self._lane.capture(self._step, self._warm_up, self._step_seeds)
        return self._stream.feeding(step) if self._stream else step

    def _build(self, config: Config, seed: int) -> nn.Module:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            model = build_model(config.network, self._data.shape, self._train.dropout)
        for name, layer in list(model.named_modules()) if self._is_built_in else ():
            if isinstance(layer, nn.Dropout):
                model.set_submodule(name, SeededDropout(layer.p, self._layer_generator))
            elif isinstance(layer, Noisy):
                layer.generator = self._layer_generator
        return model

    def begin_epoch(self, epoch: int) -> None:
        """Shuffles. If the last batch needs more images, the order starts again."""
        device, self._order_state = self._data.device, self._order_generator.get_state()
        order = torch.randperm(len(self._data.train.targets), generator=self._order_generator, device=device)
        self._batches.copy_(order.repeat(2)[: self._batches.numel()].view_as(self._batches))
        self._rates.copy_(learning_rates(self._train, epoch, self.steps, device))
        self._cursor.zero_()
        self._loss_sum.zero_()
        if self._stream:
            self._stream.rows = deque(self._batches.cpu())

    def snapshot(self) -> list[Tensor]:
        """All that the rest of the training depends on, from within an epoch."""
        return [self._order_state, *(each.get_state() for each in self._step_seeds), *self._moving]

    def resume_epoch(self, epoch: int, snapshot: Sequence[Tensor]) -> None:
        """In place, since a captured step holds these tensors and generators."""
        order_state, layer_state, image_state, *moving = snapshot
        self._order_generator.set_state(order_state)
        self.begin_epoch(epoch)
        self._layer_generator.set_state(layer_state)
        self._image_generator.set_state(image_state)
        for tensor, saved in zip(self._moving, moving, strict=True):
            tensor.copy_(saved)
        if self._stream:
            self._stream.rows = deque(self._batches[int(self._cursor) :].cpu())

    def _gradients(self) -> tuple[Tensor, Sequence[Tensor]]:
        rows = self._batches.index_select(0, self._cursor)[0]
        images, targets = self._data.train
        images = self._stream.batch if self._stream else images.index_select(0, rows)
        images = augment(images, self._train.flip, self._train.crop, self._image_generator)
        inputs, wanted = self._task.example(images, targets, rows, self._image_generator)
        loss = self._task.loss(self._outputs(inputs), wanted)
        return loss.detach(), torch.autograd.grad(loss, self.parameters, materialize_grads=True)

    def _step(self) -> None:
        loss, gradients = self._gradients()
        self._loss_sum.add_(loss)
        self.optimizer.step(gradients, self._rates.index_select(0, self._cursor)[0])
        self._cursor.add_(1)

    def _warm_up(self) -> None:
        """Makes libraries allocate and load before a capture. At rate 0, no weight moves."""
        self._step()
        self._start_over()

    def _start_over(self) -> None:
        self.optimizer.forget()
        self._cursor.zero_()
        for generator, seed in self._step_seeds.items():
            generator.manual_seed(seed)
        for buffer, first in zip(self.plain.buffers(), self._first_buffers, strict=True):
            buffer.copy_(first)

    def _outputs(self, images: Tensor) -> Tensor:
        own_draws = nullcontext() if self._is_built_in else self._lane.drawing_from(self._layer_generator)
        with self._lane.precision(), own_draws:
            outputs: Tensor = self.model(self._data.standardise(images))
        return outputs.float()

    def measure(self, split: DeviceSplit) -> Generator[bool, None, Tensor]:
        """Returns the epoch's training loss, the split's summed loss and score, and the largest weight."""
        is_repeated = split is self._data.validation
        if is_repeated and self._validate:
            self._validate()
            return self._measured
        yield from self._measuring(split)
        if is_repeated and self._lane.has_graphs and self._is_built_in and not self._stream:
            # Launched one by one, a small model's kernels take the host longer than its whole epoch does.
            self._validate = self._lane.capture(lambda: list(self._measuring(split)), lambda: None, ())
        return self._measured

    def _measuring(self, split: DeviceSplit) -> Generator[bool]:
        self.model.eval()
        fetch = self._data.fetch
        size, totals = self._lane.evaluation_batch(self._batches.shape[1]), []
        for images, targets in zip(split.images.split(size), split.targets.split(size), strict=True):
            with torch.no_grad():
                totals.append(self._task.totals(self._outputs(fetch(images)), fetch(targets)))
            yield True
        self.model.train()
        largest = self.optimizer.weights.abs().max()
        found = [self._loss_sum / self.steps, *torch.stack(totals).sum(0), largest.double()]
        torch.stack(found, out=self._measured)
