"""Builds a run of layers, keeping count of its channels."""

from collections import OrderedDict

from torch import Tensor, nn

from ablation.nn.batch_norm import BatchNorm
from ablation.nn.sites import Site
from ablation.spec.families import Layout


class GlobalMean(nn.Module):
    """AdaptiveAvgPool2d's gradient is not deterministic on a GPU."""

    def forward(self, x: Tensor) -> Tensor:
        return x.mean((2, 3))


class Stack:
    def __init__(self, layout: Layout, channels: int, he: bool = False) -> None:
        """Without He's initialisation, a deep network that lacks batch norm barely learns."""
        self.layout, self.channels, self._he = layout, channels, he
        self._layers: OrderedDict[str, nn.Module] = OrderedDict()

    def model(self) -> nn.Sequential:
        return nn.Sequential(self._layers)

    def add(self, name: str, layer: nn.Module, channels: int | None = None) -> None:
        self._layers[name], self.channels = layer, channels or self.channels

    def conv(self, name: str, channels: int, side: int = 3, padded: bool = True, stride: int = 1) -> None:
        layer = nn.Conv2d(
            self.channels, channels, side, stride, side // 2 * padded, bias=not self.layout.batch_norm
        )
        if self._he and not layer.weight.is_meta:  # where it would spend a second on imports
            nn.init.kaiming_normal_(layer.weight)
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)
        self._add_normalised(name, layer, channels)

    def site(self, name: str) -> None:
        site = Site(name, self.channels)
        self.add(site.module_name, site)

    def stage(self, stage: int, first_side: int = 3, first_padded: bool = True) -> None:
        """Its convolutions, each with its site."""
        for index, name in enumerate(self.layout.stage_sites(stage)):
            side, padded = (3, True) if index else (first_side, first_padded)
            self.conv(name, self.layout.widths[stage - 1], side, padded)
            self.site(name)

    def head(self, pixels: int | None, classes: int, dropout: float) -> nn.Sequential:
        """Reads that many pixels of each channel, or with None their mean."""
        if pixels is None:
            self.add("mean", GlobalMean())
        else:
            self.add("flatten", nn.Flatten(), self.channels * pixels)
        if nodes := self.layout.dense:
            self.add("dense1_dropout", nn.Dropout(dropout))
            self._add_normalised("dense1", nn.Linear(self.channels, nodes, not self.layout.batch_norm), nodes)
            self.site("dense1")
        self.add("classifier_dropout", nn.Dropout(dropout))
        self.add("classifier", nn.Linear(self.channels, classes))
        return self.model()

    def _add_normalised(self, name: str, layer: nn.Module, channels: int) -> None:
        self.add(name, layer, channels)
        if self.layout.batch_norm:
            self.add(f"{name}_norm", BatchNorm(channels))
