"""The model families as plain numbers: their stages, their sites and the training that suits them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from ablation.spec.settings import ModelSettings, Task


@dataclass(frozen=True)
class Family:
    widths: tuple[int, ...]  # of its stages
    depths: tuple[int, ...]
    dense: int  # nodes of the hidden dense layer
    min_side: int
    task: Task | None = "classify"  # None for either
    residual: bool = False  # a stem, and then two convolutions for each unit of depth
    defaults: Mapping[str, Any] = field(default_factory=dict)


_WIDTHS, _DEPTHS = ([f"{name}{stage}" for stage in range(1, 6)] for name in ("width", "depth"))
_NORMALISED = {"model.batch_norm": True, "train.lr": 8e-3, "train.dropout": 0.0}
FAMILIES = {
    "lenet": Family((6, 16), (1, 1), 84, 16),
    "convnet": Family((12, 20, 28), (1, 1, 1), 0, 8, defaults=_NORMALISED),
    "resnet": Family((16, 32, 64), (1, 1, 1), 0, 8, residual=True, defaults=_NORMALISED),
    "vgg": Family(
        (64, 128, 256, 512, 512),
        (2, 2, 3, 3, 3),
        128,
        16,
        defaults={"model.depth": None, "train.lr": 3e-4, "train.dropout": 0.0},
    ),
    "unet": Family(
        (32, 64, 128, 64, 32),
        (1,) * 5,
        0,
        4,
        "denoise",
        defaults={"train.lr": 2e-3, "train.weight_decay": 0.01},
    ),
}


# PyTorch's own defaults for AdamW, since nothing is known of the model.
_FOREIGN = Family((), (), 0, 1, None, defaults={"train.lr": 1e-3, "train.weight_decay": 0.01})


def is_foreign(family: str) -> bool:
    """Whether it is torchvision's or a user's."""
    return family not in FAMILIES


def family_of(name: str) -> Family:
    return FAMILIES.get(name, _FOREIGN)


# Version 1 found the sites of the models in store format 3 and model file format 2, which still need it. It
# skips transformer layers and calls beside a training-only branch, takes the channel axis from the previous
# layer's type, and treats every feature map as two-dimensional.
SITE_DISCOVERY_VERSION = 2


@dataclass(frozen=True)
class ForeignLayout:
    family: str
    arguments: tuple[tuple[str, Any], ...]
    sites: tuple[str, ...] = field(default=(), compare=False)
    discovery_version: int = SITE_DISCOVERY_VERSION

    def __str__(self) -> str:
        given = ", ".join(f"{name}={value}" for name, value in self.arguments)
        return (self.family.rpartition("@")[0] or self.family) + (given and f"({given})")


@dataclass(frozen=True)
class Layout:
    """A family at one size. Settings that come to the same layers share a layout."""

    family: str
    widths: tuple[int, ...]
    depths: tuple[int, ...]
    dense: int
    batch_norm: bool

    @property
    def sites(self) -> tuple[str, ...]:
        return _sites(self.family, self.depths, self.dense > 0)

    def stage_sites(self, stage: int) -> list[str]:
        """Stages count from 1."""
        return [site for site in self.sites if site.partition("_")[0] == f"conv{stage}"]


@lru_cache(maxsize=1024)
def _sites(family: str, depths: tuple[int, ...], has_dense: bool) -> tuple[str, ...]:
    residual = FAMILIES[family].residual
    convolutions = [
        f"conv{stage}_{place}" if place > 1 else f"conv{stage}"
        for stage, depth in enumerate(depths, start=1)
        for place in range(1, depth * (1 + residual) + 1)
    ]
    return (*["conv0"] * residual, *convolutions, *["dense1"] * has_dense)


def spelled_out(model: ModelSettings) -> dict[str, Any]:
    """Its fields, with the family's own sizes where it leaves them open. `width` is not yet applied."""
    family, found = FAMILIES[model.family], dict(vars(model))
    del found["args"]
    for width_key, depth_key, width, depth in zip(
        _WIDTHS, _DEPTHS, family.widths, family.depths, strict=False
    ):
        found[width_key] = found[width_key] or width
        found[depth_key] = found[depth_key] or model.depth or depth
    return found | {"dense": family.dense if model.dense is None else model.dense}


def layout_of(model: ModelSettings) -> Layout:
    sizes, stages = spelled_out(model), len(FAMILIES[model.family].widths)
    *widths, dense = (
        sizes[key] and max(1, round(sizes[key] * model.width)) for key in (*_WIDTHS[:stages], "dense")
    )
    depths = tuple(map(sizes.__getitem__, _DEPTHS[:stages]))
    return Layout(model.family, tuple(widths), depths, dense, model.batch_norm)
