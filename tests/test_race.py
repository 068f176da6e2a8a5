"""The stopping rule, on invented curves."""

import math
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ablation.search.forecast import CONFIDENCE, Forecaster, rung_epochs
from ablation.search.race import Race, Turn
from ablation.spec.metrics import ACCURACY, MSE
from ablation.spec.settings import SearchSettings

EPOCHS = 12


def curve(final, epochs=EPOCHS, wobble=0.0):
    """Rises to `final` over the schedule, however long that is."""
    return [
        final * (0.5 + 0.5 * epoch / epochs) + wobble * (epoch < epochs) for epoch in range(1, epochs + 1)
    ]


def epochs_trained(race, number, cost, scores):
    race.enter(number, cost, len(scores))
    return next((e for e, score in enumerate(scores, 1) if not race.goes_on(number, e, score)), len(scores))


def complete(race, number, cost, *finals, epochs=EPOCHS):
    race.enter(number, cost, epochs)
    for final in finals:
        race.add_run(number, curve(final, epochs, wobble=0.002 * (number % 3)))
    race.leave(number)


def seasoned(seeds=1):
    """Its front runs from 0.4 at a cost of 100 to 0.9 at 600. Seeds differ by about half a point."""
    race = Race(ACCURACY, seeds, SearchSettings())
    for number in range(6):
        finals = (0.4 + number / 10 + 0.005 * (seed - (seeds - 1) / 2) for seed in range(seeds))
        complete(race, number, 100 * (number + 1), *finals)
    return race


@pytest.mark.parametrize(
    ("cost", "final", "is_stopped"),
    [(600, 0.5, True), (300, 0.45, True), (299, 0.52, False), (99, 0.1, False), (600, 0.9, False)],
)
def test_a_trial_is_judged_only_against_those_no_larger(cost, final, is_stopped):
    assert (epochs_trained(seasoned(), 9, cost, curve(final)) < EPOCHS) == is_stopped


@pytest.mark.parametrize("epochs", [2, 5, 24, 120])
def test_schedules_of_any_length_are_compared_at_the_same_share(epochs):
    assert epochs_trained(seasoned(), 9, 600, curve(0.9, epochs)) == epochs
    assert epochs_trained(seasoned(), 9, 600, curve(0.4, epochs)) == math.ceil(epochs / 12)


def test_an_error_is_better_when_it_is_lower():
    race = Race(MSE, 1, SearchSettings())
    for number in range(6):
        race.enter(number, 100 * (number + 1), EPOCHS)
        race.add_run(number, [0.01 / (number + 1) / share for share in curve(1, wobble=0.01 * (number % 3))])
        race.leave(number)
    assert epochs_trained(race, 8, 600, [0.001 / share for share in curve(1)]) == EPOCHS
    assert epochs_trained(race, 9, 600, [0.02 / share for share in curve(1)]) == 1


def test_nothing_is_stopped_until_the_study_has_shown_how_far_leads_last():
    race = Race(ACCURACY, 1, SearchSettings())
    complete(race, 0, 100, 0.9)
    assert epochs_trained(race, 1, 200, curve(0.1)) == EPOCHS


def test_nothing_is_stopped_where_early_scores_foretell_nothing():
    race, generator = Race(ACCURACY, 1, SearchSettings()), random.Random(0)
    for number in range(100):
        race.enter(number, 100, EPOCHS)
        race.add_run(number, [generator.uniform(0.1, 0.5)] * (EPOCHS - 1) + [generator.uniform(0.6, 0.9)])
        race.leave(number)
    assert epochs_trained(race, 100, 200, [0.1] * EPOCHS) == EPOCHS


def test_diverged_trials_are_no_rivals_and_leave_the_rule_working():
    race = seasoned(seeds=2)
    for number in range(10, 30):
        race.enter(number, 50, EPOCHS)
        race.add_run(number, curve(0.99))
        race.add_run(number, None)
        race.leave(number)
    assert epochs_trained(race, 30, 100, curve(0.41)) == EPOCHS
    assert epochs_trained(race, 31, 600, curve(0.41)) == 1


def test_a_trial_that_diverges_gets_no_further_seed():
    race = seasoned(seeds=3)
    race.enter(9, 50, EPOCHS)
    race.add_run(9, None)
    assert race.turn_of(9) == Turn(9, 0, None)
    assert math.isnan(race.outlook(9)[0])


@pytest.mark.parametrize(("first", "turn"), [(0.61, (1, None)), (0.598, (1, None)), (0.55, (0, 2))])
def test_further_seeds_go_to_a_trial_within_their_noise_of_the_front(first, turn):
    race = seasoned(seeds=3)
    race.enter(9, 350, EPOCHS)
    race.add_run(9, curve(first))
    assert race.turn_of(9) == Turn(9, *turn)


@pytest.mark.parametrize(("rival_ends", "turn"), [(curve(0.8), (0, 8)), (None, (1, None))])
@pytest.mark.parametrize("is_cut_short", [False, True])
def test_a_trial_waits_behind_an_open_rival_and_goes_on_if_that_diverges(rival_ends, turn, is_cut_short):
    race = seasoned(seeds=2)
    race.enter(8, 50, EPOCHS)
    race.add_run(8, curve(0.8))
    if is_cut_short:
        assert epochs_trained(race, 9, 60, curve(0.3)) == 1
    else:
        race.enter(9, 60, EPOCHS)
        race.add_run(9, curve(0.3))
    race.rest(9)
    assert race.next_turn() is None
    race.add_run(8, rival_ends)
    race.leave(8)
    assert race.next_turn() == Turn(9, *turn)


@pytest.mark.parametrize("search", [None, SearchSettings(stopping=False), SearchSettings(sampler="grid")])
def test_in_ablations_and_grids_every_trial_gets_all_its_seeds_at_once(search):
    race = Race(ACCURACY, 3, search)
    for number in range(6):
        complete(race, number, 100, 0.9, 0.91, 0.92)
    assert epochs_trained(race, 9, 200, curve(0.1)) == EPOCHS
    assert race.turn_of(9) == Turn(9, 3)
    race.add_run(9, None)
    assert race.turn_of(9) == Turn(9, 2)


@pytest.mark.parametrize(("settings", "wait"), [({}, 8), ({"hours": 1}, 0), ({"sampler": "tpe"}, 0)])
def test_further_seeds_wait_for_a_few_more_proposals_but_not_for_ever(settings, wait):
    def with_later(trials):
        race = Race(ACCURACY, 3, SearchSettings(**settings))
        for number in range(trials + 1):
            race.enter(number, 100, EPOCHS)
        race.add_run(0, curve(0.5))
        race.rest(0)
        return race

    assert next(count for count in range(99) if with_later(count).next_turn(may_put_off=True)) == wait
    assert with_later(0).next_turn() == Turn(0, 1)


SCORES = st.none() | st.floats(0, 1)


@given(st.lists(st.tuples(st.integers(1, 5), st.tuples(SCORES, SCORES, SCORES)), max_size=30), st.randoms())
def test_in_any_order_every_trial_ends_and_is_stopped_only_by_a_complete_one_no_larger(trials, generator):
    race, finished, ended, training = Race(ACCURACY, 3, SearchSettings()), [0] * len(trials), {}, []
    for number, (cost, _) in enumerate(trials):
        race.enter(number, cost, EPOCHS)
        race.rest(number)
    while len(ended) < len(trials):
        if (not training or generator.random() < 0.7) and (turn := race.next_turn()):
            if turn.seeds:
                training.append(turn.number)
            else:
                ended[turn.number] = turn.beaten_by
                race.leave(turn.number)
            continue
        assert training, "trials wait for each other"
        number = training.pop(generator.randrange(len(training)))
        final = trials[number][1][finished[number]]
        scores = None if final is None else curve(final)
        if all(race.goes_on(number, epoch, score) for epoch, score in enumerate(scores or (), 1)):
            race.add_run(number, scores)
            finished[number] += 1
        race.rest(number)
    for number, rival in ended.items():
        cost, finals = trials[number]
        if rival is None:
            assert finished[number] == 3 or None in finals[: finished[number]]
        else:
            assert finished[rival] == 3 and None not in trials[rival][1] and trials[rival][0] <= cost


def test_the_ceiling_holds_the_final_mean_as_often_as_it_claims():
    generator, forecaster, held = random.Random(0), Forecaster(4), 0
    for _ in range(4000):
        levels = [generator.gauss(1, 0.1) for _ in range(4)]
        held += sum(levels) / 4 <= forecaster.from_seeds(sum(levels[:2]) / 2, 2).ceiling
        forecaster.add_seeds(levels)
    assert held / 4000 == pytest.approx(CONFIDENCE, abs=0.012)


def test_a_rung_is_the_first_epoch_at_or_past_its_share():
    assert rung_epochs(12) == [1, 2, 3, 4, 6, 8]
    assert rung_epochs(30) == [3, 5, 8, 10, 15, 20]
