"""The U-net: two stages down, one at the bottom and two up."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from ablation.nn.families.stack import Stack
from ablation.spec.families import Layout
from ablation.spec.shape import DataShape


class Skip(nn.Module):
    """What `below` makes of the pooled input, enlarged again, and then the input's own channels."""

    def __init__(self, below: nn.Sequential) -> None:
        super().__init__()
        self.below = below

    def forward(self, x: Tensor) -> Tensor:
        small = self.below(functional.max_pool2d(x, 2))
        with torch.autocast(x.device.type, enabled=False):  # which would copy pixels in float32
            enlarged = functional.interpolate(small, x.shape[2:])
        return torch.cat([enlarged, x], 1)


def unet(layout: Layout, shape: DataShape, dropout: float) -> nn.Sequential:
    def level(down: int, channels: int) -> Stack:
        stack = Stack(layout, channels, he=True)
        stack.stage(down)
        if (up := len(layout.widths) + 1 - down) > down:
            below = level(down + 1, stack.channels)
            stack.add("skip", Skip(below.model()), below.channels + stack.channels)
            stack.stage(up)
        return stack

    top = level(1, shape.channels)
    top.add("output", nn.Conv2d(top.channels, shape.channels, 1))
    return top.model()
