"""Activation networks, their rivals and the models that hold them, in plain PyTorch."""

from ablation.nn.activation_network import ConvActivationNetwork, DenseActivationNetwork
from ablation.nn.inserting import find_sites, insert
from ablation.nn.polynomial import Polynomial
from ablation.nn.rivals import Attention, Ensemble, Inhibition, Noisy

__all__ = [
    "Attention",
    "ConvActivationNetwork",
    "DenseActivationNetwork",
    "Ensemble",
    "Inhibition",
    "Noisy",
    "Polynomial",
    "find_sites",
    "insert",
]
