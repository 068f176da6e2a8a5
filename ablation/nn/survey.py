"""Finds where activations stand in any model, and what passes through them."""

import copy
import operator
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor, fx, nn

from ablation.nn.channel_axis import ChannelAxisFinder
from ablation.nn.copying import copy_sharing_parameters
from ablation.nn.dataflow import DataflowTracker, select_first_output
from ablation.nn.sites import SiteShape
from ablation.nn.tracing import Graphs, Untraceable, trace
from ablation.nn.transformer_layers import observe_activations
from ablation.spec.families import SITE_DISCOVERY_VERSION

_MODULES = (
    nn.ReLU, nn.ReLU6, nn.LeakyReLU, nn.ELU, nn.SELU, nn.CELU, nn.GELU, nn.SiLU, nn.Mish, nn.Hardswish,
    nn.Hardtanh, nn.Softplus, nn.Tanh, nn.Sigmoid, nn.Hardsigmoid,
)  # fmt: skip
_FUNCTIONS = {kind.__name__.lower() for kind in _MODULES}
_SQUASHING = ("tanh", "sigmoid", "hardsigmoid")
_RESHAPING = {"view", "reshape", "unsqueeze", "squeeze", "expand", "expand_as", "view_as", "getitem"}


@dataclass(frozen=True)
class FoundSite:
    shape: SiteShape
    like: Tensor = field(repr=False)  # empty, with the input's type and device
    in_place: bool = False  # the model reads its result from its input
    module: str | None = None  # the path of a module that stands here and nowhere else
    transformer_layer: str | None = None  # the path of the transformer layer whose activation it is
    nodes: tuple[fx.Node, ...] = field(default=(), repr=False)  # one in each graph


@dataclass(frozen=True)
class Survey:
    sites: dict[str, FoundSite]  # in the order of the forward pass
    graphs: Graphs | None
    inputs: Sequence[Any] = field(repr=False)
    discovery_version: int
    missed: str = ""  # which activations are not sites, and why


def survey(
    model: nn.Module,
    inputs: Sequence[Any],
    first_output_only: bool = False,
    discovery_version: int = SITE_DISCOVERY_VERSION,
) -> Survey:
    """Leaves the model and PyTorch's random numbers as they were.

    With `first_output_only`, an activation that cannot change the model's first output is no site.
    """
    graphs: Graphs | None
    with torch.random.fork_rng(devices=[]), torch.enable_grad():
        try:
            graphs = traced = trace(model, inputs)
        except Untraceable as reason:
            collector = _SiteCollector(copy_sharing_parameters(model).eval(), discovery_version)
            graphs, (output, missed) = None, _run_modules(collector, inputs, str(reason))
        else:
            collector = _SiteCollector(traced.root, discovery_version)
            output, missed = _run_graph(collector, traced, inputs)
    sites = collector.sites
    if first_output_only and discovery_version > 1:
        used = collector.dataflow.find_sources(select_first_output(output))
        sites = {name: site for name, site in sites.items() if collector.sources[name] in used}
    return Survey(sites, graphs, inputs, discovery_version, missed)


class _SiteCollector:
    """Describes and names the sites as a dry run of `model` reaches them."""

    def __init__(self, model: nn.Module, discovery_version: int) -> None:
        self.model, self.discovery_version = model, discovery_version
        self.sites: dict[str, FoundSite] = {}
        self.sources: dict[str, Any] = {}  # by site name: the key under which `dataflow` follows its output
        self.dataflow = DataflowTracker()
        self._axis_finder = ChannelAxisFinder(model)

    def describe(self, u: Any) -> FoundSite | None:
        if not (isinstance(u, Tensor) and u.is_floating_point() and u.ndim > 1):
            return None
        is_current = self.discovery_version > 1
        is_dense = (
            self._axis_finder.is_channels_last(u) if is_current else self._axis_finder.follows_linear(u)
        )
        spatial_dims = u.ndim - 2 if is_current and not is_dense and u.ndim <= 5 else 2
        return FoundSite(
            SiteShape(u.shape[-1 if is_dense else 1], is_dense, spatial_dims), u.detach().new_empty(0)
        )

    def add(self, path: str, site: FoundSite, source: Any) -> None:
        first = name = f"{'dense' if site.shape.is_dense else 'conv'}:" + re.sub(r"[^\w.]", "_", path.lower())
        for number in range(2, len(self.sites) + 2):
            name = f"{first}_{number}" if name in self.sites else name
        self.sites[name], self.sources[name] = site, source


def _run_graph(collector: _SiteCollector, graphs: Graphs, inputs: Sequence[Any]) -> tuple[Any, str]:
    """Return the model's output, and a note on the activations that are not sites."""
    root = graphs.root
    calls, training_calls = (_calls(graph, root) for graph in (graphs.evaluating, graphs.training))
    partners = {
        node: (path, partner)
        for path, nodes in calls.items()
        if collector.discovery_version > 1 or len(nodes) == len(training_calls[path])
        for node, partner in _pair_calls(nodes, training_calls[path])
    }

    def add_transformer_site(path: str, u: Tensor, x: Tensor) -> None:
        collector.dataflow.add_source(path, x)
        if path not in collector.sources.values() and (site := collector.describe(u)):
            collector.add(f"{path}.activation", replace(site, transformer_layer=path), path)

    if collector.discovery_version > 1:
        leaves = {str(node.target) for node in graphs.evaluating.nodes if node.op == "call_module"}
        observe_activations(root, leaves, add_transformer_site)

    class DryRun(fx.Interpreter):
        def run_node(self, n: fx.Node) -> Any:
            is_site = n in partners and not _only_squashes(n, root)
            site = collector.describe(self.env[n.all_input_nodes[0]]) if is_site else None
            output = super().run_node(n)
            if site:
                path, partner = partners[n]
                is_only_call = n.op == "call_module" and len(calls[path]) == len(training_calls[path]) == 1
                in_place, module = _is_read_in_place(n, root), path if is_only_call else None
                collector.add(path, replace(site, module=module, nodes=(n, partner), in_place=in_place), n)
                collector.dataflow.add_source(n, output)
            return output

    with collector.dataflow:
        output = DryRun(root, graph=graphs.evaluating).run(*copy.deepcopy(inputs))
    unpaired = [
        path
        for path, nodes in calls.items()
        if any(node not in partners and not _only_squashes(node, root) for node in nodes)
    ]
    missed = (
        f"these activations are not sites, since training does not make the same calls: {', '.join(unpaired)}"
    )
    return output, missed if unpaired else ""


def _pair_calls(nodes: list[fx.Node], training_nodes: list[fx.Node]) -> Iterable[tuple[fx.Node, fx.Node]]:
    """Match evaluation's calls of one activation with training's: by call site, and the others by order."""
    pairs: dict[fx.Node, fx.Node] = {}
    for call_site in {node.meta["call_site"] for node in nodes}:
        ours, theirs = (
            [node for node in group if node.meta["call_site"] == call_site]
            for group in (nodes, training_nodes)
        )
        if len(ours) == len(theirs):
            pairs.update(zip(ours, theirs, strict=True))
    ours = [node for node in nodes if node not in pairs]
    theirs = [node for node in training_nodes if node not in pairs.values()]
    return (pairs | (dict(zip(ours, theirs, strict=True)) if len(ours) == len(theirs) else {})).items()


def _run_modules(collector: _SiteCollector, inputs: Sequence[Any], reason: str) -> tuple[Any, str]:
    """For a model that cannot be traced. Return its output, and a note on what that costs."""
    model, uneven = collector.model, []
    seen: dict[str, list[FoundSite | None]] = defaultdict(list)

    def record_transformer_call(path: str, u: Tensor, x: Tensor) -> None:
        site = collector.describe(u)
        seen[key := f"{path}.activation".lstrip(".")].append(site and replace(site, transformer_layer=path))
        collector.dataflow.add_source(key, x)

    def watch_module(path: str, layer: nn.Module) -> None:
        def record_input(_: nn.Module, arguments: tuple[Any, ...]) -> None:
            site = collector.describe(arguments[0])
            seen[path].append(site and replace(site, module=path, in_place=getattr(layer, "inplace", False)))

        layer.register_forward_pre_hook(record_input)
        layer.register_forward_hook(lambda _, __, x: collector.dataflow.add_source(path, x))

    if collector.discovery_version > 1:
        observe_activations(model, [""], record_transformer_call)
    for path, layer in model.named_modules():
        if type(layer) in _MODULES and not isinstance(layer, nn.Sigmoid | nn.Hardsigmoid):
            watch_module(path, layer)
    with collector.dataflow:
        output = model(*copy.deepcopy(inputs))
    evaluated = list(seen)
    if collector.discovery_version > 1:
        # A training-only branch may call a module at another width. The example may be too small to train on.
        with suppress(Exception):
            model.train()(*copy.deepcopy(inputs))
    for path in evaluated:
        if (first := seen[path][0]) and len({site and site.shape[:2] for site in seen[path]}) == 1:
            collector.add(path, first, path)
        else:
            uneven.append(path)
    missed = (
        f"the model cannot be traced ({reason}), so only its activation modules are sites: "
        "calls such as F.relu stay as they are, and a module that is called again is one site"
    )
    if uneven:
        missed += f". These stay too, since they are called at several widths: {', '.join(uneven)}"
    return output, missed


def _calls(graph: fx.Graph, root: nn.Module) -> dict[str, list[fx.Node]]:
    """Of activations, by the module's path, or by the caller's path and the function's name."""
    found = defaultdict(list)
    for node in graph.nodes:
        if node.all_input_nodes and (name := _activation(node, root)):
            path = node.target if node.op == "call_module" else f"{node.meta['scope']}.{name}".lstrip(".")
            found[path].append(node)
    return found


def _called(node: fx.Node) -> str:
    is_call = node.op in ("call_function", "call_method")
    return str(getattr(node.target, "__name__", node.target)) if is_call else ""


def _activation(node: fx.Node, root: nn.Module) -> str | None:
    if node.op == "call_module":
        kind = type(root.get_submodule(str(node.target)))
        return kind.__name__.lower() if kind in _MODULES else None
    return _called(node).rstrip("_") if _called(node).replace("_", "") in _FUNCTIONS else None


def _only_squashes(node: fx.Node, root: nn.Module) -> bool:
    """A gate, or the model's last word, is there for its range."""

    def ends_as(each: fx.Node, wanted: tuple[Any, ...]) -> bool:
        if _called(each) in _RESHAPING:
            return any(ends_as(user, wanted) for user in each.users)
        return each.target in wanted

    products = (operator.mul, operator.imul, torch.mul, "mul", "mul_")
    wanted = ("output", *(products if _activation(node, root) in _SQUASHING else ()))
    return any(ends_as(user, wanted) and user.op != "call_module" for user in node.users)


def _is_read_in_place(node: fx.Node, root: nn.Module) -> bool:
    if node.op == "call_module":
        overwrites = getattr(root.get_submodule(str(node.target)), "inplace", False)
    else:
        overwrites = _called(node).endswith("_") or node.kwargs.get("inplace", False)
    return bool(overwrites and (not node.users or any(user > node for user in node.all_input_nodes[0].users)))
