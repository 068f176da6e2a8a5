"""A model's forward pass as graphs, where they can be trusted to do what it does."""

import copy
import pickle
import random
import traceback
from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, fx, nn

from ablation.nn.copying import copy_sharing_parameters
from ablation.nn.sites import parameters_of


class Untraceable(Exception):
    """Says why."""


class Graphs(NamedTuple):
    """Two, since tracing settles every test of `self.training` for good."""

    evaluating: fx.Graph
    training: fx.Graph
    root: nn.Module  # a twin of the model, which also holds the graphs' constants


class _Tracer(fx.Tracer):
    proxy_buffer_attributes = True  # or whatever is computed from a buffer would become a constant

    def is_leaf_module(self, m: nn.Module, module_qualified_name: str) -> bool:
        return type(m).__module__.startswith("ablation.nn") or super().is_leaf_module(
            m, module_qualified_name
        )

    def call_module(self, m: nn.Module, forward: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        if m not in (self.submodule_paths or ()):  # as in nn.ReLU()(x)
            return forward(*args, **kwargs)
        return super().call_module(m, forward, args, kwargs)

    def create_node(self, *args: Any, **kwargs: Any) -> fx.Node:
        if not torch.is_grad_enabled():
            raise Untraceable("it turns gradients off, which a trace would forget")
        node = super().create_node(*args, **kwargs)
        node.meta["scope"] = self.scope.module_path
        # Equal in both graphs for the same call in the source. Line numbers would merge calls on one line.
        frames = (frame for frame, _ in traceback.walk_stack(None))
        positions = (
            (frame.f_code.co_filename, frame.f_code.co_firstlineno, frame.f_lasti) for frame in frames
        )
        node.meta["call_site"] = hash(tuple(positions))
        return node


def trace(model: nn.Module, inputs: Sequence[Any]) -> Graphs:
    """Raises Untraceable."""
    root, before = copy_sharing_parameters(model), _random_states()
    optional = list(parameters_of(model.forward).values())[len(inputs) :]
    defaults = {each.name: each.default for each in optional if each.default is not each.empty}
    try:
        with torch.enable_grad():
            graphs = [_Tracer().trace(root.train(mode), defaults or None) for mode in (False, True)]
        if _random_states() != before:
            raise Untraceable("it draws random numbers that a trace would fix")
        plain, traced = (
            copy_sharing_parameters(model).eval(),
            fx.Interpreter(root.eval(), graph=graphs[0]).run,
        )
        torch.testing.assert_close(_result(traced, inputs), _result(plain, inputs), equal_nan=True)
    except AssertionError as error:
        raise Untraceable("its trace does not do what it does") from error
    except Exception as error:
        raise Untraceable(str(error).partition("\n")[0].partition(". ")[0]) from error
    return Graphs(graphs[0], graphs[1], root)


def run_by(model: nn.Module, graphs: Graphs) -> None:
    """Makes the graphs the model's forward pass. It keeps its class's other methods, and its names."""
    for node in chain(graphs.evaluating.nodes, graphs.training.nodes):
        if node.op == "get_attr" and "." not in node.target and not hasattr(model, node.target):
            if isinstance(constant := getattr(graphs.root, node.target), Tensor):
                model.register_buffer(node.target, constant, persistent=False)
            else:
                setattr(model, node.target, constant)
    evaluating, training = (type(fx.GraphModule(model, graph)).forward for graph in graphs[:2])

    def forward(self: Any, *args: Any, **kwargs: Any) -> Any:
        return (training if self.training else evaluating)(self, *args, **kwargs)

    model.__class__ = type(type(model).__name__, (type(model),), {"forward": forward})


@torch.no_grad()
def _result(run: Callable[..., Any], inputs: Sequence[Any]) -> Any:
    with torch.random.fork_rng(devices=[]):
        return run(*copy.deepcopy(inputs))


def _random_states() -> bytes:
    return pickle.dumps([random.getstate(), np.random.get_state(), torch.get_rng_state().numpy()])
