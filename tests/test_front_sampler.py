"""The default sampler, on invented accuracies."""

import math

import numpy as np
import pytest

from ablation.search.front_sampler import _gains
from ablation.search.search import Search
from ablation.spec.domains import Range
from ablation.spec.metrics import MSE
from ablation.spec.settings import SearchSettings
from tests.test_search import accuracy, size, sweep
from tests.test_space import make_space

SPACE = make_space(width=Range(0.1, 6.0), kind=("relu", "an"), lr=Range(1e-4, 1e-1, log=True))


def widest_gap(configs):
    """Between neighbouring log sizes, as a share of them all."""
    sizes = np.sort([math.log(size(each.network)) for each in configs])
    return np.diff(sizes).max() / np.ptp(sizes)


def test_a_hundred_trials_proposed_before_any_result_spread_over_log_size():
    ours, by_chance = (sweep(SPACE, 100, at_once=101, sampler=name)[1] for name in ("front", "random"))

    def small(configs):
        return sum(size(each.network) < 10_000 for each in configs)

    assert widest_gap(ours[:12]) < 0.15
    assert small(ours) > 2 * small(by_chance)


def test_many_trials_in_flight_go_to_different_sizes_and_use_what_is_known():
    _, earlier = sweep(SPACE, 25, at_once=1)
    batch = sweep(SPACE, 65, earlier, at_once=41)[1][25:]
    assert widest_gap(batch) < 0.15
    assert np.median([abs(math.log10(each.train.lr) + 2) for each in batch]) < 0.25


def test_the_next_proposal_goes_to_the_gap_in_the_front():
    def by_size(config):
        return math.log10(size(config.network)) / 7

    space = make_space(width=Range(0.1, 6.0, log=True), kind=("relu",))
    _, all_over = sweep(space, 60, sampler="random")
    earlier = [each for each in all_over if not 5_000 < size(each.network) < 100_000]
    assert 10_000 < size(sweep(space, len(earlier) + 1, earlier, score=by_size)[1][-1].network) < 60_000


def test_it_learns_to_avoid_what_diverges():
    def score(config):
        return math.nan if config.train.lr > 0.02 else accuracy(config)

    late = sweep(SPACE, 50, score=score)[1][20:]
    assert sum(each.train.lr > 0.02 for each in late) <= 4


def test_a_config_that_failed_is_not_offered_again():
    def score(config):
        return None if size(config.network) < 1000 else accuracy(config)

    search, configs = sweep(SPACE, 25, at_once=1, score=score)
    assert None in map(score, configs) and len(search.study.trials) == 25


def test_it_aims_by_the_studys_own_cost_and_metric():
    """Here an AN costs a hundred times its parameters and gains nothing."""

    def cost(network):
        return size(network) * (100 if network.activation else 1)

    search, kinds = Search(SPACE, SearchSettings(), size, 40, cost_of=cost, metric=MSE), []
    for number in range(40):
        config = search.propose(number)
        search.tell(config, 30 * accuracy(config))
        kinds.append(config.network.activation)
    assert sum(map(bool, kinds[20:])) <= 4


def test_a_gain_is_the_area_that_an_outcome_adds(monkeypatch):
    monkeypatch.setattr("ablation.search.front_sampler._OVERHANG", 0.25)
    front, candidates = [1, 3, 4], [0, 2, 2, 3.5]  # the sizes end at 4, and count up to 5
    outcomes = np.array([[0.2, 0.2], [0.9, 0.9], [0.4, 0.6], [0.6, 0.7]])
    found = _gains(np.array(front + candidates), np.array([0.5, 0.7, 0.6]), outcomes)
    assert found == pytest.approx([0.2, 0.4 + 2 * 0.2, 0.05, 0])
