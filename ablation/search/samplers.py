"""Optuna's samplers, set up for a study's space and budget."""

import warnings
from collections.abc import Mapping
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.samplers import BaseSampler

from ablation.search.candidates import Candidates
from ablation.search.front_sampler import FrontSampler
from ablation.search.shortlist import Shortlisted
from ablation.spec.domains import Choices, Domain
from ablation.spec.metrics import Metric
from ablation.spec.settings import SamplerName

Distributions = dict[str, BaseDistribution]

# These model only the dimensions that all trials share, and would draw `order` at random as soon
# as one ReLU trial existed. They are given every dimension; a config ignores those it does not use.
NEEDS_EVERY_DIMENSION = frozenset({"gp", "qmc", "nsga2", "nsga3"})


def distributions_of(dimensions: Mapping[str, Domain]) -> Distributions:
    """The dimensions that offer a choice."""
    found: Distributions = {}
    for key, domain in dimensions.items():
        if isinstance(domain, Choices):
            if len(domain.values) > 1:
                found[key] = CategoricalDistribution(domain.values)
        elif isinstance(domain.low, int):
            found[key] = IntDistribution(domain.low, int(domain.high), domain.log, int(domain.step or 1))
        else:
            found[key] = FloatDistribution(domain.low, domain.high, domain.log, domain.step)
    return found


def suggest(trial: optuna.Trial, key: str, distribution: BaseDistribution) -> Any:
    if isinstance(distribution, CategoricalDistribution):
        return trial.suggest_categorical(key, distribution.choices)
    assert isinstance(distribution, IntDistribution | FloatDistribution)
    suggest_number: Any = (
        trial.suggest_int if isinstance(distribution, IntDistribution) else trial.suggest_float
    )
    return suggest_number(
        key, distribution.low, distribution.high, step=distribution.step, log=distribution.log
    )


def make_sampler(
    name: SamplerName, seed: int, budget: int, candidates: Candidates, metric: Metric
) -> BaseSampler:
    # Optuna's 50 would leave a usual budget with a single, random generation.
    population = min(max(budget // 5, 6), 50)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
        match name:
            case "front":
                dimensions = distributions_of(candidates.dimensions)
                return Shortlisted(FrontSampler(candidates, dimensions, metric, seed))
            case "tpe":
                return Shortlisted(optuna.samplers.TPESampler(seed=seed))
            case "nsga2":
                return optuna.samplers.NSGAIISampler(seed=seed, population_size=population)
            case "nsga3":
                return optuna.samplers.NSGAIIISampler(seed=seed, population_size=population)
            case "gp":
                return Shortlisted(optuna.samplers.GPSampler(seed=seed))
            case "qmc":
                return optuna.samplers.QMCSampler(seed=seed, scramble=True)
            case "random" | "grid":  # a grid's points are enqueued
                return optuna.samplers.RandomSampler(seed=seed)


def inherited_attributes(sampler: BaseSampler) -> dict[str, Any]:
    """Lets an earlier start's trial be a parent: genetic samplers overlook those without a generation."""
    return {sampler._get_generation_key(): 0} if isinstance(sampler, optuna.samplers.BaseGASampler) else {}
