import itertools
import random
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ablation.nn.cost import count_parameters
from ablation.search.enumeration import every_config, random_value
from ablation.spec.census import count_configs, extreme_networks
from ablation.spec.domains import Choices, Range
from ablation.spec.settings import SETTING_KEYS
from ablation.spec.shape import DataShape
from ablation.spec.space import OutsideSpace, Space, config_of
from tests.helpers import make_config

SHAPE = DataShape(3, 32, 32, 10)


def make_space(**given):
    """Keys without their section; a tuple offers choices."""
    keys = {key.partition(".")[2]: key for key in SETTING_KEYS}
    return Space(
        {keys[name]: Choices(each) if isinstance(each, tuple) else each for name, each in given.items()}
    )


def some(*values):
    return st.lists(st.sampled_from(values), min_size=1, max_size=2, unique=True).map(tuple)


def drawing_from(**strategies):
    """Spaces that name a few of these settings."""
    named = st.lists(st.sampled_from(sorted(strategies)), min_size=3, max_size=7, unique=True)
    return named.flatmap(lambda names: st.builds(make_space, **{name: strategies[name] for name in names}))


spaces = drawing_from(
    family=some("lenet", "convnet"),
    width=some(0.01, 0.5, 1.0, 1.001),
    depth1=some(1, 2),
    width2=some(3, 16),
    dense=some(0, 1, 30),
    kind=some("relu", "an", "polynomial", "inhibition"),
    sites=st.just(("any",)) | some("all", "conv", "conv1_2", "dense1", "dense", "conv2+conv1"),
    order=some(1, 4, 9),
    orders=st.just(("any",)) | some("conv=4", "conv1=1+dense=9", "all=2"),
    kernel=some(1, 3),
    dense_form=some("shared", "bottleneck"),
    window=some(3, 5),
    optimizer=some("adamw", "sgd"),
    momentum=some(0.5, 0.9),
) | st.builds(
    make_space,
    depth=some(1, 2),
    kind=some("relu", "an", "polynomial"),
    sites=st.just(("any",)) | some("all", "conv1_2", "dense"),
    order=some(1, 4, 9),
    orders=st.just(("any",)) | some("conv=4", "conv1=1+dense=9", "all=2"),
    dense_form=some("shared", "bottleneck"),
)


def brute_force(space):
    dimensions = space.dimensions
    points = itertools.product(*(domain.values for domain in dimensions.values()))
    configs = (space.draw(dict(zip(dimensions, point, strict=True)).__getitem__) for point in points)
    return {config.identity: config for config in configs}


@given(spaces, st.integers(100, 60_000))
def test_count_walk_and_extremes_agree_with_trying_every_point(space, limit):
    configs = brute_force(space)
    sizes = {identity: count_parameters(config.network, SHAPE) for identity, config in configs.items()}
    assert count_configs(space) == len(configs)
    walked = every_config(space, lambda network: count_parameters(network, SHAPE) <= limit)
    assert sorted(config.identity for config in walked) == sorted(i for i in sizes if sizes[i] <= limit)
    extremes = [count_parameters(network, SHAPE) for network in extreme_networks(space)]
    assert (min(extremes), max(extremes)) == (min(sizes.values()), max(sizes.values()))


@given(spaces, st.integers(0, 1000))
def test_a_config_is_found_again_from_its_settings(space, seed):
    generator = random.Random(seed)
    config = space.draw(lambda key: random_value(space.dimensions[key], generator))
    again = space.draw(space.locate(config.settings).__getitem__)
    assert again == config == config_of(config.settings)


def test_a_config_outside_the_space_names_the_key():
    with pytest.raises(OutsideSpace, match=r"train\.epochs"):
        make_space().locate(make_config(epochs=3).settings)
    with pytest.raises(OutsideSpace, match=r"activation\.kind"):
        make_space().locate(make_config(sites=None).settings)
    with pytest.raises(OutsideSpace, match=r"activation\.sites"):
        make_space().locate(make_config(sites=("conv1",)).settings)


def test_settings_that_do_nothing_are_not_asked_for():
    space = make_space(kind=("relu", "an"), sites=("any",), depth=(1, 2), order=Range(1, 9, step=1))
    asked = []

    def pick(key):
        asked.append(key)
        return "an" if key == "activation.kind" else space.dimensions[key].values[0]

    config = space.draw(pick)
    sites = [key.rpartition(".")[2] for key in asked if key.startswith("activation.sites")]
    assert sites == ["conv1", "conv2", "dense1"]
    assert "activation.order" not in asked
    assert (config.settings["activation.kind"], config.settings["activation.order"]) == ("relu", None)


def test_identities_never_change():
    """Stored runs are found by these."""
    assert make_config().identity == "cf0f1681ae752584a1ca223f4d7a5d50"
    assert make_config(sites=None).identity == "79d2cf3c12be56f13083419e0f79a199"


configs = st.builds(
    make_config,
    width=st.sampled_from([0.5, 1.0, 1.001]),
    depth=st.integers(1, 2),
    sites=st.sampled_from([None, "all", ("conv1",)]),
    order=st.integers(3, 4),
    orders=st.sampled_from([None, "conv1=3"]),
    kind=st.sampled_from(["an", "attention"]),
    width1=st.sampled_from([None, 6]),
    momentum=st.sampled_from([0.5, 0.9]),
    dropout=st.sampled_from([0, 0.0, -0.0, 0.1]),
)


@given(st.lists(configs, min_size=8, max_size=8))
def test_identity_is_the_resolved_network_and_the_training(several):
    for one, other in itertools.combinations(several, 2):
        assert (one.identity == other.identity) == (replace(one, model=None) == replace(other, model=None))


def test_every_setting_that_does_something_changes_the_identity():
    changes = [
        {"family": "convnet"}, {"width": 2.0}, {"depth": 2}, {"dense": 0}, {"batch_norm": True},
        {"family": "vgg"}, *({"family": "vgg", f"{size}{stage}": 1} for size in ("width", "depth") for stage in range(1, 6)),
        {"sites": None}, {"sites": "conv1"}, {"order": 5}, {"orders": "conv=5"}, {"init": "random"}, {"bound": "none"},
        {"constant_term": False}, {"kernel": 3}, {"dense_form": "shared"}, {"kind": "polynomial"},
        {"kind": "inhibition"}, {"kind": "inhibition", "window": 5}, {"kind": "inhibition", "scale": 1},
        {"kind": "noisy"}, {"kind": "noisy", "noise": 1},
        {"epochs": 5}, {"batch_size": 5}, {"lr": 0.5}, {"weight_decay": 0.5}, {"dropout": 0.5}, {"clip": 0.5},
        {"optimizer": "sgd"}, {"optimizer": "sgd", "momentum": 0.5}, {"schedule": "step"},
        {"label_smoothing": 0.1}, {"flip": True}, {"crop": 1},
    ]  # fmt: skip
    assert {name for each in changes for name in each} == {key.split(".")[1] for key in SETTING_KEYS}
    assert len({make_config(**each).identity for each in [{}, *changes]}) == 1 + len(changes)


def test_open_settings_follow_the_family_and_the_optimiser():
    space = make_space(family=("lenet", "vgg"), optimizer=("adamw", "sgd"), dropout=(0.3,))
    found = {
        (each.model.family, each.train.optimizer): (
            each.train.lr,
            each.train.weight_decay,
            each.train.dropout,
        )
        for each in brute_force(space).values()
    }
    assert found == {
        ("lenet", "adamw"): (4e-3, 0.1, 0.3),
        ("vgg", "adamw"): (3e-4, 0.1, 0.3),
        ("lenet", "sgd"): (0.1, 5e-4, 0.3),
        ("vgg", "sgd"): (0.1, 5e-4, 0.3),
    }


def test_a_size_left_to_the_family_is_found_among_sizes_that_are_spelled_out():
    assert make_space(width1=(4, 6)).locate(make_config().settings)["model.width1"] == 6
    with pytest.raises(OutsideSpace, match=r"model\.width1"):
        make_space().locate(make_config(width1=4).settings)


def test_a_vast_space_under_a_tight_limit_is_walked_without_listing_it():
    sizes = {f"width{stage}": Range(1, 2000, step=1) for stage in (1, 2, 3)}
    space = make_space(
        family=("convnet",), sites=("any",), orders=("any",), order=Range(1, 9, step=1), **sizes
    )
    assert count_configs(space) is None
    walk = every_config(space, lambda network: count_parameters(network, SHAPE) <= 150, random.Random(0))
    assert count_parameters(next(walk).network, SHAPE) <= 150
