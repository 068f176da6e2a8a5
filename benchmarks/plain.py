"""The default recipes as a PyTorch tutorial would write it: plain layers, float32."""

import math
import time
from collections.abc import Iterable, Iterator

import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.data import DataLoader

from ablation.data.dataset import Dataset, Split
from ablation.nn.families import build_model
from ablation.spec.config import Config
from ablation.train.batching import count_steps, fills_last_batch

Batches = Iterable[tuple[Tensor, Tensor]]


class Pictures(torch.utils.data.Dataset[tuple[Tensor, int]]):
    """Hands out images as torchvision's CIFAR10 does."""

    def __init__(self, dataset: Dataset, split: Split) -> None:
        from torchvision import transforms

        self.split = split
        normalise = transforms.Normalize(list(dataset.mean / 255), list(dataset.std / 255))
        self.transform = transforms.Compose([transforms.ToTensor(), normalise])

    def __len__(self) -> int:
        return len(self.split.targets)

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        return self.transform(Image.fromarray(self.split.images[index].squeeze())), self.split.targets[index]


class OnDevice:
    """A split, standardised once and kept on the device."""

    def __init__(self, dataset: Dataset, split: Split, device: str) -> None:
        mean, std = (torch.tensor(each, device=device).float() for each in (dataset.mean, dataset.std))
        self.images = (
            ((torch.tensor(split.images, device=device) - mean) / std).permute(0, 3, 1, 2).contiguous()
        )
        self.labels = torch.tensor(split.targets, device=device)
        if noise := dataset.noise:
            self.labels = (self.labels.permute(0, 3, 1, 2).contiguous() - noise.black) / (
                noise.white - noise.black
            )
        self.batch_size, self.shuffle = 128, False

    def __iter__(self) -> Iterator[tuple[Tensor, Tensor]]:
        count = len(self.labels)
        if not self.shuffle:
            return zip(self.images.split(self.batch_size), self.labels.split(self.batch_size), strict=True)
        order = torch.randperm(count, device=self.labels.device).repeat(2)[
            : count_steps(count, self.batch_size) * self.batch_size
        ]
        return ((self.images[rows], self.labels[rows]) for rows in order.split(self.batch_size))


def batches(dataset: Dataset, batch_size: int, device: str, on_device: bool) -> list[Batches]:
    """For training, validation and test."""
    found: list[Batches] = []
    for split in (dataset.train, dataset.validation, dataset.test):
        shuffle = split is dataset.train
        if on_device:
            held = OnDevice(dataset, split, device)
            held.batch_size, held.shuffle = batch_size, shuffle
            found.append(held)
        else:
            # On a CPU a worker process would only take the core from another trial.
            workers = int(device == "cuda")
            options = {"num_workers": workers, "pin_memory": workers > 0, "persistent_workers": workers > 0}
            drop_last = shuffle and not fills_last_batch(len(split.targets), batch_size)
            found.append(
                DataLoader(Pictures(dataset, split), batch_size, shuffle, drop_last=drop_last, **options)
            )
    return found


class PlainRun:
    def __init__(self, config: Config, seed: int, dataset: Dataset, device: str) -> None:
        torch.manual_seed(seed)
        self.settings, self.device = config.train, device
        # In standardised units; images for denoising have one channel here.
        self.noise = dataset.noise and dataset.noise.std / dataset.std.item()
        self.model = build_model(config.network, dataset.shape, config.train.dropout).to(device)
        self.optimizer = torch.optim.AdamW(
            self.model.parameters(), config.train.lr, weight_decay=config.train.weight_decay
        )
        steps = count_steps(len(dataset.train.targets), config.train.batch_size)
        self.schedule = torch.optim.lr_scheduler.LambdaLR(
            self.optimizer,
            lambda step: (
                (1 + math.cos(math.pi * step / (steps * config.train.epochs))) / (4 if step < steps else 2)
            ),
        )

    def train(self, data: Batches) -> None:
        self.model.train()
        for images, labels in data:
            self.optimizer.zero_grad()
            images, labels = (each.to(self.device, non_blocking=True) for each in (images, labels))
            if self.noise:
                functional.mse_loss(
                    self.model(images + self.noise * torch.randn_like(images)), labels
                ).backward()
            else:
                functional.cross_entropy(self.model(images), labels).backward()
            nn.utils.clip_grad_norm_(self.model.parameters(), self.settings.clip)
            self.optimizer.step()
            self.schedule.step()

    @torch.no_grad()
    def merit(self, data: Batches) -> float:
        """The accuracy, or the MSE with its sign turned."""
        self.model.eval()
        pairs = ((self.model(images.to(self.device)), labels.to(self.device)) for images, labels in data)
        merits = [-(a - b).square().mean((1, 2, 3)) if self.noise else a.argmax(1) == b for a, b in pairs]
        return torch.cat(merits).double().mean().item()

    def epochs(self, train: Batches, validation: Batches, test: Batches) -> Iterator[dict[str, float]]:
        """Each epoch's validation accuracy and seconds; the last also has the test accuracy of the best."""
        best, weights = -math.inf, {}
        for number in range(1, self.settings.epochs + 1):
            started = time.perf_counter()
            self.train(train)
            found = {"val_accuracy": self.merit(validation), "seconds": time.perf_counter() - started}
            if found["val_accuracy"] > best:
                best, weights = (
                    found["val_accuracy"],
                    {k: v.clone() for k, v in self.model.state_dict().items()},
                )
            if number == self.settings.epochs:
                self.model.load_state_dict(weights)
                found["test_accuracy"] = self.merit(test)
            yield found
