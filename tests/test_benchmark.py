"""`nusa benchmark`, on a tiny network that tells colours apart."""

import re
import shlex
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import yaml
from PIL import Image
from scipy.special import logsumexp
from sklearn.metrics import roc_auc_score, roc_curve

from nusa import InputError, OpenSetPipeline
from nusa.preprocessing.backbone import Backbone
from nusa_experiments import run_benchmark
from nusa_experiments.benchmark.features import PROBE_SHAPE
from nusa_experiments.benchmark.specification import PRESETS, load_specification
from support import ROOT, refused, succeeded

NETWORK = """
from torch import nn

def build(n_classes=3):
    pooling = [nn.AdaptiveAvgPool2d(1), nn.Flatten()]
    return nn.Sequential(nn.Conv2d(3, 6, 1), nn.ReLU(), *pooling, nn.Linear(6, n_classes))

def two():
    return build(2)
"""
COLOURS = {"a": (150, 80, 80), "b": (80, 150, 80), "c": (80, 80, 150)}
OOD_COLOURS = {"olive": (130, 130, 80), "teal": (80, 120, 130), "grey": (100, 100, 100)}
SPECIFICATION = {
    "train": "train",
    "val": "val",
    "test": "test",
    "val_ood": "purple",
    "ood": {"near": {"olive": "olive", "teal": "teal"}, "far": {"grey": "grey"}},
    "image_size": 8,
    "mean": [0, 0, 0],
    "std": [1, 1, 1],
}
N_IMAGES = 3 * (20 + 5 + 10) + 4 * 25
MANUAL = (ROOT / "docs/benchmark.md").read_text(encoding="utf-8")


def paint(folder, colour, count, rng):
    folder.mkdir(parents=True)
    for number in range(count):
        pixels = rng.normal(colour, 20) + rng.normal(0, 5, (8, 8, 3))
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(folder / f"{number}.png")


def save_checkpoint(path, seed, classes=(0, 1, 2)):
    """Save weights with which the logit of each of these classes reads its colour's channel."""
    generator = torch.Generator().manual_seed(seed)
    weights = {
        "0.weight": torch.cat([torch.eye(3), torch.randn(3, 3, generator=generator)]),
        "0.bias": torch.full((6,), 0.1),
        "4.weight": (9 * torch.eye(6) + torch.rand(6, 6, generator=generator))[list(classes)],
        "4.bias": 0.3 * torch.randn(len(classes), generator=generator),
    }
    weights["0.weight"] = weights["0.weight"].reshape(6, 3, 1, 1)
    torch.save(weights, path)


@pytest.fixture(autouse=True)
def files(in_a_scratch_folder):
    rng = np.random.default_rng(0)
    for split, count in {"train": 20, "val": 5, "test": 10}.items():
        for name, colour in COLOURS.items():
            paint(Path(split, name), colour, count, rng)
    for name, colour in (OOD_COLOURS | {"purple": (130, 80, 130)}).items():
        paint(Path(name), colour, 25, rng)
    Path("net.py").write_text(NETWORK)
    save_checkpoint("s0.pt", seed=0)
    save_checkpoint("s1.pt", seed=1)
    write_yaml()


@pytest.fixture
def embedded(monkeypatch):
    """A list of the image files that go through a network."""
    paths = []
    embed = Backbone.embed

    def recording(self, items, progress):
        paths.extend(item for item in items if np.shape(item) != PROBE_SHAPE[1:])
        return embed(self, items, progress)

    monkeypatch.setattr(Backbone, "embed", recording)
    return paths


def write_yaml(**changes):
    values = {key: value for key, value in (SPECIFICATION | changes).items() if value is not None}
    Path("b.yaml").write_text(yaml.safe_dump(values, sort_keys=False))


def run(**changes):
    options = {"backbone": "net.py:build", "weights": "s0.pt", "methods": "energy", "out": "out"}
    return run_benchmark("b.yaml", **options | changes)


def command(nusa, *arguments, benchmark="b.yaml"):
    options = ["--backbone", "net.py:build", "--weights", "s0.pt", "--methods", "energy"]
    return nusa("benchmark", benchmark, *options, "--out", "out", *arguments)


def read(path):
    return Path(path).read_text(encoding="utf-8")


def manual_blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", MANUAL, re.DOTALL)


def torch_outputs(weights, *folders):
    """Return the features and logits of the folders' images, from a plain torch pass."""
    state = torch.load(weights)
    variables = {}
    exec(NETWORK, variables)
    net = variables["build"](len(state["4.bias"]))
    net.load_state_dict(state)
    paths = [path for folder in folders for path in sorted(Path(folder).rglob("*.png"))]
    pixels = np.stack([np.asarray(Image.open(path)) for path in paths])
    with torch.no_grad():
        features = net[:-1](torch.tensor(pixels).permute(0, 3, 1, 2) / 255)
        return features.double().numpy(), net[-1](features).double().numpy()


def energy(weights, *folders):
    return -logsumexp(torch_outputs(weights, *folders)[1], axis=1)


def sklearn_metrics(known_scores, ood_scores):
    """Return AUROC, and FPR95 with OOD samples as the positives."""
    is_ood = np.repeat([0, 1], [len(known_scores), len(ood_scores)])
    scores = np.concatenate([known_scores, ood_scores])
    fpr, tpr, _ = roc_curve(is_ood, scores, drop_intermediate=False)
    return roc_auc_score(is_ood, scores), fpr[np.argmax(tpr >= 0.95)]


# The numbers


def test_the_metrics_are_those_of_a_plain_torch_pass_and_scikit_learn():
    run(weights="s0.pt,s1.pt")
    rows = pd.read_csv("out/benchmark.csv")
    assert list(rows.columns[:5]) == ["weights", "method", "set", "group", "auroc"]
    assert len(rows) == 2 * 3
    for row in rows.itertuples():
        expected = sklearn_metrics(energy(row.weights, "test"), energy(row.weights, row.set))
        assert (row.auroc, row.fpr95) == pytest.approx(expected)
        predicted = torch_outputs(row.weights, "test")[1].argmax(axis=1)
        assert row.accuracy == pytest.approx((predicted == np.repeat([0, 1, 2], 10)).mean())

    near = 100 * rows[rows.group == "near"].groupby("weights").auroc.mean()
    [summary] = pd.read_csv("out/tables/summary.csv").itertuples()
    assert summary.near_auroc == pytest.approx(near.mean(), abs=1e-3)
    assert summary.near_auroc_sd == pytest.approx(near.std(ddof=0), abs=1e-3)
    assert summary.near_auroc_sd > 0


CHANNEL = """
import nusa

class Channel(nusa.LogitDetector):
    class Parameters(nusa.LogitDetector.Parameters):
        index: int = 0

    tuning_grid = {"index": (0, 1, 2)}

    def score(self, features, logits):
        return -features[:, self.parameters.index]
"""


def test_tuning_follows_the_validation_set_and_not_the_test_sets():
    Path("mine.py").write_text(CHANNEL)
    [olive, *_] = run(methods="mine.py:Channel").records()
    assert olive["tuned"] == "index=1"  # purple lacks green, though olive lacks blue
    test_x, olive_x = (torch_outputs("s0.pt", folder)[0] for folder in ("test", "olive"))
    assert olive["auroc"] == pytest.approx(sklearn_metrics(-test_x[:, 1], -olive_x[:, 1])[0])


def test_a_parameter_that_the_user_sets_is_not_tuned():
    Path("mine.py").write_text(CHANNEL)
    write_yaml(parameters={"blue": {"method": "mine.py:Channel", "index": 2}})
    [olive, *_] = run(methods="blue").records()
    test_x, olive_x = (torch_outputs("s0.pt", folder)[0] for folder in ("test", "olive"))
    assert olive["auroc"] == pytest.approx(sklearn_metrics(-test_x[:, 2], -olive_x[:, 2])[0])


@pytest.mark.parametrize(
    ("absent", "note"),
    [("val_ood", "no validation OOD set: Channel"), ("val", "10% of the training images")],
)
def test_a_departure_in_tuning_is_printed_with_the_table(absent, note):
    Path("mine.py").write_text(CHANNEL)
    write_yaml(**{absent: None})
    run(methods="mine.py:Channel")
    assert note in read("out/tables/summary.md")


def test_a_copy_of_a_test_image_is_not_tuned_on(embedded):
    shutil.copy("olive/3.png", "purple/copy.png")
    assert "1 image(s) of val_ood are also tested on, so not used." in run().notes
    assert Path("purple/copy.png") not in embedded


def test_a_test_folder_without_the_first_class_keeps_the_others_labels():
    shutil.rmtree("test/a")
    predicted = torch_outputs("s0.pt", "test")[1].argmax(axis=1)
    assert run().checkpoints[0].accuracy == (predicted == np.repeat([1, 2], 10)).mean() > 0.7


def test_each_checkpoint_has_its_class_split_in_the_order_of_its_logits():
    save_checkpoint("ca.pt", seed=0, classes=(2, 0))
    save_checkpoint("bc.pt", seed=0, classes=(1, 2))
    write_yaml(ood=None, val_ood=None, known=[["c", "a"], [1, 2], [0, 1]])
    first, second = run(backbone="net.py:two", weights="ca.pt,bc.pt").records()
    for row, known, unknown in [(first, "ca", "b"), (second, "bc", "a")]:
        known_scores = energy(row["weights"], *(f"test/{name}" for name in known))
        auroc, _ = sklearn_metrics(known_scores, energy(row["weights"], f"test/{unknown}"))
        assert row["auroc"] == pytest.approx(auroc)
        assert row["accuracy"] > 0.8
    assert "it lacks 1 of its 3 class splits" in read("out/tables/summary.md")


def test_logits_in_another_order_are_refused_until_it_is_given(nusa):
    save_checkpoint("s0.pt", seed=0, classes=(1, 2, 0))
    refused(command(nusa), "--known b,c,a")
    succeeded(command(nusa, "--known", "b,c,a"))
    assert (pd.read_csv("out/benchmark.csv").accuracy > 0.8).all()


def test_the_pipeline_is_given_the_early_layers(monkeypatch):
    batches = []
    fit = OpenSetPipeline.fit

    def recording(self, X, y, **options):
        batches.append(X)
        return fit(self, X, y, **options)

    monkeypatch.setattr(OpenSetPipeline, "fit", recording)
    run(layers="1")  # the ReLU, whose pooled output is also the last layer's input
    [train] = batches
    assert train.layers["1"] == pytest.approx(torch_outputs("s0.pt", "train")[0], abs=1e-5)


# Resuming


def test_each_image_is_embedded_once_for_each_checkpoint(embedded):
    run(methods="energy,msp")
    assert len(embedded) == len(set(embedded)) == N_IMAGES
    run(methods="max-logit", weights="s0.pt,s1.pt")
    assert len(embedded) == 2 * N_IMAGES


def test_an_interrupted_run_resumes_within_a_set(embedded, monkeypatch):
    monkeypatch.setattr("nusa_experiments.benchmark.features.CHUNK_SIZE", 16)
    expected = run(out="whole", methods="mahalanobis").records()
    embedded.clear()
    embed = Backbone.embed

    def interrupted(self, items, progress):
        if len(embedded) > 60:  # part of the way through the training images
            raise KeyboardInterrupt
        return embed(self, items, progress)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Backbone, "embed", interrupted)
        run(methods="mahalanobis")
    assert run(methods="mahalanobis").records() == expected
    assert len(embedded) == N_IMAGES


def test_a_stored_result_is_reused_until_redo_and_tables_outlive_a_failure(monkeypatch):
    expected = run().records()
    monkeypatch.setattr("nusa_experiments.benchmark.scoring.evaluate_method", None)
    assert run().records() == expected
    with pytest.raises(InputError, match="No method gave a result"):
        run(redo="energy")
    assert len(pd.read_csv("out/benchmark.csv")) == len(expected)


def test_an_edit_of_the_network_embeds_again_only_if_its_output_changes(embedded):
    run()
    Path("net.py").write_text(NETWORK + "# a comment")
    run()
    assert len(embedded) == N_IMAGES
    Path("net.py").write_text(NETWORK.replace("ReLU", "Tanh"))
    run()
    assert len(embedded) == 2 * N_IMAGES


def test_a_changed_image_changes_the_result():
    run()
    Image.new("RGB", (8, 8), "white").save("grey/0.png")
    auroc, _ = sklearn_metrics(energy("s0.pt", "test"), energy("s0.pt", "grey"))
    assert run().records()[-1]["auroc"] == pytest.approx(auroc)


def test_a_damaged_cache_is_computed_again():
    expected = run().records()
    for path in [*Path("out/cache").rglob("x.npy"), *Path("out/cache/results").iterdir()]:
        path.write_bytes(path.read_bytes()[:200])
    assert run().records() == expected


# Missing sets, failures and mistakes


def test_a_partial_group_is_marked_in_every_output(nusa):
    ood = {"near": {"olive": "olive"}, "far": {"grey": "grey", "Sky": {"path": "x", "get": "Ask."}}}
    write_yaml(ood=ood)
    printed = succeeded(command(nusa))
    assert "Sky: x: no such file or folder. Ask." in printed.stderr
    tables = [f"out/tables/{name}" for name in ("summary", "auroc", "fpr95")]
    texts = [read(f"{table}.{suffix}") for table in tables for suffix in ("md", "tex")]
    for text in [printed.stdout, read("out/report.html"), *texts]:
        assert "Far (partial" in text
        assert "it lacks Sky" in text
        assert "Near (partial" not in text
    for table in tables:
        assert "far_partial" in read(f"{table}.csv")
    rows = pd.read_csv("out/benchmark.csv")
    assert rows.partial.tolist() == [False, True]
    assert set(rows.missing) == {"Sky"}


@pytest.mark.parametrize("preset", [name for name in PRESETS if name.startswith("openood")])
def test_a_preset_names_each_missing_set_and_where_to_get_it(nusa, preset):
    status, _, message = command(nusa, benchmark=preset)
    assert status == 1
    for sets in load_specification(preset).ood.values():
        for name, source in sets.items():
            assert f"{name}: {Path(source.path).absolute()}: no such file" in message
    assert "github.com/Jingkang50/OpenOOD" in message


def test_a_failing_method_is_named_and_the_others_are_kept(nusa):
    Path("mine.py").write_text(CHANNEL.replace("return -", "return float('nan') * "))
    status, _, stderr = command(nusa, "--methods", "mine.py:Channel,energy")
    assert status == 1
    assert "scores are NaN" in stderr
    assert set(pd.read_csv("out/benchmark.csv").method) == {"energy"}
    assert "Left out, for want of a result: Channel" in read("out/tables/summary.md")


def test_a_users_error_comes_with_its_line(nusa):
    code = CHANNEL.replace("return -", "return 1 / 0 * ")
    Path("mine.py").write_text(code)
    line = 1 + code[: code.index("1 / 0")].count("\n")
    _, _, stderr = command(nusa, "--methods", "mine.py:Channel,energy")
    assert f"(line {line} of the method's file)" in " ".join(stderr.split())


NEAREST = """
import nusa
from scipy.spatial.distance import cdist

class Nearest(nusa.LogitDetector):
    def setup(self, features, labels):
        self.features = features

    def score(self, features, logits):
        return cdist(features, self.features).min(axis=1)
"""


def test_a_score_with_the_wrong_sign_is_pointed_out(nusa):
    Path("mine.py").write_text(NEAREST)
    assert "check its sign" not in command(nusa, "--methods", "mine.py:Nearest").stderr
    Path("mine.py").write_text(NEAREST.replace("return ", "return -"))
    assert "check its sign" in command(nusa, "--methods", "mine.py:Nearest").stderr


def test_a_mean_on_the_scale_to_255_is_refused(nusa):
    refused(command(nusa, "--mean", "125,123,114"), "mean", "less than or equal to 1")


def test_an_edited_table_is_kept(nusa):
    run()
    Path("out/tables/summary.tex").write_text("mine")
    refused(command(nusa), "summary.tex", "--overwrite")
    assert read("out/tables/summary.tex") == "mine"
    succeeded(command(nusa, "--overwrite"))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"val_ood": "olive"}, "Every image of val_ood is also in test or in an OOD set"),
        ({"val": "test"}, "Every image of val is also in test"),
        ({"test": "train"}, "60 of the 60 test images are also training images"),
        ({"test": "olive"}, "test has images without a class"),
        ({"train": None}, "needs `train: SOURCE`"),
        ({"ood": None}, "needs OOD sets"),
        ({"ood": {"near": "olive"}}, "GROUP: {NAME: SOURCE}"),
        ({"ood": {"near": {"x": "olive"}, "far": {"x": "grey"}}}, "two sets named x"),
        ({"vall": "val"}, "Did you mean 'val'"),
        ({"known": [["a", "b"]]}, "3 logits, and the benchmark 2"),
        ({"extends": "openood-cifar"}, "Did you mean 'openood-cifar10'"),
    ],
)
def test_a_mistake_in_the_yaml_file_is_named(changes, message):
    write_yaml(**changes)
    with pytest.raises(InputError, match=re.escape(message)):
        run()


def test_names_stay_text_in_every_output(nusa, program):
    name = "=<b>a_b & 5%"
    write_yaml(title=name, notes=name, ood={name: {name: "olive"}, "far": {"$^": "nowhere"}})
    succeeded(command(nusa))
    assert "<b>" not in read("out/report.html")
    assert pd.read_csv("out/benchmark.csv")["set"][0] == f"'{name}"
    tables = "\n".join(read(path) for path in Path("out/tables").glob("*.tex"))
    preamble = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
    compile_latex(program, f"{preamble}\n{tables}\\end{{document}}")


# The manual


def compile_latex(program, document):
    Path("paper.tex").write_text(document, encoding="utf-8")
    arguments = [program("pdflatex"), "-halt-on-error", "-interaction=nonstopmode", "paper.tex"]
    process = subprocess.run(arguments, capture_output=True, errors="replace")
    assert process.returncode == 0, process.stdout[-1500:]


def lay_out_as_openood(root):
    """Write the image lists of the preset openood-cifar10, but for two of its far sets."""
    folders = {
        "train_cifar10": "train",
        "val_cifar10": "val",
        "test_cifar10": "test",
        "val_tin": "purple",
        "test_cifar100": "olive",
        "test_tin": "teal",
        "test_mnist": "grey",
    }
    lists = root / "benchmark_imglist/cifar10"
    lists.mkdir(parents=True)
    for name, folder in folders.items():
        shutil.copytree(folder, root / "images_classic" / folder)
        paths = sorted(Path(folder).rglob("*.png"))
        lines = [f"{path.as_posix()} {'abc'.find(path.parent.name)}\n" for path in paths]
        (lists / f"{name}.txt").write_text("".join(lines))


def test_the_manual_leads_to_a_table_that_compiles(nusa, program):
    network, score, python_example, tuned_score = manual_blocks("python")
    variables = {}
    exec(network, variables)
    assert variables["build"]().fc.out_features == 10  # the tiny network then stands in for it

    lay_out_as_openood(Path("data"))
    Path("mine.py").write_text(score + tuned_score)
    [script] = manual_blocks("sh")[:1]
    arguments = [word.replace("Margin", "Margin,mine.py:Power") for word in shlex.split(script)]
    succeeded(nusa(*arguments[1:]))
    latex = read("table/tables/summary.tex")
    assert re.search(r"Margin & \$.*\\pm", latex)
    assert r"\mathbf" in latex
    assert "Power" in read("table/tables/tuning.csv")
    compile_latex(program, manual_blocks("latex")[0])

    exec(python_example, variables)
    assert variables["frame"]["set"].tolist() == ["CIFAR-100", "Tiny ImageNet", "MNIST"]


def test_the_manuals_and_the_projects_yaml_files_are_valid():
    Path("birds.yaml").write_text(manual_blocks("yaml")[0])
    assert list(load_specification("birds.yaml").ood["far"]) == ["Cars", "Flowers"]
    assert load_specification(ROOT / "configs/cifar10-public-copies.yaml").val_ood
    assert len(load_specification("open-set-cifar10").known) == 5
