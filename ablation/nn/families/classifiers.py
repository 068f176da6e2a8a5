"""The families that are stages of convolutions with pooling between them."""

from torch import nn

from ablation.nn.families.stack import Stack
from ablation.spec.families import Layout
from ablation.spec.shape import DataShape


def lenet(layout: Layout, shape: DataShape, dropout: float) -> nn.Sequential:
    """Each stage opens with an unpadded 5x5 convolution."""
    stack, height, width = Stack(layout, shape.channels), shape.height, shape.width
    for stage in (1, 2):
        stack.stage(stage, first_side=5, first_padded=False)
        stack.add(f"pool{stage}", nn.MaxPool2d(2))
        height, width = (height - 4) // 2, (width - 4) // 2
    return stack.head(height * width, shape.classes, dropout)


def vgg(layout: Layout, shape: DataShape, dropout: float) -> nn.Sequential:
    stack = _pooled_stages(Stack(layout, shape.channels, he=True))
    return stack.head((shape.height // 16) * (shape.width // 16), shape.classes, dropout)


def convnet(layout: Layout, shape: DataShape, dropout: float) -> nn.Sequential:
    return _pooled_stages(Stack(layout, shape.channels)).head(None, shape.classes, dropout)


def _pooled_stages(stack: Stack) -> Stack:
    for stage in range(1, len(stack.layout.widths) + 1):
        if stage > 1:
            stack.add(f"pool{stage - 1}", nn.MaxPool2d(2))
        stack.stage(stage)
    return stack
