"""`extract-features` with a network from a file or from transformers, and with image lists."""

import json
import struct
import sys
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from torchvision import datasets, models, transforms

import nusa as library
from nusa import InputError, Model
from nusa.io.image_lists import read_image_list
from nusa.persistence.weights_file import load_backbone, save_backbone
from nusa.preprocessing.network_files import build_from_file
from nusa.settings.settings import Extraction
from nusa.support.logger import SILENT
from nusa_experiments.extraction.networks import embed_source, load_network
from nusa_experiments.extraction.sources import open_images
from support import ROOT, RecordingLogger, blobs, paint_scenes, refused, save_features, succeeded

MEAN = (0.485, 0.456, 0.406)
STD = (0.229, 0.224, 0.225)
NETS = """
import torch
from torch import nn

class Net(nn.Module):
    def __init__(self, n_classes=3):
        super().__init__()
        self.head = nn.Linear(8, n_classes)  # not the last one to be defined
        self.stem = nn.Conv2d(3, 4, 3, padding=1)
        self.conv2_x = nn.Conv2d(4, 6, 3, stride=2)
        self.act = nn.ReLU(inplace=True)
        self.hidden = nn.Linear(6 * 2 * 2, 8)

    def embed(self, x):
        x = nn.functional.max_pool2d(self.act(self.conv2_x(self.act(self.stem(x)))), 3)
        return self.hidden(x.view(x.size(0), -1)).tanh()  # `view` rules channels-last out

    def forward(self, x):
        return self.head(self.embed(x))

class WithFeatures(Net):
    def forward(self, x):
        return self.embed(x), super().forward(x)

class WithSoftmax(Net):
    def forward(self, x):
        return super().forward(x).log_softmax(1)

class WithDropout(Net):
    def embed(self, x):
        return nn.functional.dropout(super().embed(x))

class ScalesWhiteImages(Net):
    def forward(self, x):
        return super().forward(x) * (1 + (x.mean((1, 2, 3)) > 2))[:, None]

class BranchesOnTheBatch(Net):
    def embed(self, x):
        return super().embed(x * 2 if x.mean() < -5 else x)

def broken():
    return Net(colours=3)

def eleven():
    return Net(11)

def no_module():
    return {}
"""
MINE = ["--backbone", "nets.py:Net", "--weights", "mine.pth", "--image-size", 16]
EXTRACT = ["extract-features", "--data", "d", "--out", "f.npz"]


def as_tensors(files, resize=(16, 16)):
    steps = [transforms.Resize(resize), transforms.CenterCrop(16), transforms.ToTensor()]
    transform = transforms.Compose([*steps, transforms.Normalize(MEAN, STD)])
    return torch.stack([transform(Image.open(file)) for file in files])


def files_in(folder):
    return sorted(Path(folder).glob("*/*"))


def fit_head(head, features, labels):
    """Make a linear layer the least-squares classifier of these features."""
    inputs = torch.nn.functional.pad(features, (0, 1), value=1).double()
    targets = torch.nn.functional.one_hot(torch.tensor(labels)).double()
    solution = torch.linalg.pinv(inputs) @ targets
    head.weight.copy_(solution[:-1].T)
    head.bias.copy_(solution[-1])


@pytest.fixture
def net():
    """A network from nets.py that classifies the images in d/, saved as mine.pth."""
    for seed, split in enumerate(["train", "val", "test"]):
        paint_scenes(f"d/{split}", count=8, size=(30, 20), seed=seed)
    Path("nets.py").write_text(NETS)
    torch.manual_seed(0)
    net = build_from_file("nets.py:Net").requires_grad_(False)
    fit_head(net.head, net.embed(as_tensors(files_in("d/train"))), np.repeat([0, 1, 2], 8))
    torch.save(net.state_dict(), "mine.pth")
    return net


def load(name="nets.py:Net", weights="mine.pth", logger=SILENT, **settings):
    return load_network(Extraction(**{"image_size": 16} | settings, backbone=name), weights, logger)


def logits_of(embedded):
    return embedded.features @ embedded.last_layer.weight.T + embedded.last_layer.bias


# The network's own logits


@pytest.mark.parametrize("name", ["Net", "WithFeatures"])
@pytest.mark.parametrize("resize", [None, 18])
def test_the_logits_are_those_of_a_plain_torch_loop(net, name, resize):
    embedded = embed_source(load(f"nets.py:{name}", resize=resize), "test", root=Path("d"))
    expected = net(as_tensors(files_in("d/test"), resize or (16, 16)))
    np.testing.assert_allclose(logits_of(embedded), expected, atol=1e-3)
    assert embedded.labels.tolist() == [0] * 8 + [1] * 8 + [2] * 8
    assert embedded.class_names == ("ant", "bee", "cat")


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("nets.py:WithSoftmax", {}, "not the network's own"),
        ("nets.py:WithDropout", {}, "other features alone than in a batch"),
        ("nets.py:Net", {"image_size": 64}, r"fails on .* \(batch, 3, 64, 64\)"),
        ("nets.py:Net", {"resize": 12}, "less than the 16 pixels"),
        ("nets.py:net", {}, "defines no 'net'. Did you mean 'Net'"),
        ("nets.py:broken", {}, r"failed at line \d+: TypeError"),
        ("nets.py:no_module", {}, "gives a dict"),
        ("nets.py:eleven", {}, r"head\.weight has shape \(3, 8\)"),
        ("absent.py:Net", {}, "there is no file absent.py"),
        ("resnet18", {}, "'resnet18' is none of these"),
        ("torchvision:googlenet", {}, "transform_input"),
        ("torchvision:inception_v3", {}, "transform_input"),
        ("nets.py:Net", {"layers": "steam"}, "no module 'steam'. Did you mean 'stem'"),
        ("nets.py:Net", {"layers": "act"}, "'act' must run exactly once"),
    ],
)
def test_a_network_that_cannot_be_used_is_refused_with_the_cause(net, name, settings, message):
    with pytest.raises(InputError, match=message):
        load(name, **settings)


def test_logits_that_differ_only_on_some_images_are_refused(net):
    backbone = load("nets.py:ScalesWhiteImages")
    embed_source(backbone, "d/test")
    Image.new("RGB", (16, 16), "white").save("d/test/cat/white.png")
    with pytest.raises(InputError, match="not the network's own"):
        embed_source(backbone, "d/test")


def test_a_distilled_deit_is_refused(monkeypatch):
    create_model = timm.create_model
    monkeypatch.setattr(
        timm, "create_model", lambda name, **options: create_model(name, depth=1, **options)
    )
    name = "deit_tiny_distilled_patch16_224"
    torch.save(timm.create_model(name, num_classes=3, img_size=16).state_dict(), "deit.pth")
    with pytest.raises(InputError, match="not the network's own"):
        load(f"timm:{name}", "deit.pth")


def test_a_stored_regnet_can_be_built_again():
    torch.save(models.regnet_x_400mf(num_classes=3).state_dict(), "regnet.pth")
    backbone = load("torchvision:regnet_x_400mf", "regnet.pth")
    save_backbone(Path("b.safetensors"), backbone)
    stored = load_backbone(Path("b.safetensors"))
    np.testing.assert_array_equal(stored.last_layer().weight, backbone.last_layer().weight)


# Checkpoints


class Hyperparameters(dict):
    """As Lightning's AttributeDict. Unpickling it would count."""

    n_unpickled = 0

    def __setstate__(self, state):
        Hyperparameters.n_unpickled += 1


def with_prefix(prefix, weights):
    return {prefix + key: value for key, value in weights.items()}


def lightning_checkpoint(weights):
    hyperparameters = Hyperparameters(lr=0.1, folder=Path("data"))
    hyperparameters.name = "run"
    state = with_prefix("net.", weights) | {"loss.weight": torch.ones(3)}
    return {"state_dict": state, "hyper_parameters": hyperparameters, "history": np.arange(3.0)}


@pytest.mark.parametrize(
    ("file", "wrap", "options"),
    [
        (
            "a.th",
            lambda w: {"state_dict": with_prefix("module.", w), "best": 91.7},
            {"_use_new_zipfile_serialization": False},
        ),
        ("a.pt", lambda w: {"my_network": with_prefix("_orig_mod.module.", w), "epoch": 3}, {}),
        (
            "a.pth",
            lambda w: with_prefix("model.", w) | with_prefix("ema.", {k: 0 * w[k] for k in w}),
            {},
        ),
        ("a.ckpt", lightning_checkpoint, {}),
    ],
)
def test_checkpoints_are_read_as_training_scripts_save_them(net, file, wrap, options):
    torch.save(wrap(net.state_dict()), file, **options)
    np.testing.assert_array_equal(load(weights=file).last_layer().weight, net.head.weight)
    assert Hyperparameters.n_unpickled == 0


@pytest.mark.parametrize(
    ("wrap", "message"),
    [
        (lambda w: {"student": w, "teacher": w}, "several keys: student, teacher"),
        (
            lambda w: with_prefix("student.", w) | with_prefix("teacher.", w),
            "several such networks",
        ),
        (lambda w: torch.nn.Linear(2, 2), "whole pickled network"),
    ],
)
def test_a_checkpoint_without_one_clear_state_dict_is_refused(net, wrap, message):
    torch.save(wrap(net.state_dict()), "a.pth")
    with pytest.raises(InputError, match=message):
        load(weights="a.pth")


# A model file holds no code


def test_a_model_takes_images_without_the_networks_file(nusa, net):
    succeeded(nusa(*EXTRACT, *MINE, "--resize", 18, "--layers", "stem"))
    Path("nets.py").write_text("raise SystemExit('imported')")
    Model.fit("f.npz", method="max-logit").save("m.safetensors")
    model = Model.load("m.safetensors")
    np.testing.assert_allclose(
        model.predict("d/test").score, model.predict("f.npz").score, atol=1e-2
    )

    succeeded(nusa(*EXTRACT, "--weights", "f.safetensors", "--out", "again.npz"))
    for name in ("test_x", "test_x_stem", "head_weight"):
        np.testing.assert_allclose(np.load("again.npz")[name], np.load("f.npz")[name], atol=1e-5)


def test_without_onnx_a_model_says_that_it_takes_features_only(nusa, net, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    result = succeeded(nusa(*EXTRACT, *MINE))
    assert "takes features only" in " ".join(result.stderr.split())
    assert not Path("f.safetensors").exists()
    logger = RecordingLogger()
    model = Model.fit("f.npz", method="max-logit", feedback=logger)
    assert "takes features but no images" in logger.text
    with pytest.raises(InputError, match="no backbone for images"):
        model.predict("d/test")


def test_a_graph_that_differs_from_its_network_is_refused(net):
    backbone = load("nets.py:BranchesOnTheBatch", mean="1,1,1", std="0.1,0.1,0.1")
    white, black = (np.full((16, 16, 3), value, np.uint8) for value in (255, 0))
    with pytest.raises(InputError, match="other features than the network"):
        backbone.as_graph([white, white, *[black] * 6])


def test_a_path_in_a_weights_file_is_never_imported(net):
    save_backbone(Path("b.safetensors"), load())
    Path("nets.py").write_text("open('imported', 'w').close()")
    with pytest.raises(InputError, match="no network"):
        load_backbone(Path("b.safetensors")).last_layer()
    assert not Path("imported").exists()


# Layers


def test_named_layers_are_pooled_and_follow_their_samples(nusa, net):
    paint_scenes("far", count=2, seed=5)
    succeeded(nusa(*EXTRACT, *MINE, "--layers", "conv2_x,stem", "--outside", "far"))
    data = library.read("f.npz")
    assert data.layer_names == ("stem", "conv2_x")
    assert list(data.ood_sets) == ["far"]
    expected = net.stem(as_tensors(files_in("far"))).mean((2, 3))  # before the ReLU in place
    np.testing.assert_allclose(data.ood_layers["far"]["stem"], expected, atol=1e-5)
    bees = data.without([0, 2]).parts["test"].layers["stem"]
    np.testing.assert_array_equal(bees, np.load("f.npz")["test_x_stem"][8:16])

    succeeded(nusa(*EXTRACT, *MINE, "--layers", "none", "--out", "plain.npz"))
    assert library.read("plain.npz").layer_names == ()
    assert library.read("plain.npz").fingerprint() != library.read("f.npz").fingerprint()


def blocks(stage, n_blocks):
    return [f"{stage}.{block}" for block in range(n_blocks)]


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("resnet20()", blocks("layer1", 3) + blocks("layer2", 3)),
        ("models.resnet18()", [*blocks("layer1", 2), *blocks("layer2", 2), "layer3.0"]),
        (
            "models.VisionTransformer(16, 8, 3, 1, 8, 8)",
            [f"encoder.layers.encoder_layer_{i}" for i in (0, 1)],
        ),
        (
            "timm.create_model('test_convnext')",
            ["stages.0", *blocks("stages.1.blocks", 2), *blocks("stages.2.blocks", 3)],
        ),
    ],
)
def test_the_early_layers_are_the_first_two_thirds_of_the_blocks(code, expected):
    example = (ROOT / "docs/examples/cifar_resnet.py").read_text(encoding="utf-8")
    Path("nets.py").write_text(
        f"{example}\nimport timm\nfrom torchvision import models\nnet = lambda: {code}",
        encoding="utf-8",
    )
    backbone = load("nets.py:net", None, image_size=16 if "Transformer" in code else 32)
    assert list(backbone.header["layers"]) == expected


def test_a_wideresnets_early_layers_are_stored_too():
    backbone = load_network(Extraction(), "bundled")
    assert backbone.header["layers"] == {"body.1": 16, "body.2": 16, "body.3": 32, "body.4": 32}


def test_a_layer_that_some_split_lacks_is_unused_unless_meta_lists_it(caplog):
    arrays = blobs()
    arrays["train_x_raw"] = arrays["train_x"]
    assert library.read(save_features("f.npz", arrays)).layer_names == ()
    assert "not used: train_x_raw" in caplog.text
    with pytest.raises(InputError, match="no array val_x_raw"):
        library.read(save_features("f.npz", arrays | {"meta": json.dumps({"layers": ["raw"]})}))


# Sources


def write_list(path, files, labels):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    lines = [f"{file.as_posix()} {label}\n" for file, label in zip(files, labels, strict=True)]
    Path(path).write_text("".join(lines))


def test_openoods_image_lists_give_the_features_of_the_folders(nusa, net):
    succeeded(nusa(*EXTRACT, *MINE))
    lists = "data/benchmark_imglist/toy"
    for split in ("train", "val", "test"):
        write_list(f"{lists}/{split}_toy.txt", files_in(f"d/{split}"), np.repeat([0, 1, 2], 8))
    write_list(f"{lists}/test_far.txt", files_in("d/val")[::-1], [-1] * 24)
    Path("data/images_classic").mkdir()
    Path("d").rename("data/images_classic/d")

    sources = ["--data", f"{lists}/train_toy.txt", "--outside", f"far={lists}/test_far.txt"]
    succeeded(nusa("extract-features", *sources, *MINE, "--out", "lists.npz"))
    from_lists, from_folders = np.load("lists.npz"), np.load("f.npz")
    for name in ("train_x", "val_x", "test_x", "test_y"):
        np.testing.assert_array_equal(from_lists[name], from_folders[name])
    np.testing.assert_allclose(from_lists["outside_far_x"][::-1], from_folders["val_x"], atol=1e-5)

    no_classes = ["--data", f"{lists}/test_far.txt", "--out", "x.npz"]
    refused(nusa("extract-features", *no_classes, *MINE), "no class number", "--outside")


def test_the_classes_of_a_list_are_in_the_order_of_their_numbers(nusa, net):
    torch.save(build_from_file("nets.py:eleven").state_dict(), "mine.pth")
    write_list("train.txt", files_in("d/train")[:11], range(11))
    write_list("test.txt", files_in("d/test")[:11], range(11))
    outcome = nusa(*EXTRACT, *MINE, "--data", "train.txt", "--backbone", "nets.py:eleven")
    refused(outcome, "order 0, 1, 2, 3")


def test_an_image_list_may_have_spaces_in_paths_and_no_labels():
    for name in ("a b.png", "c.png"):
        Path(name).touch()
    Path("list.txt").write_bytes("\ufeffa b.png\t12\r\n\r\nc.png\r\n".encode())
    files, labels = read_image_list(Path("list.txt"))
    assert [file.name for file in files] == ["a b.png", "c.png"]
    assert labels.tolist() == [12, -1]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"\n", "lists no images"),
        (b"b.png 0", "line 1: there is no file 'b.png'"),
        (b"a.png 0\nb.png 1", "1 of its 2 images do not exist. The first is on line 2"),
        (b"\xff\xfe", "not UTF-8"),
    ],
)
def test_a_bad_image_list_is_refused_with_its_line(content, message):
    Path("a.png").touch()
    Path("list.txt").write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_image_list(Path("list.txt"))


def test_a_torchvision_set_is_read_from_the_root(monkeypatch):
    monkeypatch.setattr(datasets.MNIST, "download", lambda self: None)
    raw = Path("root/MNIST/raw")
    raw.mkdir(parents=True)
    pixels = np.random.default_rng(0).integers(256, size=(2, 28, 28), dtype=np.uint8)
    for part, labels in {"train": [1, 2], "t10k": [7, 3]}.items():
        header = struct.pack(">4i", 2051, 2, 28, 28)
        (raw / f"{part}-images-idx3-ubyte").write_bytes(header + pixels.tobytes())
        (raw / f"{part}-labels-idx1-ubyte").write_bytes(struct.pack(">2i", 2049, 2) + bytes(labels))
    images = open_images("torchvision:MNIST", Path("root"))
    assert images.labels.tolist() == [7, 3]
    np.testing.assert_array_equal(np.stack(images.sources)[..., 2], pixels)
    assert open_images("torchvision:MNIST:train", Path("root")).labels.tolist() == [1, 2]


def test_a_last_layer_without_meta_is_that_of_the_files_classes():
    arrays = blobs() | {"head_weight": np.eye(5, 12), "head_bias": np.zeros(5)}
    del arrays["meta"]
    classes, weight, _ = library.read(save_features("f.npz", arrays)).backbone_layer()
    assert classes == (0, 1, 2, 3, 4)
    np.testing.assert_array_equal(weight, np.eye(5, 12))
    with pytest.raises(InputError, match=r"\(4, 12\), and the labels have 5 classes"):
        library.read(save_features("f.npz", arrays | {"head_weight": np.eye(4, 12)}))


# transformers


@pytest.fixture
def vit(net):
    """A small classifier of d/ in the folder vit/, with logits for cat, ant and bee."""
    import transformers

    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1}
    config = transformers.ViTConfig(
        **sizes,
        num_hidden_layers=3,
        image_size=16,
        patch_size=8,
        id2label=dict(enumerate(["cat", "ant", "bee"])),
    )
    vit = transformers.ViTForImageClassification(config).eval().requires_grad_(False)
    features = vit.vit(as_tensors(files_in("d/train"))).last_hidden_state[:, 0]
    fit_head(vit.classifier, features, np.repeat([1, 2, 0], 8))
    vit.save_pretrained("vit")
    processor = transformers.ViTImageProcessor(size=16, image_mean=MEAN, image_std=STD)
    processor.save_pretrained("vit")
    return vit


def test_a_transformers_classifier_brings_its_classes_and_preprocessing(nusa, vit):
    assert "100.00%" in succeeded(nusa(*EXTRACT, "--backbone", "hf:vit")).stdout
    data = library.read("f.npz")
    assert data.last_layer.names == ("cat", "ant", "bee")
    assert len(data.layer_names) == 2
    expected = vit.vit(as_tensors(files_in("d/test"))).last_hidden_state[:, 0]
    np.testing.assert_allclose(data.parts["test"].x, expected, atol=1e-4)
    stored = data.embedder.embed(files_in("d/test"), SILENT.progress(""))
    np.testing.assert_allclose(stored.x, expected, atol=1e-4)


def test_a_transformers_network_of_other_classes_or_none_is_an_encoder(nusa, vit):
    vit.vit.save_pretrained("vit")
    paint_scenes("four", classes=4, count=6)
    succeeded(nusa(*EXTRACT, "--backbone", "hf:vit", "--data", "four"))
    vit.save_pretrained("vit")
    other = succeeded(nusa(*EXTRACT, "--backbone", "hf:vit", "--data", "four", "--out", "g.npz"))
    assert "serves as an encoder" in " ".join(other.stderr.split())
    assert "head_weight" not in np.load("g.npz")
    np.testing.assert_array_equal(np.load("g.npz")["test_x"], np.load("f.npz")["test_x"])
