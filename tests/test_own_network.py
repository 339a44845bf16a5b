"""A user's checkpoint as the backbone, agreement with pytorch-ood on it, and parameter sweeps."""

import json
import os
import pickle
import re
from argparse import Namespace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import timm
import torch
from pytorch_ood import detector as pytorch_ood
from safetensors.torch import save_file
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from torch.utils.data import DataLoader, TensorDataset
from torchvision import datasets, models, transforms

from nusa import InputError, Model
from nusa.data.classes import Classes
from nusa.data.dataset import DataSplit
from nusa.preprocessing.architectures import LinearLayer
from nusa_experiments import compare
from nusa_experiments.extraction.user_network import check_class_order
from support import blobs, paint_scenes, refused, save_features

PREPROCESSING = ["--image-size", 32, "--mean", "0.5,0.4,0.3", "--std", "0.2,0.3,0.4"]
EXTRACT = ["extract-features", "--data", "d", "--out", "f.npz", *PREPROCESSING]
VIM_DIMENSION = 8


def load_tensors(folder):
    """Return the images and labels of a folder, as torchvision preprocesses them."""
    transform = transforms.Compose(
        [
            transforms.Resize((32, 32)),
            transforms.ToTensor(),
            transforms.Normalize((0.5, 0.4, 0.3), (0.2, 0.3, 0.4)),
        ]
    )
    images, labels = zip(*datasets.ImageFolder(folder, transform), strict=True)
    return torch.stack(images), torch.tensor(labels)


def paint_train_and_test():
    paint_scenes("d/train", count=30, size=(32, 32), seed=0)
    paint_scenes("d/test", count=25, size=(32, 32), seed=1)


@torch.no_grad()
def fit_network(net, class_order=(0, 1, 2)):
    """Fit the batch norms and the last layer to d/train, with the logits in `class_order`."""
    images, labels = load_tensors("d/train")
    net.train()
    for _ in range(30):
        net(images)
    net.eval()
    features = []
    with net.fc.register_forward_pre_hook(lambda _, inputs: features.append(inputs[0])):
        net(images)
    # Strongly regularised, since pytorch-ood's float32 softmax ties nearly certain samples.
    regression = LogisticRegression(C=0.02).fit(features[0], labels)
    net.fc.weight.copy_(torch.tensor(regression.coef_[list(class_order)]))
    net.fc.bias.copy_(torch.tensor(regression.intercept_[list(class_order)]))
    net.requires_grad_(False)


def paint_near_ood_set():
    """Paint images of the known classes into "near", half of them with a slightly shifted hue."""
    paint_scenes("near", count=20, size=(32, 32), seed=2)
    for path in list(Path("near").glob("*/*"))[::2]:
        transforms.functional.adjust_hue(datasets.folder.pil_loader(path), 0.04).save(path)


def timm_encoder(net):
    """Return the function from images to the penultimate features of a timm network."""
    return lambda images: net.forward_head(net.forward_features(images), pre_logits=True)


def reference_detectors(net):
    """Return pytorch-ood's detectors on a timm network, by our names for them."""
    encoder = timm_encoder(net)

    def feature_maps(images):
        return encoder(images)[:, :, None, None]

    def head(maps):
        return net.fc(maps.flatten(1))

    return {
        "msp": pytorch_ood.MaxSoftmax(net),
        "max-logit": pytorch_ood.MaxLogit(net),
        "energy": pytorch_ood.EnergyBased(net),
        "gen": pytorch_ood.GEN(net),
        "fdbd": pytorch_ood.fDBD(encoder, net.fc),
        "nci": pytorch_ood.NCI(encoder, net.fc, alpha=1e-4),
        "nnguide": pytorch_ood.NNGuide(encoder, net.fc),
        "she": pytorch_ood.SHE(encoder, net.fc),
        "dice": pytorch_ood.DICE(encoder, net.fc.weight, net.fc.bias, 0.9),
        "react": pytorch_ood.ReAct(feature_maps, head),
        "ash": pytorch_ood.ASH(feature_maps, head, "ash-b", percentile=0.9),
        "scale": pytorch_ood.SCALE(feature_maps, head, percentile=0.85),
        "kl-matching": pytorch_ood.KLMatching(net),
    }


def reference_aurocs(net, monkeypatch):
    """Return the AUROC of each of pytorch-ood's detectors, for "near" against d/test."""
    train_images, train_labels = load_tensors("d/train")
    test_images, _ = load_tensors("d/test")
    ood_images, _ = load_tensors("near")
    images = torch.cat([test_images, ood_images])
    is_ood = np.arange(len(images)) >= len(test_images)
    aurocs = {}
    for name, detector in reference_detectors(net).items():
        if detector.requires_fit:
            detector.fit(DataLoader(TensorDataset(train_images, train_labels), batch_size=32))
        aurocs[name] = roc_auc_score(is_ood, detector(images))
    # OpenMax adds 10,000 to each distance, of which float32 would keep three decimals.
    openmax = pytorch_ood.OpenMax(None, tailsize=20, alpha=3)
    openmax.fit_logits(net(train_images).double(), train_labels)
    aurocs["openmax"] = roc_auc_score(is_ood, openmax.predict_logits(net(images).double()))
    with monkeypatch.context() as patch:
        # In float32, the eigenvectors of their ViM are inexact enough to swap two samples.
        patch.setattr(torch.Tensor, "float", torch.Tensor.double)
        encoder = timm_encoder(net)
        vim = pytorch_ood.ViM(encoder, VIM_DIMENSION, net.fc.weight, net.fc.bias)
        vim.fit_features(encoder(train_images).detach().double(), train_labels)
        aurocs["vim"] = roc_auc_score(is_ood, vim(images))
    return aurocs


def test_on_a_timm_checkpoint_every_logit_method_agrees_with_pytorch_ood(nusa, monkeypatch):
    paint_train_and_test()
    paint_near_ood_set()
    torch.manual_seed(0)
    net = timm.create_model("test_resnet", num_classes=3)
    fit_network(net)
    save_file(net.state_dict(), "mine.safetensors")
    network = ["--backbone", "timm:test_resnet", "--weights", "mine.safetensors"]
    status, out, _ = nusa(*EXTRACT, *network, "--outside", "near")
    assert status == 0
    assert "Test accuracy: 100.00%" in out

    expected = reference_aurocs(net, monkeypatch)
    parameters = {"vim": {"dimension": VIM_DIMENSION}, "nnguide": {"k": 10, "share": 1}}
    result = compare("f.npz", out="run", methods=list(expected), parameters=parameters, workers=1)
    aurocs = result.outside.set_index("method").auroc
    assert aurocs.to_dict() == pytest.approx(expected, abs=1e-4)
    assert aurocs.nunique() > 10  # so that one method could not pass for another

    assert nusa("report", "run")[0] == 0
    assert "its last layer is used by msp, " in Path("run/report.html").read_text(encoding="utf-8")
    columns = list(pd.read_csv("run/tables/outside.csv"))
    assert columns == ["method", "fpr95 near", "auroc near", "accuracy"]
    assert r"\multicolumn{2}{c}{near}" in Path("run/tables/outside.tex").read_text()


SHUFFLENET = ["--backbone", "torchvision:shufflenet_v2_x0_5", "--weights", "mine.pt"]


@pytest.fixture
def shufflenet():
    """A network with logits for bee, cat and ant, saved to mine.pt as a training script would."""
    paint_train_and_test()
    torch.manual_seed(0)
    net = models.shufflenet_v2_x0_5(num_classes=3)
    fit_network(net, class_order=(1, 2, 0))
    checkpoint = {
        "epoch": 3,
        "args": Namespace(lr=0.1),
        "best": np.float64(0.9),
        "state_dict": {f"module.{key}": value for key, value in net.state_dict().items()},
    }
    torch.save(checkpoint, "mine.pt")
    return net


def test_a_checkpoint_with_the_wrong_options_is_refused(nusa, shufflenet):
    extract = [*EXTRACT, *SHUFFLENET]
    wrong_order = nusa(*extract)
    refused(wrong_order, "chance is 33.3%", "--mean 0.5,0.4,0.3", "order ant, bee, cat", "--known")
    refused(nusa(*extract, "--known", "ant,bee"), "fc.weight has shape (3, 1024)")
    refused(nusa(*extract, "--backbone", "torchvision:resnet18"), "lacks")
    refused(nusa(*extract, "--data", "d/train"), "d/train/train and d/train/test")
    assert not Path("f.npz").exists()


def test_a_model_on_a_torchvision_checkpoint_uses_its_logits(nusa, shufflenet):
    extract = [*EXTRACT, *SHUFFLENET, "--known", "bee,cat,ant"]
    assert nusa(*extract)[0] == 0
    with pytest.raises(InputError, match="val/ folder"):
        Model.fit("f.npz")
    paint_scenes("d/val", count=8, size=(32, 32), seed=3)
    assert nusa(*extract)[0] == 0

    Model.fit("f.npz", method="max-logit").save("m.safetensors")
    model = Model.load("m.safetensors")
    test_images, _ = load_tensors("d/test")
    max_logits = shufflenet(test_images).numpy().max(axis=1)
    scores = model.pipeline.outlier_score(np.load("f.npz")["test_x"])
    np.testing.assert_allclose(np.sort(scores), np.sort(-max_logits), atol=1e-3)
    assert model.predict("d/test/cat").nearest_class.tolist() == ["cat"] * 25

    # The checkpoint's last layer does not fit other known classes, so a small network is trained.
    other = Model.fit("f.npz", method="max-logit", known="ant,bee", false_alarm_rate=0.1)
    assert other.pipeline.classifier_.last_layer()[0].shape == (2, 32)


def test_a_partly_wrong_class_order_is_refused_and_the_right_one_is_suggested():
    classes = Classes(values=tuple(range(5)), names=("ant", "bee", "cat", "dog", "eel"))
    right_order = ["ant", "bee", "eel", "cat", "dog"]
    identity = LinearLayer(weight=np.eye(5), bias=np.zeros(5))
    y = np.arange(100) % 5
    outputs = [right_order.index(classes.name_of[label]) for label in y]
    test = DataSplit(x=np.eye(5)[outputs], y=y)
    check_class_order(right_order, identity, classes, test)
    with pytest.raises(InputError, match=r"40\.0% .* 100\.0% with --known ant,bee,eel,cat,dog"):
        check_class_order(classes.names, identity, classes, test)


def test_run_names_the_backbones_classes_and_its_fit_command_uses_them(nusa):
    layer = {"head_weight": np.ones((3, 12)), "head_bias": np.zeros(3)}
    meta = json.dumps({"backbone_classes": [0, 1, 2], "scale": "none"})
    path = save_features("f.npz", blobs() | layer | {"meta": meta})
    run = ["run", "--features", path, "--methods", "energy", "--workers", 1]
    _, _, err = nusa(*run, "--known", "0,1,2,3")
    assert "It does under --known 0,1,2" in " ".join(err.split())
    _, out, _ = nusa(*run, "--known", "0,1,2", "--out", "second")
    fit_command = re.search("nusa (fit .*)", out)[1]
    assert nusa(*fit_command.split())[0] == 0
    assert len(Model.load("model.safetensors").classes) == 3


def test_a_checkpoint_runs_no_code(nusa):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, ("ran",)

    paint_scenes("d/train", count=2, seed=0)
    paint_scenes("d/test", count=2, seed=1)
    Path("mine.pt").write_bytes(pickle.dumps(MakesAFolder(), protocol=2))
    outcome = nusa(*EXTRACT, "--backbone", "timm:test_resnet", "--weights", "mine.pt")
    refused(outcome, "more than weights")
    assert not Path("ran").exists()


# Parameter sweeps

SWEEP_OPTIONS = {
    "methods": "knn,directional",
    "parameters": {"knn": {"n_neighbors": {"sweep": [1, 50]}}},
    "workers": 1,
    "known": "0,1,2",
}


def test_a_sweep_gives_a_variant_for_each_value(features):
    swept = compare(features, out="run", **SWEEP_OPTIONS)
    for k in (1, 50):
        single = compare(features, **SWEEP_OPTIONS | {"parameters": {"knn": {"n_neighbors": k}}})
        assert swept.ranking.auroc[f"knn[n_neighbors={k}]"] == single.ranking.auroc["knn"]


def test_a_variant_is_recommended_only_on_the_validation_split(features):
    on_test = compare(features, out="run", **SWEEP_OPTIONS)
    assert on_test.ranking.index[0].startswith("knn[")
    assert on_test.recommended == "directional"
    chosen = compare(features, evaluate_on="val", **SWEEP_OPTIONS).recommended
    assert chosen.startswith("knn[")
    assert compare(features, **SWEEP_OPTIONS | {"methods": [chosen]}).recommended == chosen


def test_a_sweep_must_be_a_list(features):
    with pytest.raises(InputError, match="write n_neighbors as"):
        compare(features, parameters={"knn": {"n_neighbors": {"sweep": 5}}})
