"""A model of photos predicts through onnxruntime, from its file alone."""

import json
import subprocess
import sys

import numpy as np
import onnxruntime
import pytest
import timm
import torch
from PIL import Image

from nusa import Model
from nusa.preprocessing.backbone import Backbone
from nusa.support.errors import InputError
from nusa.support.logger import SILENT
from support import RecordingLogger, paint_scenes

WITHOUT_TORCH = """
import json, sys
sys.modules.update(dict.fromkeys(["torch", "torchvision", "timm", "onnx", "huggingface_hub"]))
import nusa
print(json.dumps(nusa.Model.load("m.safetensors").predict("photos").score.tolist()))
"""


@pytest.fixture
def photos():
    return sorted(paint_scenes("photos").glob("*/*"))


def features(backbone, photos):
    return backbone.embed(photos, SILENT.progress("")).x


def test_a_model_file_predicts_without_torch(tiny_timm, photos):
    model = Model.fit("photos", backbone=tiny_timm)
    model.save("m.safetensors")
    scores = json.loads(subprocess.check_output([sys.executable, "-c", WITHOUT_TORCH]))
    np.testing.assert_allclose(scores, model.predict("photos").score)


def test_the_graph_gives_the_features_of_timms_own_preprocessing_and_network(tiny_timm, photos):
    original = Backbone.pretrained(tiny_timm)
    transform = timm.data.create_transform(**original.header["input"])
    with torch.no_grad():
        expected = original.net.eval()(torch.stack([transform(Image.open(p)) for p in photos[:3]]))
    np.testing.assert_allclose(features(original.with_graph(), photos[:3]), expected, 2e-3, 1e-5)


def test_the_graph_shares_the_weights_and_keeps_the_fingerprint(tiny_timm):
    original = Backbone.pretrained(tiny_timm)
    with_graph = original.with_graph()
    assert with_graph.identity() == original.identity()
    assert len(with_graph.weights()) == len(original.weights()) + 1


def test_without_onnxruntime_torch_runs_the_same_weights(tiny_timm, photos, monkeypatch):
    with_graph = Backbone.pretrained(tiny_timm).with_graph()
    expected = features(with_graph, photos[:3])
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    stored = Backbone(with_graph.header, with_graph.weights())
    np.testing.assert_allclose(features(stored, photos[:3]), expected, 2e-3, 1e-5)

    monkeypatch.setitem(sys.modules, "timm", None)
    with pytest.raises(InputError, match="extra 'serve'"):
        features(Backbone(with_graph.header, with_graph.weights()), photos[:1])


def test_without_onnx_a_model_keeps_torch_and_says_so(tiny_timm, photos, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    logger = RecordingLogger()
    model = Model.fit("photos", backbone=tiny_timm, method="knn", feedback=logger)
    assert "runs in torch" in logger.text
    assert model.predict(photos[:1]).nearest_class.tolist() == ["ant"]


def test_an_export_with_the_encoder_decides_from_pixels_as_predict_does(tiny_timm, photos):
    model = Model.fit("photos", backbone=tiny_timm, method="nusa-kernel")
    model.export("m.onnx", with_encoder=True)
    session = onnxruntime.InferenceSession("m.onnx")
    resize = json.loads(session.get_modelmeta().custom_metadata_map["pixels"])
    size = (resize["side"], resize["side"])
    resampling = Image.Resampling[resize["interpolation"].upper()]
    noise = np.random.default_rng(1).integers(256, size=(*size, 3), dtype=np.uint8)
    images = [*map(Image.open, photos[::6]), Image.new("RGB", size, "teal"), Image.fromarray(noise)]
    pixels = np.stack([image.resize(size, resampling) for image in images])
    nearest_class, outlier, score, _ = session.run(None, {"pixels": pixels})

    expected = model.predict(images)
    assert nearest_class.tolist() == expected.class_index.tolist()
    assert outlier.tolist() == expected.outlier.tolist()
    np.testing.assert_allclose(score, expected.score, rtol=1e-2, atol=1e-2)
