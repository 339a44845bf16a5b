"""A researcher's own checkpoint, pytorch-ood's scores on it, and sweeps."""

import json
import pickle
import re
import shutil
from argparse import Namespace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import timm
import torch
from pytorch_ood import detector as theirs
from safetensors.torch import save_file
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from torch.utils.data import DataLoader, TensorDataset
from torchvision import datasets, models, transforms

from nusa import InputError, Model
from nusa.data.classes import Classes
from nusa.data.dataset import DataSplit
from nusa_experiments import compare
from nusa_experiments.extraction.user_network import check_order
from support import NAMES, blobs, paint_scenes, refused, save_features

INPUT = "--image-size", 32, "--mean", "0.5,0.4,0.3", "--std", "0.2,0.3,0.4"
OWN = "extract-features", "--data", "d", "--out", "f.npz", *INPUT


def tensors(folder):
    steps = transforms.Resize((32, 32)), transforms.ToTensor()
    normalise = transforms.Normalize((0.5, 0.4, 0.3), (0.2, 0.3, 0.4))
    images, labels = zip(
        *datasets.ImageFolder(folder, transforms.Compose([*steps, normalise])), strict=True
    )
    return torch.stack(images), torch.tensor(labels)


def trained(net, layer, order=(0, 1, 2)):
    """With its batch norms and its last layer fitted to the training images, in this order."""
    for part, count, seed in (("train", 30, 0), ("test", 25, 1)):
        paint_scenes(f"d/{part}", count=count, size=(32, 32), seed=seed)
    x, y = tensors("d/train")
    with torch.no_grad():
        for _ in range(30):
            net.train()(x)
        seen = []
        hook = layer.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
        net.eval()(x)
        hook.remove()
        # Mild, since pytorch-ood's float32 softmax ties rows that are nearly certain.
        line = LogisticRegression(C=0.02).fit(seen[0], y)
        layer.weight.copy_(torch.tensor(line.coef_[list(order)]))
        layer.bias.copy_(torch.tensor(line.intercept_[list(order)]))
    return net.requires_grad_(False)


def test_on_a_timm_checkpoint_every_logit_score_is_pytorch_oods(nusa, monkeypatch):
    torch.manual_seed(0)
    net = timm.create_model("test_resnet", num_classes=3)
    save_file(trained(net, net.fc).state_dict(), "mine.safetensors")
    paint_scenes("near", count=20, size=(32, 32), seed=2)
    for path in list(Path("near").glob("*/*"))[::2]:  # half of them a little off
        transforms.functional.adjust_hue(datasets.folder.pil_loader(path), 0.04).save(path)
    words = "--backbone", "timm:test_resnet", "--weights", "mine.safetensors", "--outside", "near"
    status, out, _ = nusa(*OWN, *words)
    assert (status, "Test accuracy: 100.00%" in out) == (0, True)

    def encoder(x):
        return net.forward_head(net.forward_features(x), pre_logits=True)

    def maps(x):
        return encoder(x)[:, :, None, None]

    def head(x):
        return net.fc(x.flatten(1))

    expected = {
        "msp": theirs.MaxSoftmax(net),
        "max-logit": theirs.MaxLogit(net),
        "energy": theirs.EnergyBased(net),
        "gen": theirs.GEN(net),
        "fdbd": theirs.fDBD(encoder, net.fc),
        "nci": theirs.NCI(encoder, net.fc),
        "nnguide": theirs.NNGuide(encoder, net.fc),
        "she": theirs.SHE(encoder, net.fc),
        "dice": theirs.DICE(encoder, net.fc.weight, net.fc.bias, 0.9),
        "react": theirs.ReAct(maps, head),
        "ash": theirs.ASH(maps, head),
        "scale": theirs.SCALE(maps, head),
        "kl-matching": theirs.KLMatching(net),
        "openmax": theirs.OpenMax(net),
    }
    options = {"methods": [*expected, "vim"], "parameters": {"vim": {"dimension": 8}}, "workers": 1}
    found = compare("f.npz", out="run", **options).outside.set_index("method").auroc
    x = torch.cat([tensors("d/test")[0], tensors("near")[0]])
    for name, detector in expected.items():
        if detector.requires_fit:
            detector.fit(DataLoader(TensorDataset(*tensors("d/train")), 32))
        auroc = roc_auc_score(np.arange(135) >= 75, detector(x))
        assert found[name] == pytest.approx(auroc, abs=1e-4), name
    # Their ViM's eigenvectors in float32 are inexact enough to swap two rows.
    monkeypatch.setattr(torch.Tensor, "float", torch.Tensor.double)
    train, labels = tensors("d/train")
    vim = theirs.ViM(encoder, 8, net.fc.weight, net.fc.bias)
    scores = vim.fit_features(encoder(train).detach().double(), labels)(x)
    assert found["vim"] == pytest.approx(roc_auc_score(np.arange(135) >= 75, scores), abs=1e-4)
    assert found.nunique() > 10  # so that one score could not pass for another
    assert nusa("report", "run")[0] == 0
    assert "its own last layer serves msp, " in Path("run/report.html").read_text(encoding="utf-8")
    assert list(pd.read_csv("run/tables/outside.csv")) == [
        "method",
        "fpr95 near",
        "auroc near",
        "accuracy",
    ]
    assert r"\multicolumn{2}{c}{near}" in Path("run/tables/outside.tex").read_text()


def test_a_torchvision_checkpoint_its_class_order_and_a_model_of_it(nusa):
    torch.manual_seed(0)
    net = models.shufflenet_v2_x0_5(num_classes=3)
    weights = trained(net, net.fc, order=(1, 2, 0)).state_dict()
    beside = {"epoch": 3, "args": Namespace(lr=0.1), "best": np.float64(0.9)}
    torch.save(beside | {"state_dict": {f"module.{k}": v for k, v in weights.items()}}, "mine.pt")
    own = *OWN, "--backbone", "torchvision:shufflenet_v2_x0_5", "--weights", "mine.pt"
    refused(nusa(*own), "chance is 33.3%", "--mean 0.5,0.4,0.3", "order ant, bee, cat", "--known")
    refused(nusa(*own, "--known", "ant,bee"), "fc.weight has shape (3, 1024)")
    refused(nusa(*own, "--backbone", "torchvision:resnet18"), "lacks")
    refused(nusa(*own, "--data", "d/train"), "d/train/train and d/train/test")
    assert not Path("f.npz").exists()
    own += "--known", "bee,cat,ant"
    assert nusa(*own)[0] == 0
    with pytest.raises(InputError, match="val/ folder"):
        Model.fit("f.npz")
    paint_scenes("d/val", count=8, size=(32, 32), seed=3)
    assert nusa(*own)[0] == 0
    Model.fit("f.npz", method="max-logit").save("m.safetensors")
    model, logits = Model.load("m.safetensors"), net(tensors("d/test")[0]).numpy()
    scores = model.decision.scorer.stage.scores(np.load("f.npz")["test_x"])
    np.testing.assert_allclose(np.sort(scores), np.sort(-logits.max(1)), atol=1e-3)
    assert model.predict("d/test/cat").nearest_class.tolist() == ["cat"] * 25
    # With other known classes the layer cannot serve, and a small net is trained.
    other = Model.fit("f.npz", method="max-logit", known="ant,bee", false_alarm_rate=0.1)
    assert other.decision.scorer.stage.detector.head.last_layer()[0].shape == (2, 32)


def test_a_class_order_that_is_partly_wrong_is_refused_with_the_right_one():
    classes, y = Classes(tuple(range(5)), tuple(NAMES[:5])), np.arange(100) % 5

    def check(order):
        header, layer = {"own": {}, "classes": order}, (np.eye(5), np.zeros(5))
        check_order(SimpleNamespace(header=header, last_layer=lambda: layer), classes, test)

    test, (a, b, c, d, e) = DataSplit(np.eye(5)[[0, 1, 3, 4, 2]][y], y), NAMES[:5]
    check([a, b, e, c, d])
    with pytest.raises(InputError, match=f"40.0% .* 100.0% with --known {a},{b},{e},{c},{d}"):
        check([a, b, c, d, e])


def test_a_fair_backbone_is_fitted_on_its_own_classes_and_run_names_them(nusa):
    layer = {"head_weight": np.ones((3, 12)), "head_bias": np.zeros(3)}
    meta = json.dumps({"backbone_classes": [0, 1, 2], "scale": "none"})
    path = save_features("f.npz", blobs() | layer | {"meta": meta})
    run = "run", "--features", path, "--methods", "energy", "--workers", 1
    assert "It does under --known 0,1,2" in " ".join(nusa(*run, "--known", "0,1,2,3")[2].split())
    fit = re.search("nusa (fit .*)", nusa(*run, "--known", "0,1,2", "--out", "own")[1])[1]
    assert nusa(*fit.split())[0] == 0
    assert len(Model.load("model.safetensors").classes) == 3


def test_a_checkpoint_runs_no_code(nusa):
    class MakesAFolder:
        def __reduce__(self):
            return shutil.os.mkdir, ("ran",)

    for part in ("train", "test"):
        paint_scenes(f"d/{part}", count=2, seed=len(part))
    Path("mine.pt").write_bytes(pickle.dumps(MakesAFolder(), 2))
    refused(
        nusa(*OWN, "--backbone", "timm:test_resnet", "--weights", "mine.pt"), "more than weights"
    )
    assert not Path("ran").exists()


def test_a_sweep_makes_a_variant_of_each_value_and_is_judged_on_validation_rows_only(features):
    swept = {"knn": {"n_neighbors": {"sweep": [1, 50]}}}
    options = {"methods": "knn,directional", "parameters": swept, "workers": 1, "known": "0,1,2"}
    on_test = compare(features, out="run", **options)
    for k in (1, 50):
        alone = compare(features, **options | {"parameters": {"knn": {"n_neighbors": k}}})
        assert on_test.ranking.auroc[f"knn[n_neighbors={k}]"] == alone.ranking.auroc["knn"]
    assert (on_test.ranking.index[0][:4], on_test.recommended) == ("knn[", "directional")
    chosen = compare(features, evaluate_on="val", **options).recommended
    assert chosen.startswith("knn[")
    assert compare(features, **options | {"methods": [chosen]}).recommended == chosen
    with pytest.raises(InputError, match="write n_neighbors as"):
        compare(features, parameters={"knn": {"n_neighbors": {"sweep": 5}}})
