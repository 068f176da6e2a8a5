import math
from typing import get_args

import optuna
import pytest
from optuna.trial import TrialState

from ablation.nn.cost import count_parameters
from ablation.search.search import Search
from ablation.spec.domains import Range
from ablation.spec.settings import SamplerName, SearchSettings
from tests.test_space import SHAPE, make_space

SAMPLERS = get_args(SamplerName)
SMALL = make_space(width=(0.5, 1.0, 1.001), kind=("relu", "an"), sites=("any",))
LARGE = make_space(
    width=Range(0.2, 3.0, log=True), kind=("relu", "an"), sites=("any",), order=Range(1, 9, step=1),
    lr=Range(1e-4, 1e-1, log=True), dropout=Range(0.0, 0.5, step=0.1),
)  # fmt: skip


def size(network):
    return count_parameters(network, SHAPE)


def accuracy(config):
    """Rises with size, and peaks at a rate of 0.01."""
    return math.log10(size(config.network)) / 20 + 0.5 - abs(math.log10(config.train.lr) + 2) / 5


def sweep(space, budget, earlier=(), at_once=3, score=accuracy, **settings):
    search = Search(space, SearchSettings(**settings), size, budget, len(earlier))
    configs, running = list(earlier), []
    for number, config in enumerate(earlier):
        search.recall(number, config, score(config))
    while len(configs) < budget and (config := search.propose(len(configs))):
        configs.append(config)
        running.append(config)
        if len(running) == at_once:
            search.tell(running[0], score(running.pop(0)))
    for config in running:
        search.tell(config, score(config))
    return search, configs


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_a_small_space_is_covered_once_and_then_ends(sampler):
    search, configs = sweep(SMALL, 100, sampler=sampler)
    assert len({config.identity for config in configs}) == len(configs) == 16
    assert {trial.state for trial in search.study.trials} == {TrialState.COMPLETE}
    ours = {trial.user_attrs["trial"]: trial.values for trial in search.study.trials if trial.user_attrs}
    assert ours == {n: [math.log10(size(each.network)), accuracy(each)] for n, each in enumerate(configs)}


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_oversized_configs_are_turned_away_and_use_no_budget(sampler):
    _, configs = sweep(SMALL, 100, sampler=sampler, max_parameters=37_406)
    assert len(configs) == 9
    assert max(size(config.network) for config in configs) == 37_406


@pytest.mark.parametrize("sampler", [name for name in SAMPLERS if name != "grid"])
def test_a_resumed_search_goes_on_to_new_configs(sampler):
    _, first = sweep(LARGE, 12, sampler=sampler)
    search, both = sweep(LARGE, 15, earlier=first, sampler=sampler)
    assert len({config.identity for config in both}) == 15
    if not sampler.startswith("nsga"):  # whose children may equal a parent
        assert len(search.study.trials) == 15, "the sampler repeated itself"
    assert {config.train.dropout for config in both} <= {0, 0.1, 0.2, 0.3, 0.4, 0.5}


@pytest.mark.parametrize("sampler", ["nsga2", "nsga3"])
def test_recalled_trials_become_parents(sampler):
    _, first = sweep(LARGE, 12, sampler="random")
    _, both = sweep(LARGE, 16, earlier=first, sampler=sampler)
    assert {config.train.lr for config in first} & {config.train.lr for config in both[12:]}


@pytest.mark.parametrize("sampler", ["front", "tpe", "nsga2"])
def test_the_sampler_learns_from_what_it_is_told(sampler):
    space = make_space(lr=Range(1e-6, 1.0, log=True), dropout=Range(0.0, 0.5), clip=Range(0.0, 1.0))

    def late_accuracy(name):
        return sum(map(accuracy, sweep(space, 60, sampler=name)[1][30:])) / 30

    assert late_accuracy(sampler) > late_accuracy("random") + 0.1


def test_a_continuous_width_is_exhausted_when_its_networks_are():
    _, configs = sweep(make_space(width=Range(1.0, 1.04)), 100)
    widths = [(6, 16, 84), (6, 16, 85), (6, 16, 86), (6, 16, 87), (6, 17, 87)]
    assert sorted((*each.network.layout.widths, each.network.layout.dense) for each in configs) == widths


def test_the_budget_is_met_when_almost_everything_is_oversized():
    space = make_space(width=Range(1.0, 60.0), sites=("any",), lr=Range(1e-4, 1e-1, log=True))
    _, configs = sweep(space, 5, max_parameters=37_406)
    assert [size(config.network) for config in configs] == [37_406] * 5


def test_diverged_and_failed_trials_stay_off_optunas_front():
    def score(config):
        return accuracy(config) if config.network.activation else math.nan if config.model.width < 1 else None

    search, configs = sweep(SMALL, 100, score=score, sampler="grid")
    assert all(configs[trial.user_attrs["trial"]].network.activation for trial in search.study.best_trials)
    assert [trial.state for trial in search.study.trials].count(TrialState.FAIL) == 1


def test_the_seed_decides_the_proposals():
    assert sweep(LARGE, 12)[1] == sweep(LARGE, 12)[1] != sweep(LARGE, 12, seed=1)[1]


@pytest.mark.parametrize("resumed", [False, True])
def test_tpe_reads_the_latest_trials_and_the_front_however_long_the_study(monkeypatch, resumed):
    monkeypatch.setattr("ablation.search.shortlist.LATEST", 12)
    earlier = sweep(LARGE, 79, sampler="random")[1] if resumed else ()
    split, seen = optuna.samplers._tpe.sampler._split_trials, []
    monkeypatch.setattr(
        optuna.samplers._tpe.sampler, "_split_trials", lambda *given: seen.append(given[1]) or split(*given)
    )
    search, _ = sweep(LARGE, 80, earlier, at_once=1, sampler="tpe")
    *before, last = search.study.trials
    shown = {trial.number for trial in seen[-1]}
    assert {trial.number for trial in search.study.best_trials} - {last.number} <= shown
    assert {trial.number for trial in before[-11:]} <= shown
    assert len(shown) < 40
