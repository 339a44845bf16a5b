"""Images of more than 8 bits, and files with several pages."""

import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import nusa as library
from nusa import InputError, Model
from nusa.io.images import open_image
from nusa.preprocessing.backbone import Backbone
from nusa.preprocessing.cache import embed_cached
from nusa.support.logger import SILENT
from support import RecordingLogger, paint_scenes, succeeded

V2_MODEL = Path(__file__).parent / "fixtures/v2/photos/wrn-model.safetensors"
PNG_COLOUR_TYPE_BY_CHANNELS = {1: 0, 2: 4, 3: 2, 4: 6}


def save_deep_png(path, values):
    """Write a 16-bit PNG, which Pillow cannot do in colour."""
    values = np.atleast_3d(values).astype(">u2")
    height, width, n_channels = values.shape
    colour_type = PNG_COLOUR_TYPE_BY_CHANNELS[n_channels]
    chunks = [
        b"IHDR" + struct.pack(">IIBBBBB", width, height, 16, colour_type, 0, 0, 0),
        b"IDAT" + zlib.compress(b"".join(b"\0" + row.tobytes() for row in values)),
        b"IEND",
    ]
    framed = (struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks)
    Path(path).write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(framed))
    return Path(path)


def save_deep_tiff(path, values, order, compressed):
    """Write a 16-bit RGB TIFF in the byte order "<" or ">"."""
    pixels = values.astype(f"{order}u2").tobytes()
    pixels = zlib.compress(pixels) if compressed else pixels
    height, width, _ = values.shape
    tags = {256: width, 257: height, 258: 16, 259: 8 if compressed else 1, 262: 2, 273: 8, 277: 3}
    tags[279] = len(pixels)
    entries = [struct.pack(f"{order}HHIHH", tag, 3, 1, value, 0) for tag, value in tags.items()]
    start = (b"II" if order == "<" else b"MM") + struct.pack(f"{order}HI", 42, 8 + len(pixels))
    directory = struct.pack(f"{order}H", len(tags)) + b"".join(entries) + bytes(4)
    Path(path).write_bytes(start + pixels + directory)
    return Path(path)


def scene(seed=0, mode="RGB"):
    """Return smooth 8-bit values, as integers that can be multiplied."""
    coarse = np.random.default_rng(seed).integers(20, 250, (4, 5, 3), dtype=np.uint8)
    return np.asarray(Image.fromarray(coarse).resize((48, 40)).convert(mode), int)


def as_image(values):
    return Image.fromarray(values.astype(np.uint8))


def deep_folder(mode, factor=16):
    """Write the 8-bit folder "photos", and the same images times `factor` into "deep"."""
    for path in paint_scenes("photos", count=15).glob("*/*.png"):
        image = Image.open(path).convert(mode)
        image.save(path)
        Path("deep", path.parent.name).mkdir(parents=True, exist_ok=True)
        save_deep_png(Path("deep", *path.parts[1:]), np.asarray(image, int) * factor)
    return "deep"


def features(folder, backbone):
    return library.read(folder, backbone=backbone).parts["train"].x


def embed(model, *sources):
    return model.embedder.embed(sources, SILENT.progress("")).x


def save_pages(path, **options):
    first, *others = (as_image(scene(seed)) for seed in range(3))
    first.save(path, save_all=True, append_images=others, **options)
    return Path(path)


@pytest.fixture
def model_of_12_bits(tiny_timm):
    Model.fit(deep_folder("L"), backbone=tiny_timm).save("m.safetensors")
    return Model.load("m.safetensors")


# Bit depth


def test_a_hot_pixel_does_not_darken_an_image():
    values = scene(mode="L") * 16
    values[0, 0] = 4096
    found = np.asarray(open_image(save_deep_png("hot.png", values)))[..., 0]
    np.testing.assert_array_equal(found[1:], scene(mode="L")[1:])
    assert found[0, 0] == 255


@pytest.mark.parametrize("factor", [1, 16, 257])
@pytest.mark.parametrize("alpha", [None, 4095, 65535])
def test_a_colour_png_is_read_at_its_depth(factor, alpha):
    values = scene() * factor
    if alpha:
        values = np.dstack([values, np.full(values.shape[:2], max(alpha, 255 * factor))])
    np.testing.assert_array_equal(open_image(save_deep_png("deep.png", values)), scene())


@pytest.mark.parametrize("order", ["<", ">"])
@pytest.mark.parametrize("compressed", [False, True])
def test_a_colour_tiff_is_read_at_its_depth(order, compressed):
    path = save_deep_tiff("deep.tif", scene() * 16, order, compressed)
    np.testing.assert_array_equal(open_image(path), scene())


def test_an_open_colour_image_is_read_as_its_file_unless_it_was_edited():
    with Image.open(save_deep_png("deep.png", scene() * 16)) as image:
        for _ in range(2):  # the first call decodes it
            np.testing.assert_array_equal(open_image(image), scene())
        image.paste((9, 9, 9), (0, 0, *image.size))
        assert open_image(image).getpixel((0, 0)) == (9, 9, 9)


@pytest.mark.parametrize("mode", ["L", "RGB"])
def test_a_12_bit_folder_gives_the_features_of_the_8_bit_one(tiny_timm, mode, caplog):
    found = features(deep_folder(mode), tiny_timm)
    np.testing.assert_array_equal(found, features("photos", tiny_timm))
    assert "as 12 bits" in caplog.text


def test_one_bright_training_image_does_not_set_the_depth(tiny_timm, caplog):
    deep_folder("L")
    save_deep_png("deep/ant/0.png", scene(mode="L") * 257)
    found = features("deep", tiny_timm)
    np.testing.assert_array_equal(found[1:], features("photos", tiny_timm)[1:])
    assert "0.png" in caplog.text


def test_a_dark_image_is_read_at_the_depth_of_the_model(model_of_12_bits):
    dark = scene(mode="L")
    found, expected = embed(model_of_12_bits, save_deep_png("dark.png", dark), as_image(dark // 16))
    np.testing.assert_array_equal(found, expected)


def test_an_image_beyond_the_depth_of_the_model_has_a_problem(model_of_12_bits):
    paths = [save_deep_png(f"{factor}.png", scene(mode="L") * factor) for factor in (16, 257)]
    problems = model_of_12_bits.predict(paths).problem
    assert problems[0] == ""
    assert "12 bits" in problems[1]


def test_12_bits_that_cannot_be_decoded_are_a_problem(model_of_12_bits):
    grey_and_alpha = np.dstack([scene(mode="L") * 16, np.full((40, 48), 65535)])
    Path("deep.ppm").write_bytes(b"P6 48 40 65535\n" + (scene() * 16).astype(">u2").tobytes())
    paths = [save_deep_png("alpha.png", grey_and_alpha), Path("deep.ppm")]
    for problem in model_of_12_bits.predict(paths).problem:
        assert "low bits" in problem


def test_the_cache_tells_open_images_of_different_brightness_apart(tiny_timm):
    backbone = Backbone.pretrained(tiny_timm)
    backbone.header["depth"] = 12
    images = [Image.fromarray((scene(mode="L") * factor).astype(np.uint16)) for factor in (1, 16)]
    cached, _ = embed_cached(backbone, images, SILENT)
    np.testing.assert_array_equal(cached.x, backbone.embed(images, SILENT.progress("")).x)
    assert not np.array_equal(*cached.x)


def test_8_bit_images_keep_the_fingerprint_of_format_2(tiny_timm):
    data = library.read(paint_scenes("photos", count=2), backbone=tiny_timm)
    files = sorted(Path("photos").glob("*/*"))
    assert data.content_hash == embed_cached(Backbone.pretrained(tiny_timm), files, SILENT)[1]


def test_extract_features_trains_at_one_depth_and_stores_it(nusa, monkeypatch):
    from nusa.preprocessing.wideresnet import WideResNet
    from nusa_experiments.extraction import trained_backbone

    seen = []

    def skip_training(name, pixels, labels, **options):
        seen.append(pixels.numpy())
        return WideResNet(name, n_classes=3)

    monkeypatch.setattr(trained_backbone, "train_backbone", skip_training)
    deep_folder("RGB")
    for path in Path("deep/ant").iterdir():
        save_deep_png(path, scene(int(path.stem)))  # this class is dark
    Path("bright").mkdir()
    save_deep_png("bright/0.png", scene() * 257)
    data = ["--data", "deep", "--outside", "bright"]
    result = nusa("extract-features", *data, "--backbone", "wrn-10-1", "--out", "f.npz")
    succeeded(result)
    assert "1 of 1 images cannot be read whole" in result.stderr
    assert seen[0][0].max() <= 16
    assert seen[0][-1].max() > 100
    assert library.read("f.npz").embedder.header["depth"] == 12


# Pages


def test_a_file_of_several_pages_or_frames_has_a_problem(model_of_12_bits):
    paths = [save_pages(f"pages.{suffix}") for suffix in ("tif", "gif", "png", "webp")]
    for sources in (paths, list(map(Image.open, paths))):
        for problem in model_of_12_bits.predict(sources).problem:
            assert "3 pages or frames" in problem


def test_a_preview_in_the_file_is_no_page(model_of_12_bits):
    image = as_image(scene())
    image.save("phone.jpg", "MPO", save_all=True, append_images=[image.reduce(4)])
    preview = image.reduce(4)
    preview.encoderinfo = {"tiffinfo": {254: 1}}  # NewSubfileType: reduced resolution
    image.save("pyramid.tif", save_all=True, append_images=[preview])
    assert model_of_12_bits.predict(["phone.jpg", "pyramid.tif"]).problem.tolist() == ["", ""]


def test_reading_names_a_file_of_several_pages_also_when_the_cache_is_filled(tiny_timm, caplog):
    save_pages(paint_scenes("photos", count=2) / "bee/pages.tif")
    for _ in range(2):
        caplog.clear()
        features("photos", tiny_timm)
        assert "1 of 7 images" in caplog.text
        assert "pages.tif" in caplog.text


def test_a_folder_of_stacks_is_refused(tiny_timm):
    Path("stacks").mkdir()
    save_pages("stacks/0.tif")
    with pytest.raises(InputError, match="3 pages or frames"):
        features("stacks", tiny_timm)


def test_a_model_of_format_2_keeps_its_scores_and_says_what_it_could_not_read():
    hot = scene(mode="L") * 16
    hot[0, 0] = 4096
    files = [save_pages("p.tif"), save_deep_png("h.png", hot), save_deep_png("c.png", scene() * 16)]
    as_before = [as_image(scene()), as_image(hot // 256), as_image(scene() // 16)]
    model = Model.load(V2_MODEL)
    logger = RecordingLogger()
    found = model.predict(files, feedback=logger)
    np.testing.assert_array_equal(found.score, model.predict(as_before).score)
    assert "3 pages or frames" in logger.text
    assert "too dark" in logger.text


def test_a_damaged_image_does_not_hide_the_warning_about_another():
    Path("damaged.png").write_bytes(b"junk")
    logger = RecordingLogger()
    Model.load(V2_MODEL).predict([save_pages("p.tif"), "damaged.png"], feedback=logger)
    assert "3 pages or frames" in logger.text


def test_reading_an_ood_set_warns_of_a_file_of_several_pages(tiny_timm, caplog):
    Path("odd").mkdir()
    save_pages("odd/pages.tif")
    library.read(paint_scenes("photos", count=2), backbone=tiny_timm, outside={"odd": "odd"})
    assert "pages.tif" in caplog.text
