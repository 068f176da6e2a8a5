"""The replay benchmark must count and score rightly. No cost is compared here."""

import math

import pytest

from ablation.search.enumeration import every_config
from benchmarks.replay.ours import Ours
from benchmarks.replay.playing import play
from benchmarks.replay.recording import SIDES
from benchmarks.replay.rivals import Rival
from benchmarks.replay.table import Table


@pytest.mark.parametrize("space", SIDES)
def test_every_config_is_recorded_and_together_they_give_the_true_front(space):
    table = Table(space, 3)
    configs = list(every_config(table.space, lambda network: True))
    assert len(configs) == table.configs
    for config in configs:
        table.spent += 1
        table.complete(config)
    assert table.share == 1 and table.cost <= len(configs)
    assert not table.is_out_of_reach([each for each in configs if not table.is_on_true_front(each)])
    assert table.is_out_of_reach([each for each in configs if table.parameters[each.network] < 2000])


@pytest.mark.parametrize(
    "make",
    [lambda table: Rival(table, "random", False, 0), lambda table: Ours(table, 0, stopping=False)],
    ids=["rival", "ours"],
)
def test_a_complete_trial_costs_its_epochs_times_its_seeds(make):
    search = make(Table("lenet-mnist", 0))
    assert [len(list(search.next_job())) for _ in range(8)] == [12 * 3] * 8
    assert len({config.identity for config in search.configs}) == 8


def test_a_search_that_gives_up_is_not_counted_as_done():
    outcome = play("lenet-mnist", "random", 0, at_once=1, most_epochs=100)
    assert (outcome.cost, outcome.gave_up) == (108, True)
    assert play("lenet-mnist", "random + ASHA", 0, at_once=1, most_epochs=25_000)[:2] == (math.inf, False)


def test_the_default_search_reaches_the_goal_with_a_hundred_jobs_in_flight():
    outcome = play("lenet-mnist", "ablation", 0, at_once=100, most_epochs=25_000)
    assert math.isfinite(outcome.cost) and not outcome.gave_up
