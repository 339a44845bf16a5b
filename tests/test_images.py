"""`extract-features`: reading and splitting images, training a WideResNet, and CIFAR-10's files."""

import hashlib
import io
import os
import pickle
import shutil
import tarfile
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision.datasets import CIFAR10

from nusa import InputError
from nusa.data.feature_files import read_features
from nusa.io.images import open_image
from nusa.persistence.weights_file import load_backbone
from nusa.preprocessing.wideresnet import SIDE, WideResNet
from nusa.settings.settings import Extraction
from nusa.support.logger import SILENT, ProgressLogger
from nusa_experiments.extraction.extract import extract_features
from nusa_experiments.extraction.images import load_images
from nusa_experiments.extraction.training import SHIFT, augment, random_corners
from nusa_experiments.paper import cifar
from nusa_experiments.paper.null_noise import null_noise
from support import ROOT, RecordingLogger, damaged, paint_images, predictions, refused

TINY_NETWORK = ["--backbone", "wrn-10-1", "--epochs", "2"]


def extract(data, out, logger=SILENT, weights=None, **settings):
    """Return the data set that a tiny WideResNet extracts."""
    defaults = {"backbone": "wrn-10-1", "epochs": 3, "device": "cpu"}
    plan = Extraction(**defaults | settings)
    _, dataset = extract_features(plan, Path(data), weights, Path(out), logger)
    return dataset


def load(data, val_share, seed=0):
    return load_images(Path(data), val_share=val_share, seed=seed, per_class=None, logger=SILENT)


def split_sizes(images):
    return {split: len(part.y) for split, part in images.splits.items()}


def test_extract_run_and_report_chain_through_their_default_paths(nusa):
    assert nusa("extract-features", "--data", paint_images("photos"), *TINY_NETWORK)[0] == 0
    status, _, err = nusa("run", "--known", "ant,bee", "--config", ROOT / "configs/smoke.yaml")
    assert status == 0
    assert str(Path("results/features.npz")) in err
    assert nusa("report")[0] == 0
    assert len(list(Path("results/runs").glob("features-*/figures/figure*"))) == 6
    refused(nusa("extract-features", "--data", "photos"), "exists", "--out")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--known", "0,1"], "--out"),
        (["--backbone", "wrn-15-1", "--out", "x.npz"], "wrn-D-K"),
        (["--backbone", "timm:nope"], "no network"),
        (["--backbone", "resnet18"], "Use FILE.py:NAME"),
        (["--layers", "body.99"], "no module 'body.99'"),
        (["--resize", "32"], "are for your own network"),
        (["--out", "x.csv"], "an .npz file, or a folder"),
        (["--device", "cuda:99", "--out", "x.npz"], "not available"),
    ],
)
def test_invalid_options_are_refused(nusa, flags, message):
    refused(nusa("extract-features", "--data", paint_images("photos"), *flags), message)


# Splitting


@pytest.mark.parametrize(
    ("val_share", "seed", "val", "test"),
    [
        (0.05, 0, [5, 22, 32], [1, 3, 9, 13, 15, 27, 28]),
        (0.25, 7, [1, 2, 11, 17, 19, 28, 31], [4, 7, 10, 14, 18, 25, 35]),
    ],
)
def test_a_seed_holds_out_the_same_images_as_in_release_0_2(val_share, seed, val, test):
    """Stored weights are refused if any of their training images is held out."""
    photos = paint_images("photos")
    shutil.copy(photos / "ant/0.png", photos / "ant/copy.png")
    files = sorted(photos.glob("*/*"))
    images = load(photos, val_share, seed)
    assert [files.index(path) for path in images.splits["val"].sources] == val
    assert [files.index(path) for path in images.splits["test"].sources] == test


@pytest.mark.parametrize("seed", range(3))
def test_copies_of_a_file_stay_in_one_split(seed):
    photos = paint_images("photos")
    for path in list(photos.glob("*/*")):
        shutil.copy(path, path.with_stem(f"{path.stem}-copy"))
    for part in load(photos, val_share=0.25, seed=seed).splits.values():
        assert len({path.read_bytes() for path in part.sources}) == len(part.sources) / 2


def test_with_train_and_test_folders_only_validation_images_are_held_out():
    paint_images("data/set/train", count=40)
    paint_images("data/set/test", count=5, seed=1)
    images = load("data", val_share=0.05)
    assert split_sizes(images) == {"train": 114, "val": 6, "test": 15}
    assert all("test" in path.parts for path in images.splits["test"].sources)


def test_copies_of_training_images_are_dropped_from_the_users_test_folder():
    paint_images("a/train", count=20)
    paint_images("a/test", count=4, seed=1)
    shutil.copy("a/train/ant/0.png", "a/test/ant/again.png")
    logger = RecordingLogger()
    assert len(extract("a", "a.npz", logger).parts["test"].y) == 12
    assert "1 of the 13 test" in logger.text

    # The images that stored weights were trained on count too.
    paint_images("b/train", count=20, seed=2)
    shutil.copytree("a/test", "b/test")
    shutil.copytree("a/train", "b/test", dirs_exist_ok=True)
    logger = RecordingLogger()
    features = extract("b", "b.npz", logger, weights="a.safetensors")
    assert len(features.parts["test"].y) <= 4  # those that `a` held out for validation
    assert "copies of training" in logger.text


def test_files_that_are_not_images_are_skipped():
    photos = paint_images("photos")
    for name in ("ant/Thumbs.db", "ant/._0.png", "notes.txt"):
        (photos / name).write_text("x")
    assert sum(split_sizes(load(photos, val_share=0.2)).values()) == 36


def test_a_truncated_image_is_refused_by_name(nusa):
    photos = paint_images("photos")
    broken = photos / "bee/3.png"
    broken.write_bytes(broken.read_bytes()[:200])
    outcome = nusa("extract-features", "--data", photos, *TINY_NETWORK)
    refused(outcome, str(broken), "not a readable image")


# Training


def test_the_default_network_has_the_published_size():
    net = WideResNet("wrn-16-1", n_classes=10)
    assert sum(parameter.numel() for parameter in net.parameters()) == 175_066
    assert net.features(torch.zeros(2, 32, 32, 3, dtype=torch.uint8)).shape == (2, 64)


def test_augmentation_crops_and_mirrors():
    positions = torch.arange(SIDE + 2 * SHIFT)
    # An image whose two channels hold each pixel's row and column.
    grid = torch.stack(torch.meshgrid(positions, positions, indexing="ij"), dim=-1)
    flip = torch.arange(200) % 2 == 1
    corners = random_corners(200, torch.Generator().manual_seed(0))
    rows, columns = augment(grid.expand(200, -1, -1, -1), flip, corners).unbind(-1)
    assert set(rows[:, 0, 0].tolist()) == set(range(2 * SHIFT + 1))
    assert (rows.diff(dim=1) == 1).all()
    assert (columns.diff(dim=2) == torch.where(flip, -1, 1)[:, None, None]).all()


class InterruptLastStep(ProgressLogger):
    """Interrupts any training at its last step, before the last checkpoint is written."""

    def progress(self, title):
        def callback(done, total):
            if title.startswith("Training") and done == total:
                raise KeyboardInterrupt

        return callback


def test_interrupted_training_resumes_to_the_same_features():
    photos = paint_images("photos")
    uninterrupted = extract(photos, "whole.npz")
    with pytest.raises(KeyboardInterrupt):
        extract(photos, "cut.npz", InterruptLastStep())
    assert torch.load("cut.checkpoint")["epoch"] == 2
    with pytest.raises(InputError, match="differs in: epochs"):
        extract(photos, "cut.npz", epochs=4)
    assert extract(photos, "cut.npz").fingerprint() == uninterrupted.fingerprint()
    assert not Path("cut.checkpoint").exists()


def test_stored_weights_skip_training_and_keep_their_split():
    photos = paint_images("photos")
    first = extract(photos, "first.npz")
    again = extract(photos, "again.npz", InterruptLastStep(), "first.safetensors", division_seed=5)
    assert again.fingerprint() == first.fingerprint()
    assert again.meta == first.meta
    (photos / "ant/0.png").unlink()  # which changes the split of the other images
    with pytest.raises(InputError, match="would now be held out"):
        extract(photos, "fewer.npz", weights="first.safetensors")


def test_a_checkpoint_with_one_flipped_bit_is_refused_by_name():
    photos = paint_images("photos")
    with pytest.raises(KeyboardInterrupt):
        extract(photos, "cut.npz", InterruptLastStep())
    checkpoint = Path("cut.checkpoint")
    checkpoint.write_bytes(damaged(checkpoint.read_bytes(), 0.5, 1))
    with pytest.raises(InputError, match=r"cut\.checkpoint is damaged"):
        extract(photos, "cut.npz")


def test_a_backbone_learns_the_known_classes_and_nothing_from_the_others():
    photos = paint_images("photos")
    first = extract(photos, "a.npz", known="ant,cat", epochs=25)
    for file in photos.glob("bee/*"):
        Image.open(file).rotate(90).save(file)
    second = extract(photos, "b.npz", known="0,2", epochs=25)
    assert first.meta == second.meta  # which includes a hash of the weights
    assert first.meta["backbone_classes"] == [0, 2]
    assert first.meta["backbone_accuracy"] == 1
    assert set(first.parts["test"].y) == {0, 1, 2}


def test_a_wideresnet_gives_an_image_and_its_mirror_image_the_same_features():
    extract(paint_images("photos"), "f.npz", epochs=1)
    backbone = load_backbone(Path("f.safetensors"))
    image = open_image(Path("photos/ant/0.png"))
    pair = [image, image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)]
    np.testing.assert_array_equal(*backbone.embed(pair, SILENT.progress("")).x)
    del backbone.header["mirror"]
    assert not np.array_equal(*backbone.embed(pair, SILENT.progress("")).x)


def test_a_model_on_timm_features_flags_images_of_an_unknown_class(nusa, tiny_timm):
    paint_images("photos", classes=2, count=50, size=(50, 40))
    paint_images("new", classes=3, count=2, size=(31, 64), seed=1)
    assert nusa("extract-features", "--data", "photos", "--backbone", tiny_timm)[0] == 0
    assert "backbone_classes" not in read_features(Path("results/features.npz")).meta
    assert nusa("fit", "--method", "knn", "--out", "m.safetensors")[0] == 0
    Path("results").rename("gone")  # the model file must hold all that it needs
    table = predictions(nusa("predict", "m.safetensors", "new")).set_index("file")
    assert table.outlier[["cat/0.png", "cat/1.png"]].tolist() == [1, 1]
    assert table.nearest_class[["ant/0.png", "bee/0.png"]].tolist() == ["ant", "bee"]
    alone = predictions(nusa("predict", "m.safetensors", "new/bee/1.png"))
    # A batch of another size may round a feature the other way in float16.
    assert alone.score[0] == pytest.approx(table.score["bee/1.png"], rel=1e-3)


# CIFAR-10

CIFAR_PIXELS = np.random.default_rng(0).integers(256, size=(6, 20, 3072), dtype=np.uint8)
CIFAR_LABELS = list(range(10)) * 2


def cifar_archive(binary=False, extra_files=None):
    """Write an archive with CIFAR-10's layout and 20 images in each batch."""
    files = dict(extra_files or {})
    batch_names = [*cifar.BATCH_NAMES["train"], "test_batch"]
    for name, pixels in zip(batch_names, CIFAR_PIXELS, strict=True):
        if binary:
            records = np.column_stack([CIFAR_LABELS, pixels]).astype(np.uint8)
            files[f"cifar-10-batches-bin/{name}.bin"] = records.tobytes()
        else:
            batch = {b"data": pixels, b"labels": CIFAR_LABELS}
            files.setdefault(f"cifar-10-batches-py/{name}", pickle.dumps(batch, protocol=2))
    with tarfile.open("cifar.tar.gz", "w:gz") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return Path("cifar.tar.gz")


@pytest.mark.parametrize("binary", [False, True])
def test_cifar_is_read_from_its_archive_and_from_its_folder(binary):
    archive = cifar_archive(binary)
    with tarfile.open(archive) as file:
        file.extractall("unpacked", filter="data")
    [batch_folder] = Path("unpacked").iterdir()
    for path in (archive, "unpacked", batch_folder):
        images = load(path, val_share=0.1)
        test = images.splits["test"]
        assert split_sizes(images) == {"train": 90, "val": 10, "test": 20}
        # Row 1, column 2 of the blue channel.
        assert test.sources[3][1, 2, 2] == CIFAR_PIXELS[5, 3, 2 * 1024 + 1 * 32 + 2]
        assert images.classes.name_of[test.y[3]] == "cat"


def save_as_png_files(archive, root):
    """Write the archive's images into class folders, in the reverse order."""
    for split, images in cifar.read(archive).items():
        reverse = zip(images.sources[::-1], images.y[::-1], strict=True)
        for number, (pixels, label) in enumerate(reverse):
            folder = Path(root, split, cifar.CLASSES[label])
            folder.mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(folder / f"{number}.png")


def test_weights_trained_on_png_files_hold_out_the_same_images_of_the_archive():
    archive = cifar_archive()
    save_as_png_files(archive, "png")
    from_png = extract("png", "a.npz", epochs=1)
    from_archive = extract(archive, "b.npz", weights="a.safetensors")
    for split, part in from_png.parts.items():
        assert sorted(map(bytes, part.x)) == sorted(map(bytes, from_archive.parts[split].x))


def test_weights_trained_on_the_archive_are_refused_if_a_validation_image_is_missing():
    archive = cifar_archive()
    save_as_png_files(archive, "png")
    shutil.rmtree("png/train/cat")  # and with it one of the validation images
    shutil.move(paint_images("other", classes=1) / "ant", "png/train/cat")
    extract(archive, "a.npz", epochs=1)
    with pytest.raises(InputError, match="would now be held out"):
        extract("png", "b.npz", weights="a.safetensors")


class MakesAFolder:
    """Makes the folder "ran" when it is unpickled."""

    def __reduce__(self):
        return os.mkdir, ("ran",)


def test_reading_an_archive_writes_no_file():
    Path("inner").mkdir()
    os.chdir("inner")
    cifar.read(cifar_archive(extra_files={"../escaped": b"x"}))
    assert not Path("../escaped").exists()


def test_no_batch_weights_or_checkpoint_file_runs_code(nusa):
    payload = pickle.dumps(MakesAFolder())
    with pytest.raises(InputError, match="test_batch is damaged"):
        cifar.read(cifar_archive(extra_files={"cifar-10-batches-py/test_batch": payload}))
    Path("w.pt").write_bytes(payload)
    Path("f.checkpoint").write_bytes(payload)
    photos = paint_images("photos")
    command = ["extract-features", "--data", photos, "--out", "f.npz", *TINY_NETWORK]
    refused(nusa(*command, "--weights", "w.pt"), "w.pt")
    refused(nusa(*command), "f.checkpoint")
    assert not Path("ran").exists()


def test_a_truncated_archive_is_refused():
    archive = cifar_archive()
    archive.write_bytes(archive.read_bytes()[:100_000])
    with pytest.raises(InputError, match="truncated"):
        cifar.read(archive)


@pytest.fixture
def local_server(monkeypatch, tmp_path):
    """The address of a loopback server for the files in the test's folder."""
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    yield f"http://127.0.0.1:{server.server_port}"
    server.shutdown()
    server.server_close()


def test_cifar_is_downloaded_and_verified(nusa, monkeypatch, local_server):
    archive = cifar_archive()
    for name in ("absent", archive.name):  # not found, then found with the wrong checksum
        monkeypatch.setattr(CIFAR10, "url", f"{local_server}/{name}")
        refused(nusa("extract-features", *TINY_NETWORK), "could not be downloaded", "--data")
    Path("data", CIFAR10.filename).unlink()
    monkeypatch.setattr(CIFAR10, "tgz_md5", hashlib.md5(archive.read_bytes()).hexdigest())
    assert nusa("extract-features", *TINY_NETWORK)[0] == 0
    assert read_features(Path("results/features.npz")).meta["source"] == "CIFAR-10"


# Figure 1


def test_null_space_noise_changes_the_score_but_not_the_logits():
    images = load(paint_images("photos"), val_share=0)
    example = null_noise(
        images.splits["train"], images.splits["test"], images.classes, images.source
    )
    clean_score, noisy_score = example.scores
    assert np.abs(example.image + example.noise).max() > 0.5  # so clipping would have shown
    assert example.logit_change < 1e-9
    assert noisy_score > clean_score + 0.1


def test_null_noise_draws_its_figure_and_overwrites_only_that(nusa):
    command = ["null-noise", "--data", paint_images("photos"), "--out"]
    assert nusa(*command, "one.png")[0] == 0
    assert Image.open("one.png").width > 900
    assert nusa(*command, "one.png")[0] == 0
    refused(nusa(*command, "photos/ant/0.png"), "overwrite")
