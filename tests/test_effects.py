"""Statistics with known answers."""

import gc
import math

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import ablation
from ablation.analysis.effects import compare, seeds_needed
from ablation.analysis.pace import History, pace
from benchmarks.calibration import simulate
from tests.helpers import command, run_ablation_on

REFERENCE = [0.70, 0.74, 0.66, 0.72, 0.69]


@pytest.fixture(scope="module", autouse=True)
def quick_collections():
    """statsmodels collects garbage at each correction, which takes long with torch loaded."""
    gc.freeze()
    yield
    gc.unfreeze()


def against_reference(*arms, reference=REFERENCE):
    scores = {str(number): dict(enumerate(arm)) for number, arm in enumerate([reference, *arms])}
    return compare([{str(number): 1, "0": -1} for number in range(1, len(scores))], scores, 1e-4)


def shifted(*differences):
    return [score + difference for score, difference in zip(REFERENCE, differences, strict=False)]


@given(st.integers(2, 12), st.integers(1, 8), st.integers(0, 2**32 - 1))
def test_effects_are_scipys_paired_test_with_holms_correction(seeds, arms, seed):
    reference, *others = np.random.default_rng(seed).normal(0.7, 0.02, (arms + 1, seeds))
    others = [arm + 0.02 * index for index, arm in enumerate(others)]
    found = against_reference(*others, reference=reference)
    for row, arm in zip(found.itertuples(), others, strict=True):
        test = stats.ttest_rel(arm, reference)
        expected = (arm - reference).mean(), *test.confidence_interval(), test.pvalue
        assert (row.effect, row.ci_low, row.ci_high, row.p_value) == pytest.approx(expected, abs=1e-8)
    ordered = found.sort_values("p_value")
    by_definition = np.maximum.accumulate(ordered["p_value"] * np.arange(arms, 0, -1)).clip(upper=1)
    assert list(ordered["p_adjusted"]) == pytest.approx(list(by_definition))


def test_pairing_finds_an_effect_smaller_than_the_seeds_spread_and_not_a_null():
    found = against_reference(
        shifted(0.010, 0.012, 0.009, 0.011, 0.008), shifted(0.01, -0.01, 0.02, -0.02, 0.01), shifted(-0.02, -0.03, -0.02, -0.02, -0.03)
    )  # fmt: skip
    assert list(found["verdict"]) == ["better", "unsettled", "worse"]
    assert found["seeds_needed"].notna().tolist() == [False, True, False]
    assert found["seeds_needed"][1] > 100


def test_the_edges():
    zero, one_seed, diverged, unbegun, alone = against_reference(
        REFERENCE,
        shifted(0.05),
        [0.9, 0.9, math.nan, 0.9, math.nan],
        [],
        shifted(0.01, 0.02, 0.01, 0.03, 0.02),
    ).to_dict("records")
    assert [zero[name] for name in ("effect", "p_value", "p_adjusted", "verdict")] == [0, 1, 1, "identical"]
    assert (one_seed["effect"], one_seed["verdict"]) == (0.05, "unsettled")
    assert np.isnan([one_seed[name] for name in ("ci_low", "ci_high", "p_value", "p_adjusted")]).all()
    assert (diverged["seeds"], diverged["diverged_seeds"], diverged["verdict"]) == (5, 2, "diverged")
    assert np.isnan([diverged["effect"], diverged["p_adjusted"]]).all()
    assert (unbegun["seeds"], unbegun["verdict"]) == (0, "untrained")
    assert alone["p_adjusted"] == pytest.approx(5 * alone["p_value"])


def test_two_seeds_that_agree_by_one_image_prove_nothing():
    [row] = against_reference(shifted(1e-4, 1e-4)).to_dict("records")
    assert (row["effect"], row["verdict"]) == (1e-4, "unsettled")
    assert row["ci_low"] < 0


@pytest.mark.parametrize(("effect", "alpha"), [(0.3, 0.05), (0.8, 0.005), (1.5, 0.01)])
def test_the_seeds_needed_find_the_effect_about_four_times_in_five(effect, alpha):
    draws = np.random.default_rng(0).normal(effect, 1, (2000, seeds_needed(effect, 1, alpha)))
    assert (stats.ttest_1samp(draws, 0, axis=1).pvalue < alpha).mean() == pytest.approx(0.8, abs=0.06)


def test_intervals_cover_and_null_studies_stay_quiet():
    found = simulate(300)
    assert 0.93 <= found.coverage <= 0.97
    assert 0.01 <= found.false_alarms <= 0.06


def wobble(settings, seed):
    """The same for every arm under one seed, but for a little."""
    return seed % 5 / 100 + np.random.default_rng([seed, *str(settings).encode()]).normal(0, 1e-4)


def test_a_factorial_recovers_planted_main_effects_and_an_interaction(study_file, tmp_path):
    def accuracy(settings, seed):
        order, deep = {4: 0, 1: -0.04, 2: -0.01}[settings["activation.order"]], settings["model.depth"] == 2
        return 0.6 + order + 0.02 * deep + 0.06 * (deep and order == -0.04) + wobble(settings, seed)

    vary = "{activation.order: [1, 2], model.depth: 2, train.clip: 2}"
    run_ablation_on(study_file(f"ablate: {{design: factorial, vary: {vary}}}"), tmp_path, accuracy)
    found = ablation.effects("study", of="factors", store=tmp_path).set_index("term")
    planted = {"order=1": -0.01, "order=2": -0.01, "depth=2": 0.04, "order=1 x depth=2": 0.06}
    assert len(found) == 4 + 5
    assert found["effect"].to_dict() == pytest.approx(dict.fromkeys(found.index, 0) | planted, abs=3e-4)
    assert set(found.index[found["p_adjusted"] < 0.05]) == set(planted)


@pytest.mark.parametrize("reference", ["all", "none"])
def test_shapley_values_share_out_what_two_sites_do_together(study_file, tmp_path, reference):
    def accuracy(settings, seed):
        sites = (settings["activation.sites"] or "").split("+")
        gain = 0.03 * ("conv1" in sites) + 0.02 * ("conv1" in sites and "dense1" in sites)
        return 0.6 + gain + 0.1 * (settings["activation.order"] == 1) + wobble(settings, seed)

    text = f"activation: {{sites: {reference}}}\nablate: {{vary: {{activation.sites: any}}, arms: {{k1: {{activation.order: 1}}}}}}"
    run_ablation_on(study_file(text), tmp_path, accuracy)
    found = ablation.effects("study", of="sites", store=tmp_path).set_index("site")
    assert found["effect"].to_dict() == pytest.approx({"conv1": 0.04, "conv2": 0, "dense1": 0.01}, abs=2e-4)
    assert list(found["verdict"]) == ["better", "unsettled", "better"]


def test_effects_are_of_test_accuracy_and_shared_configs_are_tested_once(study_file, tmp_path):
    def accuracy(settings, seed):
        return (
            0.6
            + (0.03 if settings["activation.kind"] == "an" else 0)
            + 20 * wobble(settings, seed - seed % 5 + 5 * seed)
        )

    text = "activation: {sites: conv1}\nablate: {leave_out: sites, arms: {relu: {activation.kind: relu}, same: {train.clip: 1}}}"
    run_ablation_on(study_file(text), tmp_path, accuracy)
    found, trials = ablation.effects("study", store=tmp_path), ablation.trials("study", store=tmp_path)
    assert list(found.columns[:8]) == [
        "arm",
        "parameters",
        "seeds",
        "effect",
        "ci_low",
        "ci_high",
        "p_value",
        "p_adjusted",
    ]
    assert list(trials["arm"]) == ["reference / same", "without conv1 / relu"]
    assert list(found["effect"]) == pytest.approx([trials["test_accuracy"].diff()[1]] * 2 + [0])
    assert list(found["p_adjusted"]) == list(found["p_value"])
    for question, needs in {"factors": "ablate.design: factorial", "sites": "every subset"}.items():
        with pytest.raises(ablation.BadInput, match=needs):
            ablation.effects("study", of=question, store=tmp_path)
    assert "without conv1" in command("effects", "study", "--store", tmp_path).stdout


def test_each_arm_gets_its_own_best_rate_from_other_seeds_and_an_edge_is_flagged(study_file, tmp_path):
    seeds = set()

    def accuracy(settings, seed):
        seeds.add(seed)
        best = {4: 0.004, 1: 0.1, 9: 0.1}[settings["activation.order"]]
        if settings["activation.order"] == 9 and (settings["train.lr"], seed) == (0.016, 1001):
            return None
        return 0.9 - abs(math.log10(settings["train.lr"] / best)) / 10

    run_ablation_on(
        study_file("ablate: {vary: {activation.order: [1, 9]}, tune_lr: true}"), tmp_path, accuracy
    )
    found = ablation.effects("study", store=tmp_path, output=tmp_path / "effects.md")
    assert list(ablation.trials("study", store=tmp_path)["train.lr"]) == [0.004, 0.016, 0.008]
    assert list(found["rate_at_edge"]) == [True, False]
    assert "| 0.016 (edge) |" in (tmp_path / "effects.md").read_text()
    assert seeds == {1000, 1001, *range(2000, 2005)}
    assert len(ablation.trials("study.rates", store=tmp_path)) == 15


NAMES = ["=1+1", "-bn", "[a]_b & 50% $x^2$ \\bf{c}", "<b>|*x*|</b>"]


def test_names_stay_text_in_every_table(study_file, tmp_path):
    arms = "".join(f"\n    '{name}': {{model.width: {index + 2}}}" for index, name in enumerate(NAMES))
    run_ablation_on(study_file(f"ablate:\n  arms:{arms}"), tmp_path, lambda *given: 0.5 + wobble(*given))
    for suffix in ("csv", "md", "tex", "parquet"):
        ablation.effects("study", store=tmp_path, output=tmp_path / f"out.{suffix}")
    assert list(pd.read_parquet(tmp_path / "out.parquet")["arm"]) == NAMES
    read = pd.read_csv(tmp_path / "out.csv")
    assert list(read["arm"]) == ["'=1+1", "'-bn", *NAMES[2:]]
    assert read["ci_low"].dtype == float
    assert r"| \<b\>\|\*x\*\|\</b\> |" in (tmp_path / "out.md").read_text()
    latex = (tmp_path / "out.tex").read_text()
    assert r"{[}a{]}\_b \& 50\% \$x\textasciicircum{}2\$ \textbackslash{}bf\{c\} &" in latex


def test_an_arm_is_not_blamed_for_a_reference_that_diverged(study_file, tmp_path):
    def accuracy(settings, seed):
        return None if (settings["activation.kind"], seed) == ("an", 2001) else 0.5

    run_ablation_on(study_file("ablate: {controls: wider}"), tmp_path, accuracy)
    ablation.effects("study", store=tmp_path, output=tmp_path / "out.md")
    verdicts = [line.split("|")[-2].strip() for line in (tmp_path / "out.md").read_text().splitlines()[2:]]
    assert verdicts == ["1 diverged", "the reference diverged"]


def test_a_lower_error_is_the_better_effect():
    scores = {"arm": {0: 0.010, 1: 0.011, 2: 0.012}, "reference": {0: 0.020, 1: 0.0212, 2: 0.0221}}
    assert compare([{"arm": 1, "reference": -1}], scores, 1e-12, sign=-1)["verdict"].tolist() == ["better"]


@pytest.mark.parametrize("sign", [1, -1])
def test_pace_counts_the_epochs_to_a_level_that_both_runs_reach(sign):
    def runs(*curves):
        return {
            seed: History([sign * each for each in curve], 10.0 * len(curve))
            for seed, curve in enumerate(curves)
        }

    histories = {
        "reference": runs([1, 2, 3, 4, 5], [1, 2, 3, 5, 4], [1, 2, 3, 4, 4]),
        "fast": runs([5, 6, 7, 8, 9], [5, 6, 7, 8, 9], [4, 6, 7, 8, 9]),
        "poor": runs(*[[0, 0, 0, 0, 2]] * 3),
        "broken": runs([9], [], [9]),
    }
    found = pace([{"name": name, "config": name} for name in [*histories, "absent"]], histories, sign)
    assert found["verdict"].tolist() == ["better", "worse", "diverged", "untrained"]
    columns = ["level", "epochs", "reference_epochs", "effect", "seconds"]
    assert found[columns].iloc[0].tolist() == pytest.approx([sign * 14 / 3, 1, 13 / 3, -10 / 3, 10])
    assert found[columns].iloc[1].tolist() == pytest.approx([sign * 2, 5, 2, 3, 50])
