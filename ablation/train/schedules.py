"""The learning rate of each step."""

import torch
from torch import Tensor

from ablation.spec.settings import TrainSettings

_RISING = 0.25  # of one_cycle's steps


def learning_rates(settings: TrainSettings, epoch: int, steps: int, device: torch.device) -> Tensor:
    """In one epoch, counted from 0."""
    peak, total = settings.lr, settings.epochs * steps
    progress = (torch.arange(steps, device=device) + epoch * steps) / total
    match settings.schedule:
        case "cosine":  # halved in the first epoch
            return (1 + torch.cos(torch.pi * progress)) * (peak / 2 if epoch else peak / 4)
        case "linear":
            return peak * (1 - progress)
        case "one_cycle":
            return peak * torch.minimum(
                (progress + 1 / total) / _RISING, (1 - progress) / (1 - _RISING)
            ).clamp(max=1)
        case "step":
            return peak * 0.1 ** ((progress >= 0.5).float() + (progress >= 0.75))
        case "constant":
            return torch.full_like(progress, peak)
