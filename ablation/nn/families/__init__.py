"""From a config's network to a PyTorch model."""

from torch import nn

from ablation.nn.families.classifiers import convnet, lenet, vgg
from ablation.nn.families.foreign import foreign
from ablation.nn.families.resnet import resnet
from ablation.nn.families.unet import unet
from ablation.nn.sites import fill_sites
from ablation.spec.config import Network
from ablation.spec.families import ForeignLayout
from ablation.spec.shape import DataShape

_BUILDERS = {"lenet": lenet, "convnet": convnet, "vgg": vgg, "resnet": resnet, "unet": unet}


def build_model(network: Network, shape: DataShape, dropout: float = 0.0) -> nn.Module:
    if isinstance(network.layout, ForeignLayout):
        return foreign(network.layout, shape, network.activation)
    # Activations come last, so one seed gives the other layers the same weights whatever is inserted.
    model = _BUILDERS[network.layout.family](network.layout, shape, dropout)
    if network.activation:
        fill_sites(model, network.activation)
    return model
