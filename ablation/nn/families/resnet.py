"""A residual network for small images: at depth 3 it has the layers of ResNet-20."""

from torch import Tensor, nn

from ablation.nn.families.stack import Stack
from ablation.spec.families import Layout
from ablation.spec.shape import DataShape


class Residual(nn.Module):
    def __init__(self, body: nn.Sequential, shortcut: nn.Sequential) -> None:
        super().__init__()
        self.body, self.shortcut = body, shortcut

    def forward(self, x: Tensor) -> Tensor:
        total: Tensor = self.body(x) + self.shortcut(x)
        return total


class EveryOtherPixel(nn.Module):
    """As the stride of a 1x1 convolution from under 8 channels, it would make oneDNN corrupt the heap."""

    def forward(self, x: Tensor) -> Tensor:
        return x[:, :, ::2, ::2]


def resnet(layout: Layout, shape: DataShape, dropout: float) -> nn.Sequential:
    stack = Stack(layout, shape.channels)
    stack.conv("conv0", layout.widths[0])
    stack.site("conv0")
    for stage, channels in enumerate(layout.widths, start=1):
        sites = layout.stage_sites(stage)
        for block, (inner, after_sum) in enumerate(zip(sites[::2], sites[1::2], strict=True), start=1):
            body, shortcut = Stack(layout, stack.channels), Stack(layout, stack.channels)
            halves = stage > 1 and block == 1
            body.conv(inner, channels, stride=1 + halves)
            body.site(inner)
            body.conv(after_sum, channels)
            if halves:
                shortcut.add("subsample", EveryOtherPixel())
                shortcut.conv("projection", channels, side=1)
            stack.add(f"block{stage}_{block}", Residual(body.model(), shortcut.model()), channels)
            stack.site(after_sum)
    return stack.head(None, shape.classes, dropout)
