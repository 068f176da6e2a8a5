"""A trained model as one safetensors file, which holds its config and input normalisation too."""

from dataclasses import asdict, dataclass, replace
from os import PathLike
from typing import Any

import numpy as np
import safetensors.torch
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor, nn

from ablation.errors import BadInput
from ablation.nn.families import build_model
from ablation.spec import own_code
from ablation.spec.bundles import Bundle
from ablation.spec.config import Settings
from ablation.spec.families import SITE_DISCOVERY_VERSION, ForeignLayout
from ablation.spec.model_files import encode_metadata, read_metadata
from ablation.spec.shape import DataShape
from ablation.spec.space import config_of

_PREDICTED_AT_ONCE = 256


@dataclass(frozen=True)
class ModelCard:
    settings: Settings
    shape: DataShape
    mean: list[float]  # of each channel, in the data's own units
    std: list[float]
    classes: list[Any]  # the label of each output
    pixel_range: list[float]  # what a denoiser's outputs 0 and 1 stand for
    seed: int
    scores: dict[str, float]  # that these weights reached


class TrainedModel(nn.Module):
    """Takes images (N, C, H, W) in the data's own units, and gives logits, or images in those units."""

    mean: Tensor
    std: Tensor

    def __init__(self, card: ModelCard, discovery_version: int = SITE_DISCOVERY_VERSION) -> None:
        super().__init__()
        config = config_of(card.settings)
        if isinstance((network := config.network).layout, ForeignLayout):
            network = replace(network, layout=replace(network.layout, discovery_version=discovery_version))
        with torch.random.fork_rng(devices=[]):
            self.card, self.network = card, build_model(network, card.shape, config.train.dropout)
        for name in ("mean", "std"):
            self.register_buffer(name, torch.tensor(getattr(card, name)).view(-1, 1, 1), persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        if images.ndim != 4 or images.shape[1] != self.card.shape.channels:
            raise BadInput(f"images must be (N, {self.card.shape.channels}, H, W); got {tuple(images.shape)}")
        output: Tensor = self.network((images.to(self.mean.dtype) - self.mean) / self.std)
        black, white = self.card.pixel_range
        return output if self.card.shape.classes else black + output * (white - black)

    @torch.no_grad()
    def predict(self, model_input: ArrayLike, params: Any = None) -> NDArray[np.float32]:
        """The same on an array, a few images at a time. MLflow calls this, with these names."""
        chunks = torch.from_numpy(np.array(model_input, np.float32)).split(_PREDICTED_AT_ONCE)
        return torch.cat([self(chunk.to(self.mean.device)).cpu() for chunk in chunks]).numpy()


def serialise(network: nn.Module, card: ModelCard) -> bytes:
    tensors = {name: each.cpu().contiguous().clone() for name, each in network.state_dict().items()}
    metadata = asdict(card) | {"code": own_code.for_storing(card.settings.values())}
    return safetensors.torch.save(tensors, encode_metadata(metadata, safetensors.torch.save(tensors)))


def load(file: str | PathLike[str], *, run_code: bool = False) -> TrainedModel:
    """The model of an exported file, ready to evaluate. Nothing is unpickled.

    A user's own model or activation comes with its Python source, which is run only with `run_code`.

    Raises:
        BadInput: If the file is damaged, or holds code and `run_code` is false.
    """
    values = read_metadata(file)
    try:
        discovery_version = 1 if values.pop("format") < 3 else SITE_DISCOVERY_VERSION
        code = values.pop("code", {})
        card = ModelCard(shape=DataShape(**values.pop("shape")), **values)
        # Source that this process has met before needs consent too. A function is the caller's own.
        has_source = code or any(
            isinstance(known, Bundle) for known in own_code.code_of(card.settings.values()).values()
        )
        if has_source and not run_code:
            raise BadInput(
                f"{file} holds Python code that builds its model; if you trust it, pass run_code=True"
            )
        with own_code.use_stored_code(code):
            model = TrainedModel(card, discovery_version)
        model.network.load_state_dict(safetensors.torch.load_file(file))
    except BadInput:
        raise
    except (AttributeError, KeyError, RuntimeError, TypeError, ValueError) as error:
        raise BadInput(f"{file} does not describe a model that fits its weights: {error!r}") from error
    return model.eval()


def _load_pyfunc(file: str) -> TrainedModel:
    """MLflow, whose models may all hold code, calls this. Stores rely on this module keeping it."""
    return load(file, run_code=True)
