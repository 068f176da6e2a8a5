"""The run of layers that one kernel computes: a linear map, its activation, and perhaps pooling."""

from collections.abc import Sequence
from typing import Any, Self, cast

from torch import Tensor, nn

from ablation.nn.activation_network import ConvActivationNetwork
from ablation.nn.batch_norm import BatchNorm
from ablation.nn.polynomial import Polynomial, PolynomialActivation
from ablation.nn.sites import Site
from ablation.spec.keys import site_group


class Stage(nn.Sequential):
    """Called as a module, it is the plain layers. It has a convolution, an activation or both."""

    @classmethod
    def at_start_of(cls, layers: Sequence[nn.Module], max_channels: int, bare: bool) -> Self | None:
        """`bare` also takes an activation after batch norm, or an activation network after anything.

        Types must match exactly, since a subclass may compute anything.
        """
        first, second, third = [*layers, nn.Identity(), nn.Identity()][:3]
        if _is_plain_convolution(first, max_channels):
            return cls(*layers[: 2 + _halves(third) if _is_known_activation(second) else 1])
        after_norm = type(first) is BatchNorm
        activation, pool = (second, third) if after_norm else (first, second)
        # A site's name tells feature maps from vectors, which a ReLU or a norm would not.
        is_relu = after_norm and type(activation) is Site and site_group(activation.name) == "conv"
        is_network = type(activation) is ConvActivationNetwork and activation.is_pointwise
        if bare and (is_relu or is_network) and cast(int, activation.channels) <= max_channels:
            return cls(*layers[: after_norm + 1 + _halves(pool)])
        return None

    def _only(self, kind: Any) -> Any:
        return next((layer for layer in self if isinstance(layer, kind)), None)

    @property
    def conv(self) -> nn.Conv2d | None:
        return self._only(nn.Conv2d)  # type: ignore[no-any-return]

    @property
    def norm(self) -> BatchNorm | None:
        return self._only(BatchNorm)  # type: ignore[no-any-return]

    @property
    def function(self) -> str:
        """A polynomial's bound, `relu` or `identity`."""
        polynomial = self._only(PolynomialActivation)
        return str(polynomial.bound) if polynomial else "relu" if self._only(nn.ReLU) else "identity"

    @property
    def side(self) -> int:
        return conv.kernel_size[0] if (conv := self.conv) else 1

    @property
    def padding(self) -> int:
        return int(conv.padding[0]) if (conv := self.conv) else 0

    @property
    def pool(self) -> int:
        """The side of a pooling window: 1 without pooling."""
        return 2 if type(self[-1]) is nn.MaxPool2d else 1

    def output_size(self, height: int, width: int) -> tuple[int, int]:
        lost, pool = self.side - 1 - 2 * self.padding, self.pool
        return (height - lost) // pool, (width - lost) // pool

    def convolution_matrices(self) -> tuple[Tensor, Tensor]:
        """W (channels, y * x * inputs) and its biases."""
        conv = self.conv
        assert conv is not None
        w = conv.weight.permute(0, 2, 3, 1).flatten(1).contiguous()
        return w, w.new_zeros(len(w)) if conv.bias is None else conv.bias

    def activation_matrices(self, w: Tensor) -> tuple[Tensor, Tensor]:
        """V (terms, channels) and its biases. Without a polynomial there are no terms."""
        if (polynomial := self._only(PolynomialActivation)) is None:
            return w.new_empty(0, len(w)), w.new_empty(0)
        v, biases = polynomial.matrices()
        return v.contiguous(), biases


def _is_plain_convolution(conv: nn.Module, max_channels: int) -> bool:
    return (
        type(conv) is nn.Conv2d
        and (conv.stride, conv.dilation, conv.groups, conv.padding_mode) == ((1, 1), (1, 1), 1, "zeros")
        and len({*conv.kernel_size}) == len({*conv.padding}) == 1
        and 2 * int(conv.padding[0]) < conv.kernel_size[0]  # the kernels count on maps never growing
        and max(conv.in_channels, conv.out_channels) <= max_channels
    )


def _is_known_activation(layer: nn.Module) -> bool:
    return type(layer) in (nn.ReLU, Site, Polynomial) or (
        type(layer) is ConvActivationNetwork and layer.is_pointwise
    )


def _halves(pool: nn.Module) -> bool:
    return (
        type(pool) is nn.MaxPool2d
        and (pool.kernel_size, pool.stride, pool.padding, pool.dilation) == (2, 2, 0, 1)
        and not (pool.ceil_mode or pool.return_indices)
    )
