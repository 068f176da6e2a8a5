"""A U-net's enlarging, joining and convolving, without the multiplications that enlarging repeats."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from ablation.nn.families.unet import Skip

# Along each axis, a pixel that is doubled reaches four outputs, through these sums of the three taps.
_TAPS = torch.tensor([[0.0, 0, 1], [0, 1, 1], [1, 1, 0], [1, 0, 0]])
_SQUARE_TAPS = torch.kron(_TAPS, _TAPS)


class SkipConvolution(nn.Module):
    """The small maps go through a transposed 4x4 convolution, which is 4/9 of the work."""

    def __init__(self, skip: Skip, conv: nn.Conv2d) -> None:
        super().__init__()
        self.skip, self.conv = skip, conv

    @staticmethod
    def takes(skip: nn.Module, conv: nn.Module) -> bool:
        return (
            type(skip) is Skip
            and type(conv) is nn.Conv2d
            and (conv.kernel_size, conv.padding) == ((3, 3), (1, 1))
        )

    def forward(self, x: Tensor) -> Tensor:
        if x.shape[2] % 2 or x.shape[3] % 2:  # some pixels are tripled
            plain: Tensor = self.conv(self.skip(x))
            return plain
        small = self.skip.below(functional.max_pool2d(x, 2))
        of_small, of_own = self.conv.weight.split([small.shape[1], x.shape[1]], 1)
        spread = (of_small.flatten(2) @ _SQUARE_TAPS.T.to(x)).unflatten(2, (4, 4)).transpose(0, 1)
        enlarged = functional.conv_transpose2d(small, spread, stride=2, padding=1)
        return enlarged + functional.conv2d(x, of_own, self.conv.bias, padding=1)
