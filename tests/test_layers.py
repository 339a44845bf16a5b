"""A model that reads an encoder's layers: through fitting, storing, scoring and export."""

import numpy as np
import pytest

import nusa
from nusa.data.batch import Batch
from nusa.support.errors import InputError
from nusa_experiments import compare

N_CLASSES = 3
WIDTHS = {"first": 4, "second": 3}


def make_samples(n_samples, seed, layer_shift=0.0):
    rng = np.random.default_rng(seed)
    y = np.arange(n_samples) % N_CLASSES
    x = rng.normal(size=(n_samples, 8)) + 6 * np.eye(8)[y]
    layers = {
        name: rng.normal(size=(n_samples, width))
        + y[:, None]
        + layer_shift * np.resize([1, -1], width)
        for name, width in WIDTHS.items()
    }
    return x, y, layers


def save(path, **parts):
    arrays = {"head_weight": np.eye(8)[:N_CLASSES], "head_bias": np.zeros(N_CLASSES)}
    for part, (x, y, layers) in parts.items():
        arrays |= {f"{part}_x": x, f"{part}_y": y}
        arrays |= {f"{part}_x_{name}": layer for name, layer in layers.items()}
    np.savez(path, **arrays)
    return path


def without_layers(samples):
    return *samples[:2], {}


TRAIN, VAL, TEST = make_samples(300, 0), make_samples(200, 1), make_samples(1000, 2)
ODD = make_samples(60, 3, layer_shift=40.0)  # only their layers are unusual


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("layers")
    save(folder / "held-out.npz", train=TRAIN, val=VAL, test=TEST)
    save(folder / "folds.npz", train=TRAIN)
    save(folder / "plain-held-out.npz", train=without_layers(TRAIN), val=without_layers(VAL))
    save(folder / "plain-folds.npz", train=without_layers(TRAIN))
    save(folder / "odd.npz", test=ODD)
    return folder


@pytest.fixture(scope="module", params=["held-out", "folds"])
def models(request, folder):
    """A model that was saved and loaded, and the same fitted without layers."""
    path = folder / f"{request.param}.safetensors"
    nusa.Model.fit(folder / f"{request.param}.npz").save(path)
    return nusa.Model.load(path), nusa.Model.fit(folder / f"plain-{request.param}.npz")


def test_samples_that_differ_only_in_their_layers_are_flagged(models, folder):
    model, plain = models
    assert model.predict(folder / "odd.npz").outlier.all()
    assert plain.predict(folder / "odd.npz").outlier.mean() < 0.2


def test_the_false_alarm_rate_holds(models, folder):
    assert 0.02 < models[0].predict(folder / "held-out.npz").outlier.mean() < 0.09


def test_a_plain_array_gets_the_answer_of_a_model_without_layers(models, caplog):
    model, plain = models
    found = model.predict(TEST[0], false_alarm_rate=0.1)
    assert "lack the encoder's layers first, second" in caplog.text
    expected = plain.predict(TEST[0], false_alarm_rate=0.1)
    np.testing.assert_allclose(found.p_value, expected.p_value)
    np.testing.assert_array_equal(found.outlier, expected.outlier)


def test_the_pipeline_refuses_samples_without_its_layers(models):
    with pytest.raises(InputError, match="layers first, second, which these samples lack"):
        models[0].pipeline.predict(TEST[0])


def test_a_layer_of_another_width_is_refused(models):
    x, _, layers = TEST
    with pytest.raises(InputError, match="first has 3 columns"):
        models[0].pipeline.predict(Batch(x, layers=layers | {"first": layers["second"]}))


def test_a_missing_value_in_a_layer_spoils_only_its_sample(models, tmp_path):
    x, y, layers = make_samples(5, 4)
    layers["second"][2, 0] = np.nan
    prediction = models[0].predict(save(tmp_path / "nan.npz", test=(x, y, layers)))
    assert (prediction.problem != "").tolist() == [False, False, True, False, False]


def test_calibrating_again_renews_both_calibrations(models, tmp_path, folder):
    recent = save(tmp_path / "recent.npz", test=TEST)
    model, plain = (each.calibrate(recent, false_alarm_rate=0.1) for each in models)
    assert model.predict(folder / "odd.npz").outlier.all()
    np.testing.assert_allclose(model.predict(VAL[0]).p_value, plain.predict(VAL[0]).p_value)


def test_calibrating_on_a_plain_array_gives_a_model_without_layers(models):
    assert models[0].calibrate(TEST[0]).pipeline.layer_widths == {}


def test_evaluate_scores_all_sets_alike(models, folder):
    model, plain = models
    known = folder / "held-out.npz"
    assert model.evaluate(known, outside={"odd": folder / "odd.npz"}).metrics["caught"] == 1
    mixed = model.evaluate(known, outside={"odd": ODD[0]}).metrics
    assert mixed["auroc"] == plain.evaluate(known, outside={"odd": ODD[0]}).metrics["auroc"]


def test_a_review_reads_the_layers(models, folder):
    assert models[0].review(folder / "odd.npz").flagged == len(ODD[0])


def test_fit_says_when_it_cannot_read_layers(folder, caplog):
    nusa.Model.fit(folder / "plain-held-out.npz")
    assert "have no early layers" in caplog.text
    nusa.Model.fit(folder / "folds.npz", calibration_x=VAL[0])
    assert "calibration samples lack" in caplog.text


def test_suspects_are_scored_with_their_layers(tmp_path):
    x, y, layers = make_samples(300, 5)
    layers["first"][17] += [400, -400, 400, -400]
    suspects = nusa.find_suspects(save(tmp_path / "dirty.npz", train=(x, y, layers)))
    assert suspects["row"].iloc[0] == 18


@pytest.mark.parametrize("with_layers", [False, True])
def test_the_export_agrees_with_predict(models, tmp_path, with_layers):
    runtime = pytest.importorskip("onnxruntime")
    model = models[0]
    model.export(tmp_path / "model.onnx", with_layers=with_layers)
    x, y, layers = make_samples(50, 6, layer_shift=1.0)
    layers = layers if with_layers else {}
    inputs = {"x": x} | {f"x_{name}": layer for name, layer in layers.items()}
    (p_value,) = runtime.InferenceSession(tmp_path / "model.onnx").run(["p_value"], inputs)
    expected = model.predict(save(tmp_path / "new.npz", test=(x, y, layers)))
    np.testing.assert_allclose(p_value, expected.p_value)


def test_a_comparison_gives_nusa_auto_the_layers(folder, tmp_path):
    comparison = compare(
        folder / "held-out.npz",
        methods=["nusa-auto", "nusa-kernel"],
        outside={"odd": folder / "odd.npz"},
        out=tmp_path / "run",
        workers=1,
        repeats=1,
    )
    auroc = comparison.outside.groupby("method")["auroc"].mean()
    assert auroc["nusa-auto"] > 0.99
    assert auroc["nusa-kernel"] < 0.7


def test_a_pipeline_without_a_schema_is_fitted_on_a_batch_with_layers():
    x, y, layers = TRAIN
    pipeline = nusa.OpenSetPipeline(scale="embedding").fit(Batch(x, layers=layers), y)
    assert pipeline.layer_widths == WIDTHS
