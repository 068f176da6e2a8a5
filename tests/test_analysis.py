import math
import statistics

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ablation.analysis.labels import label
from ablation.analysis.pareto import front
from ablation.analysis.statistics import mean_and_spread
from tests.helpers import brute_force_front, make_config

COLUMNS = ["state", "parameters", "val_accuracy", "test_accuracy"]
# Few values, so that ties are common.
rows = st.tuples(
    st.sampled_from(["complete"] * 4 + ["diverged", "failed", "stopped", "running"]),
    st.integers(1, 6),
    st.sampled_from([0, 0.25, 0.5, 0.75, 1]),
    st.floats(0, 1),
)


@given(st.lists(rows, max_size=30))
def test_the_front_is_the_brute_force_one_smallest_first(some):
    trials = pd.DataFrame(some, columns=COLUMNS).assign(trial=range(len(some)))
    found = front(trials)
    assert sorted(found["trial"]) == sorted(brute_force_front(trials.to_dict("records")))
    assert found["parameters"].is_monotonic_increasing


@given(st.lists(st.floats(0, 1), min_size=2, max_size=20))
def test_mean_and_spread_are_the_mean_and_the_sample_deviation(values):
    assert mean_and_spread(values) == pytest.approx(
        (statistics.mean(values), statistics.stdev(values)), abs=1e-11
    )


def test_too_few_values_give_no_figure():
    assert mean_and_spread([0.5]) == pytest.approx((0.5, math.nan), nan_ok=True)
    assert mean_and_spread([]) == pytest.approx((math.nan, math.nan), nan_ok=True)


@given(st.lists(st.integers(100, 4900), min_size=3, max_size=3), st.integers(1, 99))
def test_equal_numbers_of_correct_answers_tie_exactly(counts, moved):
    others = [counts[0] + moved, counts[1] - moved, counts[2]]
    assert mean_and_spread([n / 5000 for n in counts])[0] == mean_and_spread([n / 5000 for n in others])[0]


def test_a_label_holds_the_searched_settings_that_do_something():
    keys = ["model.width", "activation.kind", "activation.order", "activation.sites"]
    assert label(make_config(width=1.5, sites=("conv1",)).settings, keys) == "AN K=4, at conv1, width 1.5"
    assert label(make_config(width=2.0, sites=None).settings, keys) == "ReLU width 2"
