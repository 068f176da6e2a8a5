"""The activation inside PyTorch's transformer layers, which a trace does not enter."""

from collections.abc import Callable, Iterable
from typing import Any

from torch import Tensor, nn

_LAYER_TYPES = (nn.TransformerEncoderLayer, nn.TransformerDecoderLayer)


def replace_activation(model: nn.Module, path: str, activation: Callable[[Tensor], Tensor]) -> None:
    """Give the transformer layer at `path` another activation, and disable the fast paths that skip it."""
    layer: Any = model.get_submodule(path)
    del layer.activation
    vars(layer).pop("activation", None)
    layer.activation = activation
    if isinstance(layer, nn.TransformerDecoderLayer):
        vars(layer)["activation"] = activation  # or a copy of the layer would get `F.relu`
        return
    layer.activation_relu_or_gelu = 0  # the fused inference kernel has ReLU or GELU built in
    for encoder in model.modules():
        if isinstance(encoder, nn.TransformerEncoder) and any(member is layer for member in encoder.layers):
            encoder.use_nested_tensor = False  # only that kernel takes nested tensors


def observe_activations(
    model: nn.Module, parents: Iterable[str], on_call: Callable[[str, Tensor, Tensor], None]
) -> None:
    """Call `on_call(layer_path, input, output)` at each elementwise activation below `parents`."""

    def observe(path: str, activation: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
        def call_activation(u: Tensor) -> Tensor:
            if (x := activation(u)).shape == u.shape:  # a gated unit halves the width
                on_call(path, u, x)
            return x

        return call_activation

    layers = {
        path: layer
        for parent in parents
        for path, layer in model.get_submodule(parent).named_modules(prefix=parent)
        if isinstance(layer, _LAYER_TYPES)
    }
    for path, layer in layers.items():
        activation = getattr(layer, "activation", None)
        if activation and not (isinstance(activation, nn.Module) and list(activation.parameters())):
            replace_activation(model, path, observe(path, activation))
