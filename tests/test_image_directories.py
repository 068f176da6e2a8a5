"""Directory layouts and image encodings that must not be misread."""

import shutil

import imagecodecs
import numpy as np
import pytest
from PIL import Image

import ablation
from ablation.data.loading import load_arrays, load_dataset
from ablation.errors import Note
from ablation.spec.settings import DataSettings
from tests.helpers import image_arrays, write_folder

ARRAYS = image_arrays(count=40)


def read_dataset(directory, task="classify"):
    return load_dataset(DataSettings(source=str(directory)), task, directory)


def read_arrays(directory, **settings):
    return load_arrays(DataSettings(source=str(directory), **settings), "classify", directory)


def move(directory, source, target):
    (directory / source).rename(staging := directory / "staging")
    (directory / target).parent.mkdir(parents=True, exist_ok=True)
    staging.rename(directory / target)


def write_images(directory, images, suffix="png"):
    """Two classes, in which the images keep their order."""
    for index, image in enumerate(images):
        (file := directory / "ab"[2 * index // len(images)] / f"{index:03}.{suffix}").parent.mkdir(
            exist_ok=True
        )
        imagecodecs.imwrite(file, image)


@pytest.fixture
def clean(tmp_path):
    write_folder(tmp_path, ARRAYS)
    return read_dataset(tmp_path)


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("training_set", "test_set"), ("train2017", "test2017"), ("train/train", "test/test"),
        ("seg_train/seg_train", "seg_test/seg_test"), ("TrainSet", "TestSet"), ("Training Data", "evaluation"),
        ("train/images", "test/images"), ("archive/data/trainset", "archive/data/holdout"),
    ],
)  # fmt: skip
def test_split_names(tmp_path, clean, train, test):
    move(tmp_path, "train", train)
    move(tmp_path, "test", test)
    dataset = read_dataset(tmp_path)
    assert (dataset.digest, dataset.classes) == (clean.digest, tuple("abcd"))


def test_validation_split_name(tmp_path, clean):
    move(tmp_path, "test", "val2017")
    assert np.array_equal(read_dataset(tmp_path).validation.images, clean.test.images)


def test_splits_inside_classes(tmp_path, clean):
    for directory in list(tmp_path.glob("*/*")):
        move(tmp_path, directory, f"{directory.name}/{directory.parent.name}")
    assert read_dataset(tmp_path).digest == clean.digest


@pytest.mark.parametrize("target", ["test", "test/test", "test/unknown", "predict"])
def test_unlabelled_directory_is_ignored(tmp_path, clean, target):
    expected = read_dataset(tmp_path / "train")
    move(tmp_path, "test/a", "unlabelled")
    shutil.rmtree(tmp_path / "test")
    move(tmp_path, "unlabelled", target)
    with pytest.warns(Note, match="has no class directories"):
        assert read_dataset(tmp_path).digest == expected.digest


def test_unrecognised_splits_are_refused(tmp_path, clean):
    move(tmp_path, "train", "entrenamiento")
    move(tmp_path, "test", "prueba")
    with pytest.raises(ablation.BadInput, match="ambiguous: entrenamiento and prueba"):
        read_dataset(tmp_path)
    for name in ("entrenamiento", "prueba"):
        move(tmp_path, name, f"train/{name}")
    assert read_dataset(tmp_path).classes == ("entrenamiento", "prueba")


def test_unusual_class_names(tmp_path):
    names = ["__background__", "bullet_train", "test_tube", "train"]
    write_folder(tmp_path, ARRAYS, names, ["train"])
    assert read_dataset(tmp_path / "train").classes == tuple(names)


@pytest.mark.parametrize("suffix", ["", ".jp2", ".tga", ".pcx", ".png_large"])
def test_unusual_image_types(tmp_path, clean, suffix):
    for file in list(tmp_path.glob("train/a/*")):
        with Image.open(file) as image:
            image.save(file.with_suffix(suffix), None if len(suffix) == 4 else "PNG")
        file.unlink()
    assert read_dataset(tmp_path).digest == clean.digest


def write_pages(file):
    Image.new("L", (16, 16)).save(file, save_all=True, append_images=[Image.new("L", (16, 16), 9)])


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda root: (root / "train/e").symlink_to("/absent/e"), "train/e, a broken link to /absent/e"),
        (lambda root: (root / "train/a/x.png").symlink_to("/absent/x.png"), "x.png, a broken link"),
        (lambda root: (root / "train/a/scan.dcm").write_bytes(b"0"), r"\.dcm images are not supported"),
        (lambda root: write_pages(root / "train/a/stack.tif"), "stack of several pages"),
        (lambda root: shutil.copytree(root / "train/a", root / "train/.22"), r"hidden directory .*\.22"),
        (lambda root: shutil.copytree(root / "train", root / "train_extra"), "both train and train_extra"),
    ],
)  # fmt: skip
def test_unreadable_entries_are_refused(tmp_path, clean, damage, message):
    damage(tmp_path)
    with pytest.raises(ablation.BadInput, match=message):
        read_dataset(tmp_path)


@pytest.mark.parametrize(
    ("suffix", "dtype", "channel_count", "low", "high"),
    [
        ("png", "u2", 1, 0, 241), ("png", "u2", 1, 0, 4096), ("png", "u2", 3, 0, 1024), ("png", "u2", 3, 30_000, 30_200),
        ("tif", "u2", 3, 0, 4096), ("tif", "i2", 1, -1024, 3000), ("tif", "i1", 1, -100, 100),
        ("tif", "i4", 1, -10**6, 10**6), ("tif", "f4", 1, -3, 3),
    ],
)  # fmt: skip
def test_high_bit_depth_keeps_values(tmp_path, suffix, dtype, channel_count, low, high):
    images = np.random.default_rng(0).uniform(low, high, (6, 8, 9, channel_count)).astype(dtype)
    write_images(tmp_path, images.squeeze(), suffix)
    assert np.array_equal(read_arrays(tmp_path)["x_train"], images)
    scaled = read_arrays(tmp_path, size=4)["x_train"]
    assert scaled.shape[1:3] == (4, 4) and scaled.mean() == pytest.approx(
        images.mean(), abs=(high - low) / 20
    )


def test_mixed_bit_depths_of_unknown_scale_are_refused(tmp_path):
    write_images(tmp_path, [np.full((8, 8), 200, "u1"), np.full((8, 8), 4000, "u2")])
    with pytest.raises(ablation.BadInput, match=r"mixes 8-bit images.*from 4000 to 4000"):
        read_arrays(tmp_path)


@pytest.mark.parametrize("dtype", ["u1", "u2"])
@pytest.mark.parametrize(("inks", "background"), [([1], 0), ([0], 255), ([0, 1], 128), ([0.97], 0)])
def test_transparent_images_keep_their_content(tmp_path, dtype, inks, background):
    white, masks = np.iinfo(dtype).max, np.random.default_rng(0).random((6, 8, 8, 1)) < 0.3
    colours = np.resize(inks, 6)[:, None, None, None] * np.full((8, 8, 3), white)
    write_images(tmp_path, np.concatenate([colours, masks * white], -1).astype(dtype))
    expected = np.where(masks, colours[..., :1].astype(dtype), background / 255 * white)
    np.testing.assert_allclose(read_arrays(tmp_path)["x_train"], expected, atol=0.01)


def test_own_directory_precedes_named_set(tmp_path):
    (file := tmp_path / "study.yaml").write_text("name: s\ndata: {source: digits}")
    (tmp_path / "digits").mkdir()
    (tmp_path / "digits/download.tar.gz").write_text("no image")
    assert ablation.plan(file).data == "digits (1x32x32, 10 classes)"
    write_folder(tmp_path / "digits", ARRAYS)
    assert ablation.plan(file).data == "./digits (3x16x16, 4 classes)"
