"""Follows which tensors a forward pass computes its output from.

Unlike autograd, it also follows frozen layers, `no_grad` blocks and `detach`.
"""

from collections.abc import Hashable, Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode

from ablation.nn.copying import copy_sharing_parameters

_CONTAINER_TYPES = (nn.ModuleList, nn.ModuleDict, nn.ParameterList, nn.ParameterDict)
_PROBE_SCALES = (1, -1, 4, 0)


class DataflowTracker(TorchDispatchMode):
    """While it is entered, each operation's outputs inherit the sources of its inputs."""

    def __init__(self) -> None:
        super().__init__()
        self._bits: dict[Hashable, int] = {}  # by source
        # By the address of a storage, so that views and in-place operations need no special case.
        self._masks: dict[int, int] = {}
        self._tensors: list[Tensor] = []  # keeps those addresses from being reused
        self._control_mask = 0  # the sources of values that Python has read, for example to branch on
        self._computed_mask = 0  # the sources that any operation has read

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """PyTorch would otherwise import its compiler, which takes a second."""
        return False

    def add_source(self, source: Hashable, tensor: Tensor) -> None:
        self._mark(tensor, self._bits.setdefault(source, 1 << len(self._bits)))

    def find_sources(self, output: Any) -> set[Hashable]:
        mask = self._get_mask(output) | self._control_mask
        return {source for source, bit in self._bits.items() if mask & bit}

    def __torch_dispatch__(self, function: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        result = function(*arguments, **(keywords or {}))
        self._computed_mask |= (mask := self._get_mask([arguments, keywords]))
        if "empty" in function.__name__:  # an extension's kernel may fill it with anything computed so far
            mask = self._computed_mask
        if mask:
            if isinstance(result, bool | int | float):
                self._control_mask |= mask
            for tensor in _list_tensors(result):
                self._mark(tensor, mask)
        return result

    def _get_mask(self, value: Any) -> int:
        mask = 0
        for tensor in _list_tensors(value):
            mask |= self._masks.get(_get_address(tensor), 0)
        return mask

    def _mark(self, tensor: Tensor, mask: int) -> None:
        address = _get_address(tensor)
        self._masks[address] = self._masks.get(address, 0) | mask
        self._tensors.append(tensor)


def select_first_output(outputs: Any) -> Any:
    return outputs[0] if isinstance(outputs, tuple | list) else outputs


@torch.enable_grad()
def count_used_parameters(model: nn.Module, example: Tensor, is_static: bool) -> int:
    """Return the number of parameters that the model's output in evaluation mode depends on.

    Unless the model `is_static`, other inputs may take other branches. It is then run on several, and a list
    of modules counts whole if any of them is used, as the experts of a mixture do.
    """
    # This gives lazy layers their parameters, and finds those that only an extension's kernel reads.
    used: set[Hashable] = set(map(id, _list_autograd_leaves(model.eval()(example.clone()))))
    model, tracker = copy_sharing_parameters(model).train(), DataflowTracker()
    for parameter in model.parameters():
        tracker.add_source(id(parameter), parameter)
    with tracker, torch.no_grad():
        model.eval()  # some models precompute tensors from their parameters here
        outputs = [model(scale * example) for scale in _PROBE_SCALES[: 1 if is_static else None]]
    used |= tracker.find_sources(outputs)
    for container in () if is_static else model.modules():
        if isinstance(container, _CONTAINER_TYPES) and used & (
            members := set(map(id, container.parameters()))
        ):
            used |= members
    return sum(parameter.numel() for parameter in model.parameters() if id(parameter) in used)


def _list_autograd_leaves(output: Tensor) -> Iterator[Tensor]:
    pending, visited = [output.grad_fn], set()
    while pending:
        if (node := pending.pop()) is not None and node not in visited:
            visited.add(node)
            pending += [parent for parent, _ in node.next_functions]
            if hasattr(node, "variable"):
                yield node.variable


def _list_tensors(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, tuple | list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _list_tensors(item)


def _get_address(tensor: Tensor) -> int:
    """Sparse tensors have no storage, and empty ones no address."""
    return (tensor.layout == torch.strided and tensor.untyped_storage().data_ptr()) or id(tensor)
