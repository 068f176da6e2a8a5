"""Whatever a study file holds, reading it ends in a plan or in a clear error."""

import json
import re
from pathlib import Path

import jsonschema
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

import ablation
from ablation.spec.settings import SETTING_KEYS, AblateSettings
from ablation.spec.study import SECTIONS, read_study

STUDIES = sorted(Path(__file__).parents[1].glob("search_spaces/**/*.yaml"))
KEYS = [
    *(f"{name}.{key}" for name, section in (SECTIONS | {"ablate": AblateSettings}).items() for key in section.model_fields),
    *SECTIONS, "ablate", "name", "task", "seeds", "weights", "published", "model.args.x", "ablate.arms.a",
]  # fmt: skip
WORDS = [
    "relu",
    "an",
    "any",
    "all",
    "none",
    "conv",
    "dense",
    "conv1",
    "conv1=2",
    "vgg",
    "unet",
    "grid",
    "true",
    "sites",
    "wider",
    "factorial",
    "a.py:b",
    "x:y",
    "*",
    "+",
    ".",
    "digits",
    "denoise",
]
NUMBERS = st.sampled_from(
    [0, 1, 2, 3, 7, -1, 0.5, 1e-3, 1e-320, 1e308, 10**30, "1e999", "nan", "50_000", "0x10", "٣"]
)
SCALARS = st.one_of(NUMBERS, st.sampled_from(WORDS), st.none(), st.booleans(), st.text(max_size=4))
NAMES = st.sampled_from(
    [*SETTING_KEYS, "low", "high", "log", "step", "study", "trial", "model", "conv1", "parameters", ""]
)
RANGES = st.fixed_dictionaries(
    {"low": NUMBERS, "high": NUMBERS}, optional={"log": st.booleans(), "step": NUMBERS}
)
VALUES = st.recursive(
    st.one_of(SCALARS, RANGES),
    lambda each: st.lists(each, max_size=3) | st.dictionaries(NAMES, each, max_size=2),
    max_leaves=4,
)


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return tmp_path_factory.mktemp("reader") / "s.yaml"


def assert_clear(read, file):
    try:
        read(file)
    except ablation.BadInput as error:
        assert re.match(rf"{re.escape(str(file))}:\d+: \S", str(error))


@settings(max_examples=1500)
@given(
    st.dictionaries(st.sampled_from(KEYS), VALUES, min_size=1, max_size=2),
    st.sampled_from([json.dumps, yaml.safe_dump]),
)
def test_any_value_under_any_key(file, changes, dump):
    study = {"name": "x", "data": {"source": "digits"}}
    for key, value in changes.items():
        section, (*parents, leaf) = study, key.split(".")
        for parent in parents:
            section[parent] = dict(section[parent]) if isinstance(section.get(parent), dict) else {}
            section = section[parent]
        section[leaf] = value
    file.write_text(dump(study))
    assert_clear(ablation.plan, file)


PIECES = st.sampled_from(
    [
        *b"- : , [ ] { } & * ! | > ' \" % @ # ? << !!binary \\U99999999 \\ud800".split(),
        b"\n",
        b"\t",
        b"\0",
        b"\xff",
        b"",
    ]
)


@settings(max_examples=1000)
@given(
    st.sampled_from(STUDIES),
    st.lists(st.tuples(st.floats(0, 1), st.integers(0, 9), PIECES), min_size=1, max_size=3),
)
def test_any_slip_of_the_hand(file, study, slips):
    text = study.read_bytes()
    for place, removed, piece in slips:
        text = text[: (at := int(place * len(text)))] + piece + text[at + removed :]
    file.write_bytes(text)
    assert_clear(read_study, file)


def test_json_as_editors_save_it(tmp_path):
    study = {"$schema": "x", "name": "é \U0001f52c", "data": {"source": "digits"}, "train": {"lr": 1e-5}}
    (file := tmp_path / "s.json").write_text(json.dumps(study, indent="\t"), "utf-8-sig")
    found = read_study(file)
    assert (found.settings.name, found.given["train.lr"].values) == (study["name"], (1e-5,))


def test_the_schema_takes_every_bundled_study_and_the_starter_but_no_mistake(tmp_path):
    starter = ablation.init(tmp_path / "no: 1.yaml")
    assert ablation.plan(starter).name == "no: 1"
    validator = jsonschema.Draft202012Validator(json.loads((tmp_path / "study.schema.json").read_text()))
    validator.check_schema(validator.schema)
    for path in (starter, *STUDIES):
        # PyYAML alone takes 1e-3 for text.
        validator.validate(yaml.safe_load(re.sub(r"\b(\d)e-", r"\1.0e-", path.read_text())))
    for mistake in (
        {"activation": {"oder": 2}},
        {"activation": {"order": [12]}},
        {"train": {"lr": {"low": 1}}},
    ):
        assert not validator.is_valid({"name": "x", "data": {"source": "digits"}} | mistake)
    with pytest.raises(ablation.BadInput, match="File exists"):
        ablation.init(starter)
    assert ablation.plan(ablation.init(tmp_path / "t.yaml", like="table-1")) == ablation.plan("table-1")
