"""Array names, units, targets and copies, none of which may change a result silently."""

import io
import zipfile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import load_diabetes

import ablation
from ablation.data import memory
from ablation.data.arrays import from_arrays, read_npz
from ablation.data.dataset import split_source
from ablation.errors import Note
from tests.helpers import image_arrays

CLEAN = image_arrays()
X, Y = CLEAN["x_train"], CLEAN["y_train"]


def split_arrays(arrays, limit=None):
    return split_source(from_arrays(arrays), 0.1, limit)


@pytest.mark.parametrize(
    "names",
    [
        "train_images train_labels test_images test_labels", "X y X_test y_test", "trainX trainY testX testY",
        "Xtrain Ytrain Xtest Ytest", "training_data training_targets testing_data testing_targets",
    ],
)  # fmt: skip
def test_common_array_names(names):
    assert (
        split_arrays(dict(zip(names.split(), CLEAN.values(), strict=True))).digest
        == split_arrays(CLEAN).digest
    )


@pytest.mark.parametrize("names", ["val_images val_labels", "x_valid y_valid", "X_dev y_dev"])
def test_validation_array_names(names):
    arrays = {"x_train": X, "y_train": Y} | dict(zip(names.split(), list(CLEAN.values())[2:], strict=True))
    assert np.array_equal(split_arrays(arrays).validation.images, CLEAN["x_test"])


def test_positional_array_names():
    assert split_arrays({"arr_0": X, "arr_1": Y}).digest == split_arrays({"x_train": X, "y_train": Y}).digest


@pytest.mark.parametrize(
    "extra", [{"unseen": X[:50]}, {"test_idx": np.arange(9)}, {"split": Y % 2}, {"images": X, "data": X}]
)
def test_possible_split_is_not_ignored(extra):
    with pytest.raises(ablation.BadInput, match=next(iter(extra))):
        split_arrays({"X": X, "y": Y} | extra)


def test_bytes_and_fractions_are_reconciled():
    fractions = CLEAN | {"x_train": X / 255, "x_test": CLEAN["x_test"] / 255}
    assert split_arrays(CLEAN | {"x_test": fractions["x_test"]}).digest == split_arrays(CLEAN).digest
    assert split_arrays(CLEAN | {"x_train": fractions["x_train"]}).digest == split_arrays(fractions).digest


@pytest.mark.parametrize(
    "convert",
    [lambda x: 2 * x - 1, lambda x: (x - x.mean()) / x.std(), lambda x: x - 0.5, lambda x: x * 65_535],
)
def test_other_units_are_refused(convert):
    with pytest.raises(ablation.BadInput, match=r"in x_test, and from 0 to 0\.8745 in its training images"):
        split_arrays(CLEAN | {"x_train": X / 255, "x_test": convert(CLEAN["x_test"] / 255)})


@given(st.integers(0, 10**6), st.integers(1, 40))
def test_same_distribution_is_accepted(seed, test_count):
    generator = np.random.default_rng(seed)
    images = generator.lognormal(0, 1, (100 + test_count, 6, 6)) * generator.uniform(
        0.5, 1.5, (100 + test_count, 1, 1)
    )
    source = from_arrays({"x_train": images[:100], "x_test": images[100:]}, labelled=False)
    assert np.array_equal(source.test.images[..., 0], images[100:].astype(np.float32))


def test_offset_beyond_float32_is_refused():
    with pytest.raises(ablation.BadInput, match="subtract their offset"):
        split_arrays({"x_train": X.astype(np.int64) + 2**31, "y_train": Y})


@pytest.mark.parametrize(
    "targets",
    [load_diabetes().target[:400], np.random.default_rng(0).normal(45, 12, 400).astype(int), np.arange(400)],
    ids=["diabetes", "ages", "identifiers"],
)
def test_continuous_targets_are_refused(targets):
    with pytest.raises(ablation.BadInput, match="continuous targets in y_train"):
        from_arrays({"x_train": X, "y_train": targets})
    for arrays in ({"y_train": targets.astype(str)}, {"y_train": targets, "classes": np.unique(targets)}):
        assert len(from_arrays({"x_train": X} | arrays).classes) == len(set(targets))


@pytest.mark.parametrize("labels", [np.arange(400) % 100 * 7, np.minimum(np.arange(400), 60)])
def test_many_classes_are_accepted(labels):
    assert len(from_arrays({"x_train": X, "y_train": labels}).classes) == len(set(labels))


@given(st.lists(st.integers(1, 6), min_size=40, max_size=90), st.sampled_from([1, 300]), st.integers(0, 99))
def test_copies_stay_in_one_split(copy_counts, blank_count, seed):
    rows = np.random.default_rng(seed).permutation(
        np.repeat(np.arange(len(copy_counts) + 1), [blank_count, *copy_counts])
    )
    dataset = split_arrays({"x_train": X[rows], "y_train": np.arange(len(rows)) % 3})
    splits = [
        {image.tobytes() for image in split.images}
        for split in (dataset.train, dataset.validation, dataset.test)
    ]
    assert sum(map(len, splits)) == len(set.union(*splits)) == len(copy_counts) + 1
    assert sum(dataset.image_counts.values()) == len(rows) and not dataset.overlap
    assert blank_count > 1 or 0 <= dataset.image_counts["test"] - round(0.2 * len(rows)) < 6


def test_overlap_of_supplied_splits_is_reported(tmp_path):
    arrays = CLEAN | {"x_test": np.concatenate([X[:30], CLEAN["x_test"][30:]])}
    with pytest.warns(Note, match="30 of the 200 test images are copies"):
        ablation.plan({"name": "s", "data": {"source": arrays}}, store=tmp_path)


def test_file_larger_than_memory_is_refused_unread(tmp_path):
    np.lib.format.write_array_header_1_0(
        header := io.BytesIO(), {"descr": "|u1", "fortran_order": False, "shape": (10**9, 64, 64)}
    )
    with zipfile.ZipFile(tmp_path / "data.npz", "w") as archive:
        archive.writestr("x_train.npy", header.getvalue())
    with pytest.raises(ablation.BadInput, match=r"takes 4,096\.0 GB, over half of"):
        read_npz(tmp_path / "data.npz")


@pytest.mark.parametrize(
    ("membership", "file"),
    [("0::/job/step", "job/memory.max"), ("4:memory:/job", "memory/job/memory.limit_in_bytes")],
)
def test_memory_limit_of_cgroup(tmp_path, monkeypatch, membership, file):
    (tmp_path / "cgroup").write_text(membership)
    (tmp_path / file).parent.mkdir(parents=True)
    (tmp_path / file).write_text("1000000\n")
    (tmp_path / "memory.max").write_text("max\n")
    monkeypatch.setattr(memory, "_CGROUP_MEMBERSHIP", tmp_path / "cgroup")
    monkeypatch.setattr(memory, "_CGROUP_ROOT", tmp_path)
    assert memory.get_memory_limit() == 1_000_000
