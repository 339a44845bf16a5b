"""Defects in photos: the score, the heat maps, MVTec's layout and the pixel AUROC."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import timm
import torch
from PIL import Image
from sklearn.decomposition import PCA
from sklearn.metrics import adjusted_rand_score, roc_auc_score

from examples.made_up_parts import write_parts
from nusa import Model, OpenSetPipeline, read
from nusa.data.batch import Batch
from nusa.io.masks import find_masks, read_mask, to_pixels
from nusa.preprocessing.backbone import pretrained_backbone
from nusa.preprocessing.patches import COLOURS, PATCHES
from nusa.preprocessing.schema import Schema
from nusa.splitting.policy import group_dependent_samples
from nusa.support.errors import InputError
from nusa.support.logger import SILENT
from nusa_experiments.evaluation.pixels import pixel_metrics, pooled_auroc
from support import RecordingLogger, predictions, refused, succeeded

TINY_VIT = "timm:test_vit"
TOKEN_WIDTH = 12


@pytest.fixture(scope="module", autouse=True)
def tiny_default_backbone(tmp_path_factory):
    """Make the default backbone a transformer of three small blocks, with random weights."""
    create_model = timm.create_model

    def create_untrained_model(name, **options):
        torch.manual_seed(0)
        if name == "test_vit":
            options |= {"depth": 3, "embed_dim": 16, "patch_size": 4}
        return create_model(name, **options | {"pretrained": False})

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(timm, "create_model", create_untrained_model)
        patch.setattr("nusa.preprocessing.backbone.DEFAULT_BACKBONE", TINY_VIT)
        patch.setenv("NUSA_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="module")
def parts(tmp_path_factory):
    return write_parts(tmp_path_factory.mktemp("defects") / "parts", n_train=24, n_test=3)


@pytest.fixture(scope="module")
def model_file(parts):
    path = parts.with_name("parts.safetensors")
    Model.fit(parts / "train/good", defects=True, divide="random").save(path)
    return path


@pytest.fixture(scope="module")
def model(model_file):
    return Model.load(model_file)


# The score, on made-up layers


def made_up_layers(n_photos, seed, n_classes=1):
    """Return photos whose tokens vary mostly in three directions, and their labels."""
    fixed = np.random.default_rng(0)
    token_means = fixed.normal(size=(n_classes, 256, TOKEN_WIDTH))
    colour_means = fixed.random((n_classes, 768))
    rng = np.random.default_rng(seed)
    y = np.arange(n_photos) % n_classes
    spread = np.where(np.arange(TOKEN_WIDTH) < 3, 1, 0.05)
    tokens = token_means[y] + spread * rng.normal(size=(n_photos, 256, TOKEN_WIDTH))
    colours = colour_means[y] * rng.uniform(0.8, 1.2, (n_photos, 1))
    colours += 0.01 * rng.normal(size=colours.shape)
    x = rng.normal(size=(n_photos, 8)) + 8 * np.eye(8)[y]
    return Batch(x, layers={PATCHES: tokens.reshape(n_photos, -1), COLOURS: colours}), y


def new_pipeline():
    return OpenSetPipeline(schema=Schema(n_features=8, kind="image"), scale="embedding")


@pytest.fixture(scope="module")
def pipeline():
    batch, y = made_up_layers(120, seed=1, n_classes=2)
    return new_pipeline().fit_calibrate(batch, y)


def test_the_null_space_is_what_95_percent_of_the_variance_leaves(pipeline):
    batch, y = made_up_layers(120, seed=1, n_classes=2)
    tokens = batch.layers[PATCHES]
    offsets = tokens - np.stack([tokens[y == label].mean(axis=0) for label in (0, 1)])[y]
    components = PCA(0.95).fit(offsets.reshape(-1, TOKEN_WIDTH)).components_
    basis = pipeline.defect_term.null_basis_
    expected = np.eye(TOKEN_WIDTH) - components.T @ components
    np.testing.assert_allclose(basis @ basis.T, expected, atol=1e-3)


def test_the_false_alarm_rate_holds(pipeline):
    batch, _ = made_up_layers(1000, seed=2, n_classes=2)
    assert 0.01 < pipeline.predict(batch).outlier.mean() < 0.09


@pytest.mark.parametrize(
    ("layer", "width", "channel", "change"),
    [(PATCHES, TOKEN_WIDTH, TOKEN_WIDTH - 1, 1.0), (COLOURS, 3, 0, 0.2)],
)
def test_one_odd_patch_is_flagged_and_found(pipeline, layer, width, channel, change):
    batch, y = made_up_layers(20, seed=3, n_classes=2)
    batch.layers[layer].reshape(20, 16, 16, width)[:, 2, 11, channel] += change
    assert pipeline.predict(batch).outlier.all()
    scores = pipeline.defect_term.patch_scores(batch.layers, y)
    assert (scores[:, 2, 11] == scores.max(axis=(1, 2))).all()


def test_as_large_a_change_in_a_usual_direction_is_no_defect(pipeline):
    batch, _ = made_up_layers(100, seed=3, n_classes=2)
    batch.layers[PATCHES].reshape(100, 16, 16, TOKEN_WIDTH)[:, 2, 11, 0] += 1.0
    assert pipeline.predict(batch).outlier.mean() < 0.15


def test_identical_training_patches_give_finite_scores():
    batch, _ = made_up_layers(30, seed=1)
    constant = {name: np.ones_like(layer) for name, layer in batch.layers.items()}
    fitted = new_pipeline().fit_calibrate(Batch(batch.x, layers=constant))
    assert fitted.predict(batch).outlier.all()
    assert np.isfinite(fitted.outlier_score(Batch(batch.x, layers=constant))).all()


def grouped(tokens, x):
    """Return the groups that fitting keeps together, given the photos' tokens and features."""
    data = read(x)
    train = replace(data.parts["train"], layers={PATCHES: tokens})
    data, _ = group_dependent_samples(replace(data, parts={"train": train}), 2, SILENT)
    return data.parts["train"].group


def test_photos_of_one_object_stay_together_and_other_photos_do_not():
    rng = np.random.default_rng(0)
    part = rng.permutation(np.arange(60) // 4)
    x, own, shared = (rng.normal(size=shape) for shape in [(60, 8), (60, 500), (15, 500)])
    assert adjusted_rand_score(part, grouped(0.6 * own + shared[part], x)) == 1
    assert len(set(grouped(own, x))) == 60


def test_objects_that_straddle_blocks_do_not_chain_them_into_one():
    rng = np.random.default_rng(0)
    part = np.arange(105) // 5  # none ends where a block of 21 photos does
    tokens = 0.6 * rng.normal(size=(105, 500)) + rng.normal(size=(21, 500))[part]
    groups = grouped(tokens, x=rng.normal(size=(21, 8))[part] + 0.3 * rng.normal(size=(105, 8)))
    assert len(set(groups)) == 5
    assert len(set(zip(part, groups, strict=True))) == 21


# From photos


def test_the_layers_are_the_middle_blocks_tokens_and_the_mean_colours():
    backbone = pretrained_backbone(None, "cpu", defects=True)
    pixels = np.random.default_rng(0).integers(256, size=(64, 64, 3), dtype=np.uint8)
    layers = backbone.with_graph().embed([pixels], SILENT.progress("")).layers

    image = (torch.tensor(pixels).permute(2, 0, 1)[None] / 255 - 0.5) / 0.5
    with torch.no_grad():
        first, second = backbone.net.get_intermediate_layers(image, [0, 1])
    total = sum(torch.layer_norm(tokens[0], [16]) for tokens in (first, second, second))
    expected = total / total.norm(dim=1, keepdim=True)
    np.testing.assert_allclose(layers[PATCHES].reshape(256, 16), expected, atol=2e-3)
    colours = layers[COLOURS].reshape(16, 16, 3)
    np.testing.assert_allclose(colours[1, 2], pixels[4:8, 8:12].mean(axis=(0, 1)) / 255, atol=1e-3)


def test_two_commands_lead_from_good_photos_to_heat_maps_of_bad_ones(nusa, parts):
    succeeded(
        nusa("fit", "--features", parts / "train/good", "--defects", "--out", "m.safetensors")
    )
    rows = predictions(nusa("predict", "m.safetensors", parts / "test", "--heatmaps", "maps"))
    assert rows.outlier[rows.file.str.startswith("stain")].all()  # random weights miss a scratch
    flagged = [Path("maps", name) for name in rows.file[rows.outlier == 1]]
    assert sorted(Path("maps").rglob("*.png")) == flagged
    assert list(map(Path, rows.heatmap[rows.outlier == 1])) == flagged

    heat = np.asarray(Image.open("maps/stain/000.png")).astype(int)
    is_coloured = heat[..., 0] - heat[..., 2] > 50
    mask = np.asarray(Image.open(parts / "ground_truth/stain/000_mask.png")) > 0
    assert is_coloured[mask].mean() > 0.8
    assert is_coloured.mean() < 0.1


def test_patch_scores_are_missing_only_for_an_unreadable_photo(model, parts):
    Path("broken.png").write_text("not a photo")
    scores = model.patch_scores(["broken.png", parts / "test/stain/000.png"])
    assert scores.shape == (2, 16, 16)
    assert np.isnan(scores[0]).all()
    assert np.isfinite(scores[1]).all()


def test_photos_of_one_name_and_photos_in_memory_each_get_a_heat_map(model, parts):
    same_name = [parts / "test/stain/000.png"] * 2
    paths = model.predict(same_name, heatmaps="files").extra["heatmap"]
    assert [Path(path).name for path in paths] == ["000.png", "000-2.png"]
    model.predict([Image.open(same_name[0]).resize((300, 200))], heatmaps="memory")
    assert Image.open("memory/1.png").size == (300, 200)


def test_earlier_heat_maps_are_removed_unless_they_were_edited(model, parts):
    model.predict(parts / "test/stain", heatmaps="maps")
    Path("maps/001.png").write_text("my notes")
    model.predict(parts / "test/stain/000.png", heatmaps="maps")
    assert sorted(path.name for path in Path("maps").glob("*.png")) == ["000.png", "001.png"]
    with pytest.raises(InputError, match="would overwrite"):
        model.predict(parts / "test/stain", heatmaps="maps")
    assert Path("maps/001.png").read_text() == "my notes"
    assert not Path("maps/002.png").exists()


def test_a_heat_map_never_replaces_its_photo(nusa, model_file, parts):
    shutil.copytree(parts / "test/stain", "photos")
    arguments = ["--heatmaps", "photos", "--overwrite"]
    refused(nusa("predict", model_file, "photos", *arguments), "read as photos")
    refused(nusa("predict", model_file, "photos/000.png", *arguments), "overwrite the input")
    assert Path("photos/000.png").read_bytes() == (parts / "test/stain/000.png").read_bytes()


def test_a_review_shows_the_heat_map_of_each_flagged_photo(model, parts):
    review = model.review(parts / "test")
    review.save("review")
    page = Path("review/review.html").read_text(encoding="utf-8")
    assert page.count('alt="Heat map of') == review.flagged >= 3


def test_a_review_shows_grouped_defects_with_heat_maps_and_keeps_them_outliers(model, tmp_path):
    review = model.review(write_parts(tmp_path / "more", n_train=1, n_test=14) / "test")
    page = review._repr_html_()
    assert review.groups
    assert page.count("alt=&quot;Heat map of") == review.flagged
    assert "confirmed outliers" in review.advice
    assert "--outliers OUTLIERS" in page


def test_another_method_says_that_it_scores_whole_photos(parts):
    logger = RecordingLogger()
    model = Model.fit(parts / "train/good", defects=True, method="knn", feedback=logger)
    assert "scores whole photos" in logger.text
    with pytest.raises(InputError, match="needs a model that scores patches"):
        model.predict(parts / "test", heatmaps="maps")


def test_a_table_of_paths_gives_a_model_of_defects(parts):
    table = pd.DataFrame({"photo": sorted(map(str, (parts / "train/good").iterdir()))})
    model = Model.fit(table, images="photo", no_label=True, defects=True, divide="random")
    new = pd.DataFrame({"photo": [str(parts / "test/stain/000.png"), ""], "heatmap": ["a", "b"]})
    extra = model.predict(new, carry="heatmap", heatmaps="maps").extra
    assert extra["heatmap"].tolist() == [str(Path("maps/000.png")), ""]
    assert extra["input_heatmap"].tolist() == ["a", "b"]


def test_features_without_their_patches_are_refused(model):
    with pytest.raises(InputError, match="Pass the images"):
        model.predict(np.zeros((1, 16)))


def test_defects_need_photos_and_a_transformer(parts):
    with pytest.raises(InputError, match="is for photos, but the data is an array"):
        read(np.eye(3), defects=True)
    with pytest.raises(InputError, match="plain vision transformer"):
        read(parts, defects=True, backbone="timm:test_resnet")


def test_an_export_with_the_encoder_gives_the_scores_of_predict(model, parts):
    model.export("model.onnx", with_encoder=True)
    photos = sorted((parts / "test").glob("*/000.png"))
    pixels = np.stack([Image.open(photo).resize((64, 64)) for photo in photos])
    [score] = onnxruntime.InferenceSession("model.onnx").run(["score"], {"pixels": pixels})
    np.testing.assert_allclose(score, model.predict(photos).score, rtol=1e-3, atol=1e-2)


# MVTec's layout


def test_the_pixel_auroc_is_that_of_all_pixels_pooled():
    rng = np.random.default_rng(0)
    grids = rng.integers(3, size=(5, 4, 4)).astype(float)  # with ties
    masks = np.zeros((5, 224, 224), bool)
    masks[1, :50, :90] = masks[3, 100:, 200:] = masks[4, :10] = True
    by_set = pixel_metrics(
        grids[:1], {"a": grids[1:3], "b": grids[3:]}, {"a": masks[1:3], "b": masks[3:]}
    )
    expected = roc_auc_score(masks.ravel(), np.ravel([to_pixels(grid) for grid in grids]))
    assert pooled_auroc(by_set) == pytest.approx(expected)


def test_run_reads_the_layout_and_reports_the_pixel_auroc(nusa, model, parts):
    arguments = ["--methods", "nusa-auto,knn", "--workers", 1, "--out", "run"]
    assert "Pixel AUROC" in succeeded(nusa("run", "--features", parts, *arguments)).stdout
    assert set(pd.read_csv("run/outside.csv")["set"]) == {"scratch", "stain"}
    metrics = pd.read_csv("run/metrics.csv", index_col="method")
    assert np.isnan(metrics.pixel_auroc["knn"])

    photos = sorted((parts / "test").glob("*/*"))
    masks = np.zeros((len(photos), 224, 224), bool)
    for row, photo in enumerate(photos):
        for path in parts.glob(f"ground_truth/{photo.parent.name}/{photo.stem}_mask.png"):
            masks[row] = np.asarray(Image.open(path).resize((224, 224), Image.Resampling.NEAREST))
    heat = np.ravel([to_pixels(grid) for grid in model.patch_scores(photos)])
    assert metrics.pixel_auroc["nusa-auto"] == pytest.approx(
        roc_auc_score(masks.ravel(), heat), abs=1e-4
    )


def test_another_mask_is_another_experiment_and_a_missing_one_is_named(parts, caplog):
    shutil.copytree(parts, "parts")
    before = read("parts").ood_content_hashes
    shutil.copy("parts/ground_truth/stain/000_mask.png", "parts/ground_truth/stain/001_mask.png")
    assert read("parts").ood_content_hashes != before
    Path("parts/ground_truth/stain/002_mask.png").unlink()
    assert read("parts").ood_masks == {}
    assert f"{Path('test/stain/002.png')}, have no mask" in caplog.text


def test_a_folder_of_masks_is_their_union():
    Path("masks/007").mkdir(parents=True)
    for name, box in {"a": (0, 0, 112, 224), "b": (0, 0, 224, 112)}.items():
        mask = Image.new("L", (224, 224))
        mask.paste(1, box)
        mask.save(f"masks/007/{name}.png")
    assert read_mask(find_masks(Path("007.jpg"), Path("masks"))).mean() == 0.75
