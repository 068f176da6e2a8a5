"""All that a model needs to know of its data."""

from dataclasses import dataclass


@dataclass(frozen=True)
class DataShape:
    channels: int
    height: int
    width: int
    classes: int  # 0 where the targets are images

    def __str__(self) -> str:
        size = f"{self.channels}x{self.height}x{self.width}"
        return f"{size}, {self.classes} classes" if self.classes else size
