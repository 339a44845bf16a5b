"""Image files and folders as the input of `run`, `fit` and `predict`, and the embedding cache."""

import struct
import subprocess
import sys
import zlib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import ExifTags, Image

import nusa as library
from nusa import InputError, Model
from nusa.data.image_folders import read_folders
from nusa.io.images import open_image
from nusa.preprocessing import cache
from nusa.preprocessing.backbone import Backbone
from nusa.preprocessing.wideresnet import WideResNet
from nusa.support.logger import SILENT
from support import paint_scenes, predictions, refused


@pytest.fixture
def embed_calls(monkeypatch):
    """The number of images in each call of `Backbone.embed`."""
    calls = []
    original_embed = Backbone.embed

    def counting_embed(backbone, items, progress):
        calls.append(len(items))
        return original_embed(backbone, items, progress)

    monkeypatch.setattr(Backbone, "embed", counting_embed)
    return calls


def test_run_fit_and_predict_take_a_folder_and_embed_each_image_once(nusa, tiny_timm, embed_calls):
    data = ["--features", paint_scenes("photos", count=15), "--backbone", tiny_timm]
    paint_scenes("new", classes=4, count=2, seed=1)
    assert nusa("run", *data, "--methods", "knn", "--outside", "new/dog", "--out", "run")[0] == 0
    assert pd.read_csv("run/outside.csv").set.tolist() == ["dog"]
    assert nusa("fit", *data, "--out", "m.safetensors")[0] == 0
    assert sum(embed_calls) == 45 + 2

    cache_before = cache.cache_file().read_bytes()
    table = predictions(nusa("predict", "m.safetensors", "new")).set_index("file")
    assert cache.cache_file().read_bytes() == cache_before
    assert table.outlier["dog/0.png"] == 1
    assert table.nearest_class[:6].tolist() == ["ant", "ant", "bee", "bee", "cat", "cat"]

    # Python gives the command's scores, for every way of passing images.
    train_files = sorted(Path("photos").glob("*/*"))
    labels = [path.parent.name for path in train_files]
    new_files = sorted(Path("new").glob("*/*"))
    for model in (Model.load("m.safetensors"), Model.fit(train_files, labels, backbone=tiny_timm)):
        for new in ("new", new_files, list(map(str, new_files)), list(map(Image.open, new_files))):
            np.testing.assert_allclose(model.predict(new).score, table.score, rtol=1e-7)


def test_a_folder_without_class_folders_gives_a_one_class_model(nusa, tiny_timm):
    paint_scenes("photos", count=30)
    data = ["--features", "photos/ant", "--backbone", tiny_timm]
    refused(nusa("run", *data), "one class", "--outside")
    assert nusa("fit", *data, "--out", "m.safetensors")[0] == 0
    assert predictions(nusa("predict", "m.safetensors", "photos/bee")).outlier.all()


def test_fit_refers_a_wideresnet_to_extract_features(nusa):
    data = ["--features", paint_scenes("photos"), "--backbone", "wrn-16-1"]
    refused(nusa("fit", *data, "--out", "m.safetensors"), "extract-features")


def test_blank_and_noise_images_are_outliers_whatever_their_features(tiny_timm, monkeypatch):
    model = Model.fit(paint_scenes("photos"), backbone=tiny_timm, method="vim")
    blank = Image.new("RGB", (9, 9), (200, 40, 40))
    noise = Image.fromarray(np.random.default_rng(0).integers(256, size=(60, 60, 3), dtype="uint8"))
    noise.save("noise.jpg")
    ordinary = Image.open("photos/ant/0.png")
    new = [blank, noise, "noise.jpg", ordinary]
    assert model.predict(new).outlier[:3].all()

    # Now the network is given the ordinary image in place of each of them.
    ordinary_input = model.embedder._preprocessing()(ordinary)
    monkeypatch.setattr(model.embedder, "_preprocessing", lambda: lambda image: ordinary_input)
    assert model.predict(new).outlier.tolist() == [True, True, True, False]


@pytest.mark.parametrize("architecture", ["timm", "wideresnet"])
def test_the_backbone_sees_the_edge_of_a_wide_image(tiny_timm, architecture):
    if architecture == "timm":
        backbone = Backbone.pretrained(tiny_timm)
    else:
        header = {"backbone": "wrn-10-1", "classes": [0, 1]}
        backbone = Backbone.from_network(WideResNet("wrn-10-1", n_classes=2), header)
    clean = Image.new("RGB", (114, 64), "grey")
    marked = clean.copy()
    marked.paste("red", (0, 0, 12, 64))
    clean_features, marked_features = backbone.embed([clean, marked], SILENT.progress("")).x
    assert (clean_features != marked_features).any()


def test_the_modules_that_a_table_reaches_do_not_import_torch():
    code = (
        "import sys, nusa.data.image_folders, nusa.persistence.weights_file;"
        "import nusa.preprocessing.cache, nusa.preprocessing.text_encoder;"
        "print({'torch', 'torchvision', 'timm'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


# The cache


@pytest.fixture
def read_photos(tiny_timm, embed_calls):
    """A function that reads 300 images, and returns their features and how many it embedded."""
    paint_scenes("photos", count=100)

    def read():
        embed_calls.clear()
        dataset = library.read("photos", backbone=tiny_timm)
        return dataset.parts["train"].x, sum(embed_calls)

    return read


def test_the_cache_is_private_follows_content_and_is_bounded(read_photos, monkeypatch):
    def n_embedded():
        return read_photos()[1]

    assert n_embedded() == 300
    assert n_embedded() == 0
    assert cache.cache_file().stat().st_mode & 0o077 == 0
    Image.open("photos/ant/0.png").rotate(180).save("photos/ant/0.png")
    monkeypatch.setattr(cache, "MAX_BYTES", 60_000)
    assert n_embedded() == 1
    assert 0 < n_embedded() < 300  # storing that one evicted some others


def test_a_damaged_cache_is_ignored(read_photos):
    expected, _ = read_photos()
    cache.cache_file().write_bytes(b"junk" * 999)
    features, n_embedded = read_photos()
    assert n_embedded == 300
    np.testing.assert_array_equal(features, expected)


# Image files


def quarter_turn_tags():
    """Return EXIF tags which say that the image is stored rotated by 90 degrees."""
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    return exif


def test_the_exif_orientation_is_applied():
    pixels = np.random.default_rng(0).integers(256, size=(20, 30, 3), dtype=np.uint8)
    upright = Image.fromarray(pixels)
    upright.rotate(90, expand=True).save("turned.png", exif=quarter_turn_tags())
    assert open_image(Path("turned.png")).tobytes() == upright.tobytes()


@pytest.mark.parametrize(
    ("image", "grey_value"),
    [
        pytest.param(Image.new("RGBA", (4, 4), (9, 9, 9, 0)), 255, id="transparent"),
        pytest.param(Image.fromarray(np.full((4, 4), 0x8000, np.uint16)), 128, id="16-bit"),
        pytest.param(Image.new("L", (4, 4), 7), 7, id="grey"),
    ],
)
def test_other_modes_are_converted_to_rgb(image, grey_value):
    image.save("image.png")
    assert open_image(Path("image.png")).getpixel((0, 0)) == (grey_value,) * 3


@pytest.mark.parametrize("factor", [1, 16, 257], ids=["8 bits", "12 bits", "16 bits"])
def test_grey_images_of_any_bit_depth_look_alike(factor):
    grey = np.random.default_rng(0).integers(19, 200, (9, 9))
    Image.fromarray((grey * factor).astype(np.uint16)).save("deep.png")
    np.testing.assert_array_equal(np.asarray(open_image(Path("deep.png")))[..., 0], grey)


def test_a_large_jpeg_decoded_at_a_reduced_size_is_upright_and_looks_the_same():
    path = Path("large.jpg")
    Image.effect_mandelbrot((1600, 1200), (-2, -1, 1, 1), 30).save(path, exif=quarter_turn_tags())
    full = open_image(path)
    reduced = open_image(path, side=64)
    assert full.size == (1200, 1600)
    assert reduced.size == (300, 400)
    difference = np.asarray(full.resize((64, 64)), int) - np.asarray(reduced.resize((64, 64)), int)
    assert np.abs(difference).mean() < 1


def test_an_image_whose_header_claims_a_huge_size_is_refused():
    path = Path("huge.png")
    Image.new("RGB", (1, 1)).save(path)
    png = path.read_bytes()
    header = b"IHDR" + struct.pack(">II", 60_000, 60_000) + png[24:29]
    path.write_bytes(png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:])
    with pytest.raises(InputError, match="pixels"):
        open_image(path)


def test_invalid_exif_tags_do_no_harm():
    image = Image.new("RGB", (8, 4))
    exif = quarter_turn_tags()
    exif[ExifTags.Base.XResolution] = 72
    resolution_as_text = exif.tobytes().replace(b"\x01\x1a\x00\x05", b"\x01\x1a\x00\x02")
    image.save("wrong-type.jpg", exif=resolution_as_text)
    image.save("junk.jpg", exif=b"Exif\0\0MM\0*junk")
    assert open_image(Path("wrong-type.jpg")).size == (4, 8)
    assert open_image(Path("junk.jpg")).size == (8, 4)


def test_a_damaged_avif_file_is_refused_by_name():
    Image.effect_noise((64, 64), 50).convert("RGB").save("intact.avif")
    intact = Path("intact.avif").read_bytes()
    truncated = intact[:-200]
    pixels_overwritten = intact[: intact.index(b"mdat") + 4].ljust(len(intact), b"\xff")
    for content in (truncated, pixels_overwritten):
        Path("bad.avif").write_bytes(content)
        with pytest.raises(InputError, match=r"bad\.avif is not a readable image"):
            open_image(Path("bad.avif"))


# Folders


def class_sizes(root):
    classes, splits = read_folders(Path(root), SILENT)
    return dict(zip(classes.names, np.bincount(splits["train"].y).tolist(), strict=True))


@pytest.fixture
def linked_photos():
    """Class folders in "photos", with links to two folders in "elsewhere"."""
    paint_scenes("photos", classes=2, count=3)
    paint_scenes("elsewhere", classes=2, count=2)
    Path("photos/cat").symlink_to("../elsewhere/ant")
    Path("photos/bee/more").symlink_to("../../elsewhere/bee")
    return "photos"


def test_links_to_folders_are_followed(linked_photos):
    assert class_sizes(linked_photos) == {"ant": 3, "bee": 5, "cat": 2}


@pytest.mark.parametrize(
    ("link", "target"),
    [("photos/ant/up", ".."), ("photos/all", "."), ("elsewhere/bee/x", "../../photos/bee")],
)
def test_a_loop_of_links_is_refused(linked_photos, link, target):
    Path(link).symlink_to(target)
    with pytest.raises(InputError, match="Remove that loop"):
        class_sizes(linked_photos)


@pytest.mark.parametrize("names", [["train", "car"], ["valid", "invalid"], ["train", "test"]])
def test_a_class_may_have_the_name_of_a_split(names):
    folders = list(paint_scenes("photos", classes=2, count=3).iterdir())
    for folder, name in zip(folders, names, strict=True):
        folder.rename(folder.with_name(name))
    assert class_sizes("photos") == dict.fromkeys(names, 3)
