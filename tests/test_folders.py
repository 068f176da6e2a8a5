"""Image folders as people have them, and data passed in memory."""

import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import ExifTags, Image

import ablation
from ablation.data.loading import load_dataset
from ablation.spec.settings import IN_MEMORY, DataSettings
from ablation.train.device_data import DeviceData
from ablation.train.job import Checkpoint, Job
from ablation.train.lanes import Lane
from ablation.train.run import train
from tests.helpers import image_arrays, make_config, noisy_dataset, outcome, small_dataset, write_folder

ARRAYS = image_arrays(count=40)


def read(folder, task="classify", **settings):
    return load_dataset(DataSettings(source=str(folder), **settings), task, folder)


def passed(data):
    return load_dataset(DataSettings(source=IN_MEMORY), "classify", None, data)


def resave(change):
    def each_file(folder):
        for file in sorted(folder.rglob("*.png"))[::3]:
            with Image.open(file) as image:
                image.load()
            file.unlink()
            change(image, file)

    return each_file


def turned(image, file):
    (exif := Image.Exif())[ExifTags.Base.Orientation] = 6
    image.rotate(90).save(file, exif=exif)


def litter(folder):
    for name in (".DS_Store", "README.txt", "cover.png", "train/a/Thumbs.db", "train/a/._0000.png", "train/labels.csv",
                 "train/.ipynb_checkpoints/x.png", "__MACOSX/train/a/x.png", "train/notes/todo.md"):  # fmt: skip
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("no image")
    (folder / "train/a/loop").symlink_to(folder / "train/a")


def wrap(folder):
    shutil.move(folder, folder.with_name("inner"))
    shutil.move(folder.with_name("inner"), (folder.mkdir(), folder)[1])


HABITS = {
    "upper case": resave(lambda image, file: image.save(file.with_suffix(".PNG"))),
    "other formats": resave(lambda image, file: image.save(file.with_suffix(".bmp"))),
    "alpha": resave(lambda image, file: image.convert("RGBA").save(file)),
    "turned by the camera": resave(turned),
    "stray files": litter,
    "other names": lambda folder: [(folder / "train").rename(folder / "Training"), (folder / "test").rename(folder / "TEST")],
    "an archive's own folder": wrap,
}  # fmt: skip


@pytest.mark.parametrize("habit", HABITS)
def test_a_folder_as_people_have_it_is_the_data_of_clean_arrays(tmp_path, habit):
    clean = passed(write_folder(tmp_path / "data", ARRAYS))
    HABITS[habit](tmp_path / "data")
    found = read(tmp_path / "data")
    assert (found.digest, found.classes) == (clean.digest, tuple("abcd"))


@pytest.mark.parametrize(
    "change",
    [
        lambda image, file: image.convert("RGB").save(file),
        lambda image, file: image.convert("LA").save(file),
        lambda image, file: image.convert("P").save(file),
        lambda image, file: Image.fromarray(np.asarray(image).astype(np.uint16) * 257).save(file),
    ],
)
def test_grey_is_one_channel_however_it_was_saved(tmp_path, change):
    clean = passed(write_folder(tmp_path, image_arrays(count=40, channels=1)))
    resave(change)(tmp_path)
    assert (read(tmp_path).digest, clean.shape.channels) == (clean.digest, 1)


def test_without_split_folders_it_is_split_and_numbers_stay_in_their_order(tmp_path):
    write_folder(tmp_path, ARRAYS, ["1", "2", "10", "20"], ["train"])
    found = read(tmp_path / "train")
    assert found.classes == (1, 2, 10, 20)
    assert [len(split.images) for split in (found.train, found.validation, found.test)] == [28, 4, 8]
    (tmp_path / "train/20").rename(tmp_path / "train/train")
    assert read(tmp_path / "train").classes == ("1", "10", "2", "train")
    assert read(tmp_path / "train/1", "denoise").shape.classes == 0


def test_mixed_sizes_are_scaled_and_cropped_and_what_is_clear_is_white(tmp_path):
    write_folder(tmp_path, ARRAYS)
    wide = Image.new("RGBA", (96, 32), "red")
    wide.paste((0, 0, 0, 0), (20, 0, 76, 32))
    wide.save(tmp_path / "test/a/0000.png")
    assert (read(tmp_path).test.images[0] == 255).all() and str(read(tmp_path).shape) == "3x16x16, 4 classes"
    assert read(tmp_path, size=20).shape.width == 20
    for number, file in enumerate(tmp_path.rglob("*.png")):
        Image.new("RGB", (300 + number, 200), (number, 0, 0)).save(file)
    assert read(tmp_path).shape.width == 64


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: (folder / "train/a/0000.png").write_bytes(b""), r"train/a/0000\.png, which cannot be read"),
        (lambda folder: (file := folder / "test/a/0000.png").write_bytes(file.read_bytes()[:200]), "0000.png, which"),
        (lambda folder: shutil.rmtree(folder / "train/d"), "class d among its test images"),
        (lambda folder: shutil.copytree(folder / "test", folder / "extra"), "images in extra, beside its splits"),
        (lambda folder: [shutil.rmtree(folder / part) for part in ("train", "test")], "holds no image"),
        (lambda folder: [file.rename(folder / "train" / file.name) for file in folder.glob("train/*/*")], "a folder for each class"),
    ],
)  # fmt: skip
def test_a_folder_that_cannot_be_used_is_told_why(tmp_path, damage, message):
    write_folder(tmp_path, ARRAYS)
    damage(tmp_path)
    with pytest.raises(ablation.BadInput, match=message):
        read(tmp_path)


def test_tensors_pairs_and_data_sets_are_the_same_data():
    images, labels = ARRAYS["x_train"], ARRAYS["y_train"]
    tensors = torch.from_numpy(images).permute(0, 3, 1, 2).float().requires_grad_(), torch.from_numpy(labels)
    forms = [
        tensors,
        torch.utils.data.TensorDataset(*tensors),
        [(Image.fromarray(image), int(label)) for image, label in zip(images, labels, strict=True)],
        (list(images), pd.Series(list("abcd"))[labels]),
    ]
    assert {passed(each).digest for each in forms} == {passed({"x_train": images, "y_train": labels}).digest}
    with pytest.raises(ablation.BadInput, match=r"takes \(images, labels\)"):
        passed(object())


@pytest.mark.parametrize(
    ("dataset", "settings"),
    [(small_dataset, {"flip": True}), (noisy_dataset, {"family": "unet", "width": 0.1})],
)
def test_data_that_streams_from_the_host_gives_the_same_bits(dataset, settings):
    faults = ablation.spec.settings.FaultSettings(checkpoint_seconds=1e-9)
    job, cpu = Job(make_config(epochs=2, batch_size=8, **settings), (0,), faults=faults), torch.device("cpu")
    held, streamed = DeviceData(dataset(count=100), cpu), DeviceData(dataset(count=100), cpu, free_bytes=1000)
    assert (held.is_streamed, streamed.is_streamed) == (False, True)
    *reports, expected = train(job, 0, held, Lane())
    assert outcome(list(train(job, 0, streamed, Lane()))[-1]) == outcome(expected)
    job = replace(job, checkpoints=(next(each for each in reports if isinstance(each, Checkpoint)),))
    assert outcome(list(train(job, 0, streamed, Lane()))[-1]) == outcome(expected)
