"""Photo folders straight into `run` and `fit`, and the cache of embeddings."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import nusa as library
from nusa import InputError, Model
from nusa.data.image_folders import read_folders
from nusa.io.images import open_image
from nusa.preprocessing import cache
from nusa.preprocessing.backbone import Backbone
from nusa.support.logger import SILENT
from support import paint_scenes, predictions, refused


@pytest.fixture
def embedded(monkeypatch):
    """The number of photos in each call of a backbone."""
    calls, embed = [], Backbone.embed
    monkeypatch.setattr(
        Backbone, "embed", lambda b, items, p: calls.append(len(items)) or embed(b, items, p)
    )
    return calls


def test_run_fit_and_predict_take_a_folder_and_embed_each_photo_once(nusa, tiny_timm, embedded):
    data = "--features", paint_scenes("photos", count=15), "--backbone", tiny_timm
    paint_scenes("new", classes=4, count=2, seed=1)
    assert nusa("run", *data, "--methods", "knn", "--outside", "new/dog", "--out", "run")[0] == 0
    assert pd.read_csv("run/outside.csv").set.tolist() == ["dog"]
    assert nusa("fit", *data, "--out", "m.safetensors")[0] == 0
    assert sum(embedded) == 45 + 2
    before = cache.cache_file().read_bytes()
    shell = predictions(nusa("predict", "m.safetensors", "new")).set_index("file")
    assert cache.cache_file().read_bytes() == before
    assert shell.outlier["dog/0.png"] == 1
    assert shell.nearest_class[:6].tolist() == ["ant", "ant", "bee", "bee", "cat", "cat"]
    files, training = sorted(Path("new").glob("*/*")), sorted(Path("photos").glob("*/*"))
    from_paths = Model.fit(training, [path.parent.name for path in training], backbone=tiny_timm)
    for model in (Model.load("m.safetensors"), from_paths):
        for new in ("new", files, list(map(str, files)), list(map(Image.open, files))):
            np.testing.assert_allclose(model.predict(new).score, shell.score, rtol=1e-7)


def test_the_cache_follows_content_is_bounded_and_may_be_damaged(tiny_timm, embedded, monkeypatch):
    def read():
        embedded.clear()
        return library.read("photos", backbone=tiny_timm).parts["train"].x, sum(embedded)

    paint_scenes("photos", count=100)
    first, count = read()
    assert (count, read()[1], cache.cache_file().stat().st_mode & 0o077) == (300, 0, 0)
    Image.open("photos/ant/0.png").rotate(180).save("photos/ant/0.png")
    monkeypatch.setattr(cache, "MAX_BYTES", 60_000)
    assert read()[1] == 1
    assert 0 < read()[1] < 300
    cache.cache_file().write_bytes(b"junk" * 999)
    rows, count = read()
    assert count == 300
    np.testing.assert_array_equal(rows[1:], first[1:])


def test_a_folder_of_good_photos_gives_a_model_of_one_class(nusa, tiny_timm):
    paint_scenes("photos", count=30)
    data = "--features", "photos/ant", "--backbone", tiny_timm
    refused(nusa("run", *data), "needs an outside set")
    assert nusa("fit", *data, "--out", "m.safetensors")[0] == 0
    assert predictions(nusa("predict", "m.safetensors", "photos/bee")).outlier.all()
    refused(nusa("fit", *data[:3], "wrn-16-1", "--out", "m.safetensors"), "extract-features")


def test_a_blank_photo_and_pure_noise_are_far_whatever_the_backbone_makes_of_them(
    tiny_timm, monkeypatch
):
    model = Model.fit(paint_scenes("photos"), backbone=tiny_timm, method="vim")
    noise = np.random.default_rng(0).integers(256, size=(60, 60, 3), dtype=np.uint8)
    Image.fromarray(noise).save("noise.jpg")
    usual = Image.open("photos/ant/0.png")
    new = [Image.new("RGB", (9, 9), (200, 40, 40)), Image.fromarray(noise), "noise.jpg", usual]
    assert model.predict(new).outlier[:3].all()
    pixels = model.embedder._preprocessing()(usual)
    monkeypatch.setattr(model.embedder, "_preprocessing", lambda: lambda image: pixels)
    assert model.predict(new).outlier.tolist() == [True, True, True, False]


@pytest.mark.parametrize("side", [None, 32])
def test_the_whole_picture_is_seen(tiny_timm, side):
    from nusa.preprocessing.wideresnet import WideResNet

    header = {"backbone": "wrn-10-1", "classes": [0, 1]}
    backbone = (
        Backbone.of(WideResNet("wrn-10-1", 2), header) if side else Backbone.pretrained(tiny_timm)
    )
    clean = Image.new("RGB", (114, 64), "grey")
    (marked := clean.copy()).paste("red", (0, 0, 12, 64))
    first, second = backbone.embed([clean, marked], SILENT.progress("")).x
    assert (first != second).any()


def test_grey_images_of_any_depth_look_alike():
    grey = np.random.default_rng(0).integers(19, 200, (9, 9))
    for factor in (1, 16, 257):
        Image.fromarray((grey * factor).astype(np.uint16)).save("deep.png")
        np.testing.assert_array_equal(np.asarray(open_image(Path("deep.png")))[..., 0], grey)


def test_odd_tags_do_no_harm_and_a_damaged_file_is_named():
    image, exif = Image.new("RGB", (8, 4)), Image.Exif()
    exif[0x0112], exif[0x011A] = 6, 72
    tags = exif.tobytes().replace(b"\x01\x1a\x00\x05", b"\x01\x1a\x00\x02")  # a resolution as text
    image.save("odd.jpg", exif=tags)
    image.save("junk.jpg", exif=b"Exif\0\0MM\0*junk")
    assert [open_image(Path(name)).size for name in ("odd.jpg", "junk.jpg")] == [(4, 8), (8, 4)]
    Image.effect_noise((64, 64), 50).convert("RGB").save("whole.avif")
    whole = Path("whole.avif").read_bytes()
    for broken in (whole[:-200], whole[: whole.index(b"mdat") + 4].ljust(len(whole), b"\xff")):
        Path("bad.avif").write_bytes(broken)
        with pytest.raises(InputError, match=r"bad\.avif is not a readable image"):
            open_image(Path("bad.avif"))


def sizes(root):
    classes, parts = read_folders(Path(root), SILENT)
    return dict(zip(classes.names, np.bincount(parts["train"].y).tolist(), strict=True))


def test_linked_folders_are_read_and_loops_refused():
    paint_scenes("photos", classes=2, count=3)
    paint_scenes("elsewhere", classes=2, count=2)
    Path("photos/cat").symlink_to("../elsewhere/ant")
    Path("photos/bee/more").symlink_to("../../elsewhere/bee")
    assert sizes("photos") == {"ant": 3, "bee": 5, "cat": 2}
    for link, target in [
        ("photos/ant/up", ".."),
        ("photos/all", "."),
        ("elsewhere/bee/x", "../../photos/bee"),
    ]:
        Path(link).symlink_to(target)
        with pytest.raises(InputError, match="loop"):
            sizes("photos")
        Path(link).unlink()


@pytest.mark.parametrize("names", [["train", "car"], ["valid", "invalid"], ["train", "test"]])
def test_a_class_may_be_called_train_or_valid(names):
    for folder, name in zip(list(paint_scenes("photos", 2, 3).iterdir()), names, strict=True):
        folder.rename(folder.with_name(name))
    assert sizes("photos") == dict.fromkeys(names, 3)
