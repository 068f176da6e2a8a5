"""Copies of any model, including those that `copy.deepcopy` refuses or alters."""

import copy
from collections.abc import Callable
from typing import Any

from torch import Tensor, nn
from torch.overrides import TorchFunctionMode


class _DetachNonLeafTensors(TorchFunctionMode):
    """`deepcopy` refuses a tensor with a gradient history, such as the weight of `weight_norm`."""

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, arguments: Any = (), keywords: Any = None
    ) -> Any:
        if function is Tensor.__deepcopy__ and not arguments[0].is_leaf:
            return arguments[0].detach().clone()
        return function(*arguments, **(keywords or {}))


def copy_model(model: nn.Module, memo: dict[int, Any] | None = None) -> nn.Module:
    """Return a deep copy. `memo` is as for `copy.deepcopy`."""
    with _DetachNonLeafTensors():
        result = copy.deepcopy(model, memo)
    for original, duplicate in zip(model.modules(), result.modules(), strict=True):
        # Its `__setstate__` hides an activation module behind `F.relu`.
        if isinstance(original, nn.TransformerDecoderLayer) and "activation" not in vars(original):
            vars(duplicate).pop("activation", None)
    return result


def copy_sharing_parameters(model: nn.Module) -> nn.Module:
    """Return a copy that can be run, traced or given hooks without changing `model`."""
    return copy_model(model, {id(parameter): parameter for parameter in model.parameters()})
