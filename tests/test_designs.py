"""From `ablate` to arms."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

import ablation
from ablation.api.planning import CheckedStudy
from ablation.search import controls
from ablation.store.record import Record
from tests.helpers import add_study


@pytest.fixture
def arms_of(tmp_path):
    def read(text, *overrides):
        (path := tmp_path / "a.yaml").write_text(f"name: a\ndata: {{source: cifar10}}\n{text}")
        read.checked = CheckedStudy(path, overrides, tmp_path)
        return {arm.name: arm for arm in read.checked.arms}

    return read


def test_every_kind_of_arm_is_planned_with_its_parameters(arms_of):
    arms_of(
        "ablate:\n  vary: {activation.order: [1, 4, 7], activation.init: taylor_sigmoid}\n"
        "  leave_out: sites\n  controls: [wider, deeper]\n  arms: {relu: {activation.kind: ReLU}}"
    )
    plan = arms_of.checked.plan
    assert [(arm.arm, arm.parameters) for arm in plan.arms] == [
        ("reference", 45_456), ("order=1", 41_238), ("order=7", 49_674), ("init=taylor_sigmoid", 45_456),
        ("without conv1", 45_246), ("without conv2", 44_096), ("without dense1", 38_976),
        ("wider", 46_122), ("deeper", 45_356), ("relu", 37_406),
    ]  # fmt: skip
    assert (plan.configs, plan.seeds, plan.parameters) == (10, 5, {"min": 37_406, "max": 49_674})
    assert plan.arms[8].note == "ReLU of width 1 and depth 4, -0.2% parameters"


def test_a_factorial_crosses_the_levels_with_the_references(arms_of):
    arms = arms_of("ablate: {design: factorial, vary: {activation: {kind: relu, order: {low: 1, high: 2}}}}")
    assert list(arms) == [
        "reference",
        "order=1",
        "order=2",
        "kind=relu",
        "kind=relu, order=1",
        "kind=relu, order=2",
    ]
    assert arms["kind=relu, order=2"].note == "the same config as kind=relu"
    assert arms_of.checked.plan.trials == 4


def test_sites_follow_the_depth_and_any_is_every_subset(arms_of):
    arms = arms_of("ablate: {vary: {model.depth: 2, activation.sites: any}}")
    assert len(arms["depth=2"].config.network.activation.sites) == 5
    assert arms["sites=none"].config.network.activation is None
    assert len({arm.config.identity for arm in arms.values()}) == len(arms) == 9


def test_set_reaches_into_ablate(arms_of):
    arms = arms_of(
        "ablate: {vary: {activation.order: [1]}}",
        "ablate.vary.activation.order=[2, 3]",
        "ablate.controls=wider",
    )
    assert list(arms) == ["reference", "order=2", "order=3", "wider"]


def test_an_earlier_trial_is_the_reference_but_for_what_the_file_says(arms_of, tmp_path):
    add_study(Record(tmp_path, create=True), "search", [(1, [0.5]), (2, [0.6])])
    arms = arms_of("train: {epochs: 3}\nablate: {reference: {study: search, trial: 1}, controls: wider}")
    settings = arms["reference"].config.settings
    assert (settings["model.width"], settings["activation.kind"], settings["train.epochs"]) == (
        1.125,
        "an",
        3,
    )
    with pytest.raises(ablation.BadInput, match=r"a\.yaml:3: ablate\.reference\.trial is no trial of search"):
        arms_of("ablate: {reference: {study: search, trial: 2}, controls: wider}")


@pytest.mark.parametrize(
    ("written", "rates"),
    [("yes", (0.001, 0.002, 0.004, 0.008, 0.016)), ("false", ()), ("[1e-2, 1e-3]", (0.001, 0.01)), ("{low: 1e-4, high: 1e-2, points: 3}", (1e-4, 1e-3, 1e-2))],
)  # fmt: skip
def test_rates_to_tune(arms_of, written, rates):
    arms_of(f"ablate: {{controls: wider, tune_lr: {written}}}")
    assert (arms_of.checked.plan.rates, arms_of.checked.plan.tuning_runs) == (rates, 4 * len(rates))


def size(width, depth):
    return round(40 * width) ** 2 + 10 * depth * round(20 * width)


@given(st.integers(3, 30), st.integers(1, 4), st.floats(1.01, 1.6))
def test_a_control_is_as_near_as_any_that_there_is(tenths, depth, growth):
    width = tenths / 10
    target = round(size(width, depth) * growth)

    def miss(width, depth):
        return abs(size(width, depth) - target) / target

    widths = [step / 200 for step in range(1, 1000)]
    arguments = lambda width, added: size(width, depth + added), target, width, depth
    assert miss(controls.wider(*arguments)[0], depth) <= min(miss(each, depth) for each in widths)
    found, added = controls.deeper(*arguments)
    assert added > 0
    assert miss(found, depth + added) <= max(
        0.02, min(miss(each, deep) for each in widths for deep in range(depth + 1, 9))
    )


def test_a_control_that_misses_says_by_how_much(arms_of):
    arms = arms_of("model: {width: 0.15}\nactivation: {order: 9, sites: conv2}\nablate: {controls: wider}")
    target, found = (arm.parameters for arm in arms_of.checked.plan.arms)
    assert f"{found / target - 1:+.1%} parameters, since none is within 2%" in arms["wider"].note


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("ablate:", ":3: ablate has no arm but the reference"),
        ("search: {trials: 3}\nablate: {controls: wider}", ":4: ablate stands in place of search"),
        ("model: {width: [1, 2]}\nablate: {controls: wider}", ":3: model.width takes one value in an ablation"),
        ("activation: {sites: any}\nablate: {controls: wider}", ":3: activation.sites takes one value"),
        ("ablate:\n  control: wider", ":4: ablate.control is not a key; did you mean controls?"),
        ("ablate:\n  controls: [wide]", ":4: ablate.controls should be 'wider' or 'deeper'; got 'wide'"),
        ("ablate:\n  vary:\n    activation.oder: [1]", ":5: ablate.vary.activation.oder is not a key; did you mean activation.order?"),
        ("ablate:\n  vary:\n    activation.order:\n    - 1\n    - 10", ":7: ablate.vary.activation.order should be less than or equal to 9"),
        ("ablate:\n  vary: {activation.order: 4}", ":4: ablate.vary.activation.order has no value but the reference's"),
        ("ablate:\n  vary: {model.width: {low: 1, high: 2}}", ":4: ablate.vary.model.width is continuous"),
        ("ablate:\n  vary: {activation.sites: [conv3]}", ":4: ablate.vary.activation.sites names 'conv3'"),
        ("ablate:\n  vary: [activation.order]", ":4: ablate.vary must hold keys"),
        ("activation: {kind: relu}\nablate:\n  vary: {activation.order: 2}", ":5: ablate.vary.activation.order does nothing"),
        ("activation: {kind: relu}\nablate:\n  controls: wider", ":5: ablate.controls needs a reference with activation networks"),
        ("activation: {kind: relu}\nablate:\n  leave_out: sites", ":5: ablate.leave_out needs a reference"),
        ("model: {depth: 8}\nablate:\n  controls: deeper", ":5: ablate.controls cannot go deeper than 8"),
        ("ablate:\n  design: factorial\n  controls: wider", ":4: ablate.design is factorial, which needs"),
        ("ablate:\n  arms:\n    reference: {model.width: 2}", ":5: ablate.arms.reference has the name of another arm"),
        ("ablate:\n  arms:\n    a: {}", ":5: ablate.arms.a changes no setting"),
        ('ablate:\n  arms:\n    "a\\e": {model.width: 2}', ":4: ablate.arms should hold no control characters"),
        ("ablate:\n  arms:\n    a: {model.width: [1, 2]}", ":5: ablate.arms.a.model.width should be a valid number"),
        ("ablate:\n  arms:\n    a: {activation.sites: conv1_2}", ":5: ablate.arms.a.activation.sites names 'conv1_2'"),
        ("ablate:\n  tune_lr: true\n  vary: {train.lr: 0.1}", ":5: ablate.vary.train.lr cannot be set"),
        ("ablate:\n  controls: wider\n  tune_lr: 0.01", ":5: ablate.tune_lr takes true, a list of rates"),
        ("ablate:\n  controls: wider\n  tune_lr: [0.01]", ":5: ablate.tune_lr needs 2 to 20 different rates"),
        ("ablate:\n  controls: wider\n  tune_lr: {low: 1, high: 0.1}", ":5: ablate.tune_lr has low 1 above high 0.1"),
        ("ablate:\n  controls: wider\n  reference: {study: gone, trial: 0}", ":5: ablate.reference.study cannot be used"),
        ("model: {depth: 8}\nablate: {vary: {activation.sites: any}}", ":4: ablate makes 131,072 arms, and the limit is 1,000"),
        ("ablate: {design: factorial, vary: {train.epochs: {low: 1, high: 9000}, train.batch_size: {low: 1, high: 9000}}}", ":3: ablate makes 81,000,000 arms"),
    ],
)  # fmt: skip
def test_a_mistake_is_named_with_its_line(arms_of, text, error):
    with pytest.raises(ablation.BadInput) as raised:
        arms_of(text)
    assert f"a.yaml{error}" in str(raised.value)


@pytest.mark.parametrize(
    ("model", "depths"),
    [("{family: vgg, width: 0.1}", [2, 2, 3, 3, 3]), ("{family: convnet, depth: 2, depth1: 1}", [1, 2, 2])],
)
def test_controls_keep_the_proportions_of_uneven_stages(study_file, model, depths):
    path = study_file(f"model: {model}\nablate: {{controls: [wider, deeper]}}")
    _, wider, deeper = (arm.config.network.layout.depths for arm in CheckedStudy(path, ()).arms)
    assert list(wider) == depths
    assert len({grown - usual for grown, usual in zip(deeper, depths, strict=True)}) == 1
    assert deeper > wider


def test_a_setting_left_to_the_family_counts_as_the_references_level(study_file):
    path = study_file(
        "model: {family: convnet}\nablate: {vary: {train.lr: [0.008, 0.02], model.width2: [20, 9]}}"
    )
    assert [arm.arm for arm in ablation.plan(path).arms] == ["reference", "lr=0.02", "width2=9"]
