"""Hyperparameter search and ablation for activation networks."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ablation.errors import AblationError, BadInput

if TYPE_CHECKING:
    from ablation.api.browsing import serve_ui as serve_ui
    from ablation.api.comparing import effects as effects
    from ablation.api.confirming import confirm as confirm
    from ablation.api.inspecting import inspect as inspect
    from ablation.api.models import export as export
    from ablation.api.planning import plan as plan
    from ablation.api.reporting import figures as figures
    from ablation.api.reporting import make_report as make_report
    from ablation.api.results import optuna_study as optuna_study
    from ablation.api.results import pareto as pareto
    from ablation.api.results import published as published
    from ablation.api.results import studies as studies
    from ablation.api.results import trials as trials
    from ablation.api.running import run as run
    from ablation.api.starters import init as init
    from ablation.api.submitting import submit as submit
    from ablation.nn.saving import load as load
    from ablation.spec.domains import Range as Range
    from ablation.spec.schema import schema as schema

__version__ = "0.5.0"

# Loaded on first use, so that `import ablation` stays light.
_HOMES = {
    "Range": "spec.domains",
    "confirm": "api.confirming",
    "effects": "api.comparing",
    "export": "api.models",
    "init": "api.starters",
    "inspect": "api.inspecting",
    "load": "nn.saving",
    "plan": "api.planning",
    "run": "api.running",
    "schema": "spec.schema",
    "serve_ui": "api.browsing",
    "submit": "api.submitting",
    **dict.fromkeys(["figures", "make_report"], "api.reporting"),
    **dict.fromkeys(["optuna_study", "pareto", "published", "studies", "trials"], "api.results"),
}
__all__ = ["AblationError", "BadInput", *_HOMES]


def __dir__() -> list[str]:
    return __all__


def __getattr__(name: str) -> Any:
    if name == "nn":
        return import_module("ablation.nn")
    if name not in _HOMES:
        raise AttributeError(f"module 'ablation' has no attribute {name!r}")
    return getattr(import_module(f"ablation.{_HOMES[name]}"), name)
