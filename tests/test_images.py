"""Images in, features out."""

import hashlib
import io
import os
import pickle
import shutil
import struct
import tarfile
import threading
import zlib
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from torchvision.datasets import CIFAR10

from nusa import InputError
from nusa.data.feature_files import read_features
from nusa.io.images import open_image
from nusa.persistence.weights_file import load_backbone
from nusa.preprocessing.wideresnet import WideResNet
from nusa.settings.settings import Extraction
from nusa.support.logger import SILENT, ProgressLogger
from nusa_experiments.extraction.extract import extract_features
from nusa_experiments.extraction.images import load_images
from nusa_experiments.extraction.training import SHIFT, augment, random_corners
from nusa_experiments.paper import cifar
from nusa_experiments.paper.null_noise import null_noise
from support import ROOT, Heard, damaged, paint_images, refused

TINY = ["--backbone", "wrn-10-1", "--epochs", "2"]


def extract(data, out, logger=SILENT, weights=None, **flags):
    plan = Extraction(**{"backbone": "wrn-10-1", "epochs": 3, "device": "cpu"} | flags)
    return extract_features(plan, Path(data), weights, Path(out), logger)[1]


def test_the_three_commands_chain_with_no_paths(nusa):
    assert nusa("extract-features", "--data", paint_images("photos"), *TINY)[0] == 0
    status, _, err = nusa("run", "--known", "ant,bee", "--config", ROOT / "configs/smoke.yaml")
    assert status == 0
    assert str(Path("results/features.npz")) in err
    assert nusa("report")[0] == 0
    assert len(list(Path("results/runs").glob("features-*/figures/figure*"))) == 6
    refused(nusa("extract-features", "--data", "photos"), "exists", "--out")
    refused(nusa("extract-features", "--data", "photos", "--known", "0,1"), "--out")
    refused(nusa("extract-features", "--backbone", "wrn-15-1", "--out", "x.npz"), "wrn-D-K")
    refused(nusa("extract-features", "--device", "cuda:99", "--out", "x.npz"), "not available")


def test_the_default_network_has_the_published_size():
    net = WideResNet("wrn-16-1", 10)
    assert sum(p.numel() for p in net.parameters()) == 175_066
    assert net.features(torch.zeros(2, 32, 32, 3, dtype=torch.uint8)).shape == (2, 64)


def test_augmentation_crops_and_mirrors():
    side = 32 + 2 * SHIFT
    grid = torch.stack(torch.meshgrid(torch.arange(side), torch.arange(side), indexing="ij"), -1)
    flip = torch.arange(200) % 2 == 1
    crops = augment(
        grid.expand(200, -1, -1, -1), flip, random_corners(200, torch.Generator().manual_seed(0))
    )
    assert set(crops[:, 0, 0, 0].tolist()) == set(range(2 * SHIFT + 1))
    assert (crops[..., 0].diff(dim=1) == 1).all()
    assert (crops[..., 1].diff(dim=2) == torch.where(flip, -1, 1)[:, None, None]).all()


class KilledInLastEpoch(ProgressLogger):
    def progress(self, title):
        def progress(done, total):
            if title.startswith("Training") and done == total:
                raise KeyboardInterrupt

        return progress


def test_training_resumes_to_the_same_features_and_weights_skip_it():
    photos = paint_images("photos")
    whole = extract(photos, "whole.npz")
    with pytest.raises(KeyboardInterrupt):
        extract(photos, "cut.npz", KilledInLastEpoch())
    assert torch.load("cut.checkpoint")["epoch"] == 2
    with pytest.raises(InputError, match="other epochs"):
        extract(photos, "cut.npz", epochs=4)
    assert extract(photos, "cut.npz").fingerprint() == whole.fingerprint()
    assert not Path("cut.checkpoint").exists()
    again = extract(photos, "again.npz", KilledInLastEpoch(), "whole.safetensors", division_seed=5)
    assert (again.fingerprint(), again.meta) == (whole.fingerprint(), whole.meta)
    (photos / "ant/0.png").unlink()  # the others are now divided in another way
    with pytest.raises(InputError, match="would now be held out"):
        extract(photos, "fewer.npz", weights="whole.safetensors")


def test_a_checkpoint_with_one_flipped_bit_is_refused_by_name():
    photos = paint_images("photos")
    with pytest.raises(KeyboardInterrupt):
        extract(photos, "cut.npz", KilledInLastEpoch())
    checkpoint = Path("cut.checkpoint")
    checkpoint.write_bytes(damaged(checkpoint.read_bytes(), 0.5, 1))
    with pytest.raises(InputError, match=r"cut\.checkpoint is damaged"):
        extract(photos, "cut.npz")


def test_copies_of_training_images_are_kept_out_of_the_users_own_test_folder():
    paint_images("a/train", count=20)
    paint_images("a/test", count=4, seed=1)
    shutil.copy("a/train/ant/0.png", "a/test/ant/again.png")
    assert len(extract("a", "a.npz", heard := Heard()).parts["test"].y) == 12
    assert "1 of the 13 images in test/ are copies" in heard.text
    paint_images("b/train", count=20, seed=2)  # other training images, but the stored weights
    shutil.copytree("a/test", "b/test")
    shutil.copytree("a/train", "b/test", dirs_exist_ok=True)
    features = extract("b", "b.npz", heard := Heard(), "a.safetensors")
    assert len(features.parts["test"].y) <= 4  # those that `a` held out for validation
    assert "copies of training images" in heard.text


def test_a_backbone_with_known_classes_learns_them_and_nothing_of_the_others():
    photos = paint_images("photos")
    first = extract(photos, "a.npz", known="ant,cat", epochs=25)
    for file in photos.glob("bee/*"):
        Image.open(file).rotate(90).save(file)
    second = extract(photos, "b.npz", known="0,2", epochs=25)
    assert first.meta == second.meta
    assert (first.meta["backbone_classes"], first.meta["backbone_accuracy"]) == ([0, 2], 1)
    assert set(first.parts["test"].y) == {0, 1, 2}


def test_train_and_test_folders_hold_out_five_percent():
    paint_images("data/set/train", count=40)
    paint_images("data/set/test", count=5, seed=1)
    images = load_images(Path("data"), 0.05, 0, None, SILENT)
    assert [len(part.y) for part in images.parts.values()] == [114, 6, 15]
    assert all("test" in path.parts for path in images.parts["test"].sources)


def test_photos_as_cameras_and_editors_save_them():
    upright = Image.fromarray(
        np.random.default_rng(0).integers(256, size=(20, 30, 3), dtype=np.uint8)
    )
    exif = Image.Exif()
    exif[0x0112] = 6
    upright.rotate(90, expand=True).save("turned.png", exif=exif)
    assert open_image(Path("turned.png")).tobytes() == upright.tobytes()
    Image.new("RGBA", (4, 4), (9, 9, 9, 0)).save("clear.png")
    Image.fromarray(np.full((4, 4), 0x8000, np.uint16)).save("deep.png")
    Image.new("L", (4, 4), 7).save("grey.png")
    corners = [open_image(Path(f"{n}.png")).getpixel((0, 0)) for n in ("clear", "deep", "grey")]
    assert corners == [(255,) * 3, (128,) * 3, (7,) * 3]


def test_stray_files_are_passed_over_and_a_broken_image_is_named(nusa):
    photos = paint_images("photos")
    for stray in ("ant/Thumbs.db", "ant/._0.png", "notes.txt"):
        (photos / stray).write_text("x")
    assert (
        sum(len(part.y) for part in load_images(photos, 0.2, 0, None, SILENT).parts.values()) == 36
    )
    broken = photos / "bee/3.png"
    broken.write_bytes(broken.read_bytes()[:200])
    refused(nusa("extract-features", "--data", photos, *TINY), str(broken), "not a readable image")


def test_an_image_that_claims_an_absurd_size_is_refused():
    Image.new("RGB", (1, 1)).save("big.png")
    data = Path("big.png").read_bytes()
    header = b"IHDR" + struct.pack(">II", 60_000, 60_000) + data[24:29]
    Path("big.png").write_bytes(
        data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:]
    )
    with pytest.raises(InputError, match="pixels"):
        open_image(Path("big.png"))


def test_photos_to_a_model_that_flags_a_new_kind_with_a_timm_backbone(nusa, tiny_timm):
    paint_images("photos", classes=2, count=50, size=(50, 40))
    paint_images("new", classes=3, count=2, size=(31, 64), seed=1)
    assert nusa("extract-features", "--data", "photos", "--backbone", tiny_timm)[0] == 0
    assert "backbone_classes" not in read_features(Path("results/features.npz")).meta
    assert nusa("fit", "--method", "knn", "--out", "m.safetensors")[0] == 0
    Path("results").rename("gone")
    table = pd.read_csv(io.StringIO(nusa("predict", "m.safetensors", "new")[1]), index_col="file")
    assert table.outlier[["cat/0.png", "cat/1.png"]].tolist() == [1, 1]
    assert table.nearest_class[["ant/0.png", "bee/0.png"]].tolist() == ["ant", "bee"]
    alone = pd.read_csv(io.StringIO(nusa("predict", "m.safetensors", "new/bee/1.png")[1]))
    assert alone.score[0] == table.score["bee/1.png"]
    refused(nusa("extract-features", "--data", "photos", "--backbone", "timm:nope"), "no network")


PIXELS = np.random.default_rng(0).integers(256, size=(6, 20, 3072), dtype=np.uint8)
LABELS = list(range(10)) * 2


def cifar_archive(binary=False, extra=None):
    """CIFAR-10's layout, with 20 images in each batch."""
    files = dict(extra or {})
    for name, pixels in zip([*cifar.BATCHES["train"], "test_batch"], PIXELS, strict=True):
        if binary:
            files[f"cifar-10-batches-bin/{name}.bin"] = (
                np.c_[LABELS, pixels].astype(np.uint8).tobytes()
            )
        else:
            batch = {b"data": pixels, b"labels": LABELS}
            files.setdefault(f"cifar-10-batches-py/{name}", pickle.dumps(batch, protocol=2))
    with tarfile.open("cifar.tar.gz", "w:gz") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return Path("cifar.tar.gz")


@pytest.mark.parametrize("binary", [False, True])
def test_cifars_archive_and_folder(binary):
    with tarfile.open(archive := cifar_archive(binary)) as file:
        file.extractall("unpacked", filter="data")
    for path in (archive, Path("unpacked"), next(Path("unpacked").iterdir())):
        images = load_images(path, 0.1, 0, None, SILENT)
        assert [len(part.y) for part in images.parts.values()] == [90, 10, 20]
        assert images.parts["test"].sources[3][1, 2, 2] == PIXELS[5, 3, 2 * 1024 + 32 + 2]
        assert images.classes.name[images.parts["test"].y[3]] == "cat"


def test_weights_from_png_files_hold_out_the_same_images_of_the_archive():
    archive = cifar_archive()
    for part, (images, labels) in cifar.read(archive)[1].items():
        for number, (pixels, label) in enumerate(zip(images[::-1], labels[::-1], strict=True)):
            (folder := Path("png", part, cifar.CLASSES[label])).mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(folder / f"{number}.png")
    trained = extract("png", "a.npz", epochs=1)
    again = extract(archive, "b.npz", weights="a.safetensors")
    for name, part in trained.parts.items():
        assert sorted(map(bytes, part.x)) == sorted(map(bytes, again.parts[name].x))
    shutil.rmtree("png/train/cat")  # and with it one of the images that were held out
    paint_images("other", 1)
    shutil.move("other/ant", "png/train/cat")
    extract(archive, "c.npz", epochs=1)
    with pytest.raises(InputError, match="would now be held out"):
        extract("png", "d.npz", weights="c.safetensors")


def test_a_new_wideresnet_gives_an_image_and_its_mirror_image_the_same_features():
    extract(paint_images("photos"), "f.npz", epochs=1)
    backbone, image = load_backbone(Path("f.safetensors")), open_image(Path("photos/ant/0.png"))
    pair = [image, image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)]
    np.testing.assert_array_equal(*backbone.embed(pair, SILENT.progress("")).x)
    del backbone.header["mirror"]
    assert not np.array_equal(*backbone.embed(pair, SILENT.progress("")).x)


def test_a_large_jpeg_is_decoded_small_upright_and_alike():
    tags = Image.Exif()
    tags[0x0112] = 6  # turned by a quarter
    Image.effect_mandelbrot((1600, 1200), (-2, -1, 1, 1), 30).save(path := Path("a.jpg"), exif=tags)
    whole, reduced = open_image(path), open_image(path, side=64)
    assert (whole.size, reduced.size) == ((1200, 1600), (300, 400))
    first, second = (np.asarray(image.resize((64, 64)), int) for image in (whole, reduced))
    assert np.abs(first - second).mean() < 1


class MakesAFolder:
    def __reduce__(self):
        return os.mkdir, ("ran",)


def test_no_file_runs_code_or_writes_outside(nusa):
    Path("inner").mkdir()
    os.chdir("inner")
    cifar.read(cifar_archive(extra={"../escaped": b"x"}))
    payload = pickle.dumps(MakesAFolder())
    with pytest.raises(InputError, match="test_batch is damaged"):
        cifar.read(cifar_archive(extra={"cifar-10-batches-py/test_batch": payload}))
    Path("w.pt").write_bytes(payload)
    Path("f.checkpoint").write_bytes(payload)
    extracting = ["extract-features", "--data", paint_images("photos"), "--out", "f.npz", *TINY]
    refused(nusa(*extracting, "--weights", "w.pt"), "w.pt")
    refused(nusa(*extracting), "f.checkpoint")
    assert not Path("ran").exists()
    assert not Path("../escaped").exists()


def test_a_truncated_archive_is_refused():
    archive = cifar_archive()
    archive.write_bytes(archive.read_bytes()[:100_000])
    with pytest.raises(InputError, match="truncated"):
        cifar.read(archive)


def test_the_download_from_a_loopback_server(nusa, monkeypatch, tmp_path):
    archive = cifar_archive()
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    address = f"http://127.0.0.1:{server.server_port}"
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    try:
        for name in ("absent", archive.name):  # not found, then found with the wrong checksum
            monkeypatch.setattr(CIFAR10, "url", f"{address}/{name}")
            refused(nusa("extract-features", *TINY), "could not be downloaded", "--data")
        Path("data", CIFAR10.filename).unlink()
        monkeypatch.setattr(CIFAR10, "tgz_md5", hashlib.md5(archive.read_bytes()).hexdigest())
        assert nusa("extract-features", *TINY)[0] == 0
    finally:
        server.shutdown()
        server.server_close()
    assert read_features(Path("results/features.npz")).meta["source"] == "CIFAR-10"


def test_null_space_noise_is_large_unseen_by_the_logits_and_seen_by_the_score(nusa):
    images = load_images(paint_images("photos"), 0, 0, None, SILENT)
    example = null_noise(*images.parts.values(), images.classes, images.source)
    assert np.abs(example.image + example.noise).max() > 0.5  # so clipping would have shown
    assert example.logit_change < 1e-9
    assert example.scores[1] > example.scores[0] + 0.1
    assert nusa("null-noise", "--data", "photos", "--out", "one.png")[0] == 0
    assert Image.open("one.png").width > 900
    assert nusa("null-noise", "--data", "photos", "--out", "one.png")[0] == 0
    refused(nusa("null-noise", "--data", "photos", "--out", "photos/ant/0.png"), "overwrite")
