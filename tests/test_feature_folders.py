"""Features as a folder of .npy files, which is memory-mapped."""

import tracemalloc
from pathlib import Path

import numpy as np
import pytest

import nusa as library
from nusa import InputError
from support import blobs, paint_images, refused, succeeded

EXTRACT = ["extract-features", "--data", "photos", "--weights", "bundled"]


def save_folder(path, arrays):
    Path(path).mkdir()
    for name, array in arrays.items():
        np.save(Path(path, f"{name}.npy"), array)
    return path


def test_a_folder_holds_the_same_data_as_a_file(nusa):
    paint_images("photos", count=8)
    paint_images("far", count=1, seed=1)
    for out in ("f.npz", "folder"):
        succeeded(nusa(*EXTRACT, "--outside", "far", "--out", out))
    from_file, from_folder = library.read("f.npz"), library.read("folder")
    assert isinstance(from_folder.parts["train"].x, np.memmap)
    assert from_folder.fingerprint() == from_file.fingerprint()
    assert from_folder.layer_names == from_file.layer_names
    assert from_folder.embedder.identity() == from_file.embedder.identity()
    np.testing.assert_array_equal(from_folder.ood_sets["far"], from_file.ood_sets["far"])


def test_extracting_again_leaves_no_old_array_and_keeps_the_users_files(nusa):
    paint_images("photos", count=8)
    paint_images("far", count=1, seed=1)
    succeeded(nusa(*EXTRACT, "--outside", "far", "--out", "folder"))
    np.save("folder/mine.npy", np.zeros(1))
    succeeded(nusa(*EXTRACT, "--layers", "none", "--out", "folder"))
    splits = [f"{split}_{part}" for split in ("train", "val", "test") for part in "xy"]
    assert {path.stem for path in Path("folder").glob("*.npy")} == {
        *splits,
        "classes",
        "meta",
        "mine",
    }

    np.save("folder/outside_mine_x.npy", np.zeros((1, 64)))
    refused(nusa(*EXTRACT, "--out", "folder"), "outside_mine_x.npy", "--overwrite")
    refused(nusa(*EXTRACT, "--out", "photos"), "folder of the images")


def test_too_many_features_for_a_file_are_referred_to_a_folder(nusa, monkeypatch):
    monkeypatch.setattr("nusa_experiments.extraction.output.MAX_CELLS", 100)
    paint_images("photos", count=8)
    refused(nusa(*EXTRACT, "--out", "f.npz"), "Write a folder, with --out f.")


def test_a_folder_past_the_limit_on_cells_is_read_without_loading_it(monkeypatch):
    monkeypatch.setattr("nusa.io.limits.MAX_CELLS", 100_000)
    x = np.random.default_rng(0).random((20_000, 200), np.float32)
    arrays = {"train_x": x, "train_y": np.arange(len(x)) % 4, "meta": '{"scale": "none"}'}
    save_folder("folder", arrays)
    tracemalloc.start()
    data = library.read("folder")
    data.fingerprint()
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak_bytes < x.nbytes / 4
    np.testing.assert_array_equal(data.parts["train"].x, x)


def truncate(path):
    path.write_bytes(path.read_bytes()[:-8])


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (truncate, "test_x is damaged or truncated"),
        (lambda path: path.write_bytes(b""), "test_x is damaged or truncated"),
        (lambda path: np.save(path, np.array([[{}]])), "test_x is a pickled array"),
        (lambda path: np.save(path, np.full((2, 12), np.nan)), r"test_x\[0, 0\] is nan"),
        (lambda path: np.save(path, np.zeros(3)), "test_x must have rows and columns"),
        (Path.unlink, "has no array test_x"),
    ],
)
def test_a_bad_array_in_a_folder_is_refused_by_name(spoil, message):
    spoil(Path(save_folder("folder", blobs()), "test_x.npy"))
    with pytest.raises(InputError, match=message):
        library.read("folder")
