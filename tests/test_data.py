import functools
import gzip
import hashlib
import http.server
import itertools
import pickle
import shutil
import struct
import threading

import numpy as np
import pytest
import torch
import torchvision
from scipy.io import savemat

import ablation
from ablation.data.arrays import from_arrays, read_npz
from ablation.data.dataset import split_source
from ablation.data.denoising import for_denoising
from ablation.data.named import SHAPES, load_named
from ablation.train.device_data import DeviceData
from ablation.train.engine import Engine
from ablation.train.job import Job
from tests.helpers import image_arrays, make_config, outcome, reports_of, small_dataset

CLEAN = image_arrays()


def dataset(arrays, limit=None):
    return split_source(from_arrays(arrays), 0.1, limit)


def changed(axis, change):
    return {name: change(array) if name[0] == axis else array for name, array in CLEAN.items()}


def rows(split):
    return {image.tobytes() for image in split.images}


def test_the_split_is_stratified_disjoint_and_whole():
    labels = np.repeat([0, 1, 2], [280, 100, 20])
    found = dataset(CLEAN | {"y_train": labels, "y_test": CLEAN["y_test"] % 3})
    assert np.bincount(found.validation.targets).tolist() == [28, 10, 2]
    assert np.bincount(found.train.targets).tolist() == [252, 90, 18]
    assert rows(found.train) | rows(found.validation) == {image.tobytes() for image in CLEAN["x_train"]}
    label_of = {image.tobytes(): label for image, label in zip(CLEAN["x_train"], labels, strict=True)}
    assert [label_of[image.tobytes()] for image in found.train.images] == found.train.targets.tolist()


def test_the_split_never_changes():
    """Stored runs are found by this digest."""
    assert small_dataset().digest == "0dd3d5e3ad82c0e5b53063be05c7a5cb"
    assert dataset(changed("x", lambda x: x / 255)).digest == "438299e4f3e2cc54dc8b42b76daf7073"


def test_a_limit_takes_a_stratified_part_and_leaves_the_other_splits_alone():
    whole, part = dataset(CLEAN), dataset(CLEAN, limit=40)
    assert np.bincount(part.train.targets).tolist() == [10] * 4
    assert rows(part.train) < rows(whole.train)
    assert (rows(part.validation), rows(part.test)) == (rows(whole.validation), rows(whole.test))
    assert part.digest != whole.digest == dataset(CLEAN, limit=10**6).digest


def test_only_training_images_set_the_scale():
    found = dataset(CLEAN | {"x_test": np.zeros_like(CLEAN["x_test"])})
    data = DeviceData(found, torch.device("cpu"))
    images = data.standardise(data.train.images)
    assert images.shape == (360, 3, 16, 16)
    torch.testing.assert_close(images.mean((0, 2, 3)), torch.zeros(3))
    torch.testing.assert_close(images.std((0, 2, 3)), torch.ones(3))


def test_a_constant_channel_stays_finite():
    found = dataset(changed("x", lambda x: x * np.array([1, 0, 1], np.uint8)))
    assert found.std[1] == 1


@pytest.mark.parametrize(
    "arrays",
    [
        changed("x", lambda x: x.transpose(0, 3, 1, 2)),
        changed("x", lambda x: x.astype(np.float64)),
        changed("x", lambda x: np.asfortranarray(x.astype(">i4"))),
        changed("y", lambda y: y[:, None].astype(np.uint8)),
        changed("y", lambda y: np.eye(4)[y]),
        changed("y", lambda y: y + 1.0),
        changed("y", lambda y: np.array(["ant", "bee", "cat", "dog"])[y]),
        {name.replace("x_", "X_"): array for name, array in CLEAN.items()} | {"class_names": np.array(["a"])},
    ],
)
def test_a_file_as_people_save_it_is_the_same_data(arrays, tmp_path):
    np.savez_compressed(tmp_path / "data.npz", **arrays)
    assert (
        split_source(from_arrays(read_npz(tmp_path / "data.npz")), 0.1, None).digest == dataset(CLEAN).digest
    )


@pytest.mark.parametrize("denoise", [False, True])
@pytest.mark.parametrize("scale", [lambda x: x / 255, lambda x: x * np.float32(1 / 255)])
def test_fractions_of_255_train_as_the_bytes_do_and_their_model_takes_fractions(scale, denoise, tmp_path):
    config = make_config(epochs=1, **({"family": "unet", "width": 0.1} if denoise else {}))
    results, answers = [], []
    for arrays in (CLEAN, changed("x", scale)):
        found = split_source(from_arrays(arrays, labelled=not denoise), 0.1, 64)
        engine = Engine(for_denoising(found, 0.05) if denoise else found, torch.device("cpu"))
        *_, result = reports_of(engine, Job(config, (0,), sends_weights=True))
        (file := tmp_path / "model.safetensors").write_bytes(result.weights)
        results.append(outcome(result))
        answers.append(ablation.load(file).predict(arrays["x_test"].transpose(0, 3, 1, 2)))
    assert results[0] == results[1] and not result.diverged
    np.testing.assert_allclose(answers[1], answers[0] / (255 if denoise else 1), atol=1e-5)


@pytest.mark.parametrize(
    ("scale", "names"),
    [
        (lambda x: x * 1e-9, ["x_train", "x_test"]),
        *itertools.product(
            [lambda x: x / 256, lambda x: (x - 1.0) / 255], [["x_train", "x_test"], ["x_test"]]
        ),
    ],
)
def test_other_fractions_are_never_rounded(scale, names):
    arrays = changed("x", lambda x: x / 255) | {name: scale(CLEAN[name]) for name in names}
    found = dataset(arrays)
    assert found.unit == 1 and np.array_equal(found.test.images, arrays["x_test"].astype(np.float32))


def test_a_files_own_validation_split_is_used():
    found = dataset(CLEAN | {"x_val": CLEAN["x_test"][:8], "y_val": CLEAN["y_test"][:8]})
    assert (len(found.train.targets), len(found.validation.targets)) == (400, 8)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"photos": CLEAN["x_train"]}, "has no array x_train; it holds photos"),
        ({name: CLEAN[name] for name in ("x_train", "y_train", "x_test")}, "has no array y_test"),
        (CLEAN | {"x_extra": CLEAN["x_test"]}, "has an array x_extra"),
        (CLEAN | {"y_train": CLEAN["y_train"][1:]}, "400 images in x_train for 399 labels"),
        (CLEAN | {"x_test": CLEAN["x_test"][:, 1:]}, "different sizes"),
        (CLEAN | {"y_test": CLEAN["y_test"] + 1}, "the label 4 in y_test but not in y_train"),
        (changed("x", lambda x: x.reshape(len(x), -1)), "needs numbers of shape"),
        (changed("x", lambda x: x * np.nan), "not finite"),
        (changed("y", lambda y: y / 3), "needs one class for each image"),
        (changed("y", lambda y: y * 0), "only one class"),
        (changed("y", lambda y: y.astype(object)), "not an .npz file of plain arrays"),
        ({name: array[:4] for name, array in CLEAN.items()}, "4 images, too few"),
    ],
)
def test_bad_data_is_refused_with_its_cause(arrays, message, tmp_path):
    np.savez(tmp_path / "data.npz", **arrays)
    with pytest.raises(ablation.BadInput, match=message):
        split_source(from_arrays(read_npz(tmp_path / "data.npz")), 0.1, None)


def test_a_cut_off_file_is_refused(tmp_path):
    np.savez(path := tmp_path / "data.npz", **CLEAN)
    path.write_bytes(path.read_bytes()[:5000])
    with pytest.raises(ablation.BadInput, match=r"not an \.npz file"):
        from_arrays(read_npz(path))


def test_digits_are_32_by_32_and_split_70_10_20():
    found = split_source(from_arrays(load_named("digits")), 0.1, None)
    assert found.shape == SHAPES["digits"]
    assert [len(split.targets) for split in (found.train, found.validation, found.test)] == [1258, 180, 359]
    assert not rows(found.train) & rows(found.test)


@pytest.fixture
def server(tmp_path, monkeypatch):
    """A folder that is served on loopback, and an empty cache."""
    monkeypatch.setenv("ABLATION_DATA", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    (folder := tmp_path / "served").mkdir()
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as running:
        threading.Thread(target=running.serve_forever, daemon=True).start()
        yield folder, f"http://127.0.0.1:{running.server_port}/"
        running.shutdown()


def md5(path):
    return hashlib.md5(path.read_bytes()).hexdigest()


def serve_idx(source, folder, url, monkeypatch, images, labels):
    for name, _ in source.resources:
        array = images[..., 0] if "images" in name else labels.astype(np.uint8)
        header = struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape)
        (folder / name).write_bytes(gzip.compress(header + array.tobytes()))
    monkeypatch.setattr(source, "mirrors", [url])
    monkeypatch.setattr(source, "resources", [(name, md5(folder / name)) for name, _ in source.resources])


def serve_cifar(source, folder, url, monkeypatch, images, labels):
    (inner := folder / source.base_folder).mkdir()
    batch = {"data": images.transpose(0, 3, 1, 2).reshape(len(images), -1), "fine_labels": labels.tolist()}
    (inner / "batch").write_bytes(pickle.dumps(batch | {source.meta["key"]: []}))
    archive = shutil.make_archive(folder / "all", "gztar", folder, source.base_folder)
    for name, value in {
        "url": url + "all.tar.gz",
        "tgz_md5": md5(folder / archive),
        "train_list": [["batch", md5(inner / "batch")]],
        "test_list": [["batch", md5(inner / "batch")]],
        "meta": source.meta | {"filename": "batch", "md5": md5(inner / "batch")},
    }.items():
        monkeypatch.setattr(source, name, value)


def serve_svhn(source, folder, url, monkeypatch, images, labels):
    savemat(
        folder / "all.mat", {"X": images.transpose(1, 2, 3, 0), "y": np.where(labels, labels, 10)[:, None]}
    )
    files = {part: [url + "all.mat", f"{part}.mat", md5(folder / "all.mat")] for part in ("train", "test")}
    monkeypatch.setattr(source, "split_list", files)


@pytest.mark.parametrize(
    ("name", "source", "serve"),
    [
        ("mnist", torchvision.datasets.MNIST, serve_idx),
        ("fashion_mnist", torchvision.datasets.FashionMNIST, serve_idx),
        ("cifar10", torchvision.datasets.CIFAR10, serve_cifar),
        ("cifar100", torchvision.datasets.CIFAR100, serve_cifar),
        ("svhn", torchvision.datasets.SVHN, serve_svhn),
    ],
)
def test_torchvision_downloads_a_named_set_once(name, source, serve, server, monkeypatch, capsys):
    shape = SHAPES[name]
    images = image_arrays(200, shape.height, shape.channels)["x_train"]
    labels = np.arange(200) % shape.classes
    serve(source, *server, monkeypatch, images, labels)
    found = from_arrays(load_named(name))
    assert "100%" in capsys.readouterr().err
    assert found.shape == shape
    assert np.array_equal(found.train.images, images)
    assert np.array_equal(found.test.targets, labels)
    assert np.array_equal(from_arrays(load_named(name)).train.images, images)
    assert capsys.readouterr().err == ""


def test_a_failed_download_says_what_to_do(server, monkeypatch):
    monkeypatch.setattr(torchvision.datasets.CIFAR10, "url", server[1] + "missing.tar.gz")
    with pytest.raises(ablation.AblationError, match=r"could not download cifar10: HTTP Error 404.*\nPut"):
        from_arrays(load_named("cifar10"))
