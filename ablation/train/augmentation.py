"""Flips and shifts of a batch, drawn on its device."""

import torch
from torch import Tensor
from torch.nn import functional


def augment(images: Tensor, flip: bool, crop: int, generator: torch.Generator) -> Tensor:
    """Of (N, H, W, C). What a shift uncovers is zero."""
    if not (flip or crop):
        return images
    (count, height, width, channels), device = images.shape, images.device
    down, across = torch.randint(2 * crop + 1, (2, count, 1), generator=generator, device=device)
    columns = torch.arange(width, device=device)
    if flip:
        mirrored = torch.rand(count, 1, generator=generator, device=device) < 0.5
        columns = torch.where(mirrored, width - 1 - columns, columns)
    padded = functional.pad(images, (0, 0, *[crop] * 4))
    lines = (
        torch.arange(count, device=device)[:, None] * padded.shape[1]
        + down
        + torch.arange(height, device=device)
    )
    pixels = lines[:, :, None] * padded.shape[2] + (across + columns)[:, None, :]
    return padded.reshape(-1, channels).index_select(0, pixels.flatten()).view(images.shape)
