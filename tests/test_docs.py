"""The examples in the README and the docs run exactly as they are written."""

import io
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import nbformat
import numpy as np
import pandas as pd
import pytest
import timm
import torch
from nbclient import NotebookClient
from PIL import Image
from sklearn.metrics import roc_auc_score

import write_detectors
from examples.made_up_parts import write_parts
from nusa import Model, read
from nusa.detectors.registry import METHODS, detector_class
from nusa.settings.settings import Settings, load_settings
from support import (
    NAMES,
    ROOT,
    V1,
    blobs,
    mixed_trees,
    paint_scenes,
    refused,
    requests,
    save_features,
    study,
    succeeded,
)

PAGES = {
    path.name: path.read_text(encoding="utf-8")
    for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")]
}
# Commands that contain one of these are not run: they need a cluster, or take too long.
SLOW = {"--scheduler", "--all", "results/paper", "--workers"}
# The logit of each class reads one colour channel, so the network needs no training.
COLOUR_NETWORK = """
import torch
from torch import nn

def build():
    torch.manual_seed(0)
    convolution, last_layer = nn.Conv2d(3, 8, 1), nn.Linear(8, 3, bias=False)
    convolution.weight.data[:3, :, 0, 0] = torch.eye(3)
    last_layer.weight.data += 3 * torch.eye(3, 8)
    return nn.Sequential(convolution, nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), last_layer)
"""


def code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", PAGES[page], re.DOTALL)


# Small stand-ins for the files that the docs name. In new-beans.csv, new-requests.csv and
# new-photos, the last sample is an outlier.


def write_tables():
    """Write the tables and a model of three of their four classes, and return beans.csv."""
    beans = mixed_trees(200).rename(columns={"label": "Class"})
    beans.loc[::4, ["Class", "d"]] = [["yew", 15 + i % 7 / 3] for i in range(50)]
    beans.to_csv("beans.csv", index=False)
    beans[:9].assign(a=[*beans.a[:8], 99]).to_csv("new-beans.csv", index=False)
    for name, label in {"good.csv": "oak", "faults.csv": "elm"}.items():
        beans[beans.Class == label].drop(columns="Class").to_csv(name, index=False)

    batch = mixed_trees(200, seed=1).drop(columns="label")
    batch.loc[::4, "d"] += 7  # a new class
    batch.to_csv("batch.csv", index=False)

    model = Model.fit(beans, label="Class", known="oak,elm,ash")
    model.save("model.safetensors")
    model.export("model.onnx")
    return beans


def write_texts():
    requests().to_csv("requests.csv", index=False)
    Path("new-requests.csv").write_text("text\nplay some songs\nthe cat knocked over a vase\n")


def write_images():
    paint_scenes("photos", count=7)
    paint_scenes("new-photos", classes=4, count=1, seed=1)
    Image.effect_mandelbrot((64, 64), (-2, -1.5, 1, 1.5), 50).save("new-photos/dog/0.png")


@pytest.fixture
def one_worker(monkeypatch):
    monkeypatch.setattr("nusa_experiments.execution.runner.affordable_workers", lambda context: 1)


@pytest.fixture
def users_files(monkeypatch, one_worker):
    """Write all the stand-ins, one for the bundled features too, and return beans.csv."""
    small = save_features("small.npz", blobs(classes=10, rows=(25, 20, 5)))
    monkeypatch.setattr("nusa_experiments.execution.launch.BUNDLED_FEATURES", small)
    write_texts()
    write_images()
    Path("mine.py").write_text(code_blocks("library.md", "python")[-1])
    return write_tables()


# Python examples. Each has a check, which is given the example's variables after it has run.


def check_model_fit(variables):
    assert variables["model"].predict("new-beans.csv").outlier[-1]


def check_own_classifier(variables):
    prediction = Model.load("boosted.safetensors").predict("new-beans.csv")
    assert prediction.nearest_class[:8].tolist() == variables["beans"].Class[:8].tolist()
    assert prediction.outlier[-1]


def check_feature_file(variables):
    assert len(read("mine.npz").parts["test"].y) == 100


def check_compare(variables):
    assert variables["result"].outlier[8]
    assert variables["study"].ranking.auroc.min() > 0.8


def check_classifiers(variables):
    known = variables["x"][variables["known"]]
    unknown = variables["x"][~variables["known"]]

    def share_flagged(classifier, samples):
        return pd.isna(variables[classifier].predict_open(samples)).mean()

    assert share_flagged("classifier", known) < 0.08
    assert share_flagged("classifier", unknown) > 0.08
    assert share_flagged("mine", known) < 0.08
    assert share_flagged("mine", unknown) > 0.5


def check_with_nusa(variables):
    assert roc_auc_score(~variables["known"], variables["scores"]) > 0.7


def check_wine(variables):
    prediction = variables["prediction"]
    assert 0 < prediction.outlier.mean() <= 0.05
    assert set(prediction.nearest_class) == {0, 1, 2}


def check_review(variables):
    refitted = variables["better"]
    assert variables["review"].new_share > 0.15
    assert "new" in refitted.classes
    assert refitted.predict("batch.csv").outlier.mean() < 0.15


def check_onnx_runtime(variables):
    assert variables["outlier"][-1]
    assert variables["classes"][variables["nearest_class"][1]] == "elm"


def check_web_service(variables):
    rows = pd.read_csv("new-beans.csv").to_json(orient="records")
    client = variables["app"].test_client()
    response = client.post("/predict", data=rows, content_type="application/json")
    assert response.json[8]["why"].startswith("a 99 (usual")


def check_users_detector(variables):
    detector = variables["Score"]().fit(np.eye(2), np.arange(2))
    assert detector.outlier_score(np.array([[3, 1]])) == [3]


def check_replaced_parts(variables):
    is_flagged = variables["prediction"].outlier
    assert is_flagged[variables["known"]].mean() == pytest.approx(0.1, abs=0.03)
    assert is_flagged[~variables["known"]].mean() > 0.2


# Each example must contain exactly one of these phrases.
CHECKS_BY_PHRASE = {
    'Model.fit("beans': check_model_fit,
    "estimator=Hist": check_own_classifier,
    "np.savez(": check_feature_file,
    "compare(data": check_compare,
    "NuSAClassifier()": check_classifiers,
    "WithNuSA(": check_with_nusa,
    "load_wine": check_wine,
    ".review(": check_review,
    "onnxruntime": check_onnx_runtime,
    "Flask": check_web_service,
    "class NearestMean": check_replaced_parts,
    "class Score": check_users_detector,
}
PYTHON_EXAMPLES = [
    code
    for page in sorted(PAGES.keys() - {"benchmark.md", "text.md"})  # these have their own tests
    for code in code_blocks(page, "python")
    if "SLURM" not in code
]


@pytest.mark.parametrize(
    "code", PYTHON_EXAMPLES, ids=lambda code: code.strip().splitlines()[-1][:40]
)
def test_python_examples_run_and_pass_their_checks(code, users_files):
    [check] = [check for phrase, check in CHECKS_BY_PHRASE.items() if phrase in code]
    variables = {"__name__": "example"}
    exec(code, variables)
    check(variables)


# Shell examples. Those of benchmark.md and evaluating.md run with the tests of their commands.


def commands_in(script):
    """Return the arguments of each `nusa` command in a shell script."""
    lines = script.replace("\\\n", "").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("nusa ")]


def run_commands(nusa, script):
    """Run the `nusa` commands in a shell script, and return what each printed."""
    return [
        succeeded(nusa(*arguments)).stdout
        for arguments in commands_in(script)
        if SLOW.isdisjoint(arguments)
    ]


def run_page(nusa, page):
    return run_commands(nusa, "".join(code_blocks(page, "sh")))


@pytest.mark.parametrize(
    "arguments",
    [
        arguments
        for page in sorted(PAGES)
        for script in code_blocks(page, "(?:sh|console)")
        for arguments in commands_in(script)
        if not SLOW.isdisjoint(arguments)
    ],
    ids=" ".join,
)
def test_the_commands_that_are_too_slow_to_run_have_valid_flags(nusa, arguments):
    succeeded(nusa(*arguments, "--help"))  # an unknown flag is refused before the help is shown


@pytest.mark.parametrize(
    ("page", "method"), [("README.md", "nusa"), ("commands.md", "nusa"), ("library.md", "Score@")]
)
def test_shell_examples_run_and_write_a_report(nusa, users_files, page, method):
    printed = ""
    for script in code_blocks(page, "sh"):
        if script.startswith("nusa benchmark"):
            continue  # it has its own test
        printed += "".join(run_commands(nusa, script))
        # Otherwise the next example would read these features instead of the bundled ones.
        Path("results/features.npz").unlink(missing_ok=True)
    assert "AUROC" in printed
    [report] = Path("results/runs").glob("*/report.html")
    assert method in report.read_text(encoding="utf-8")


def test_the_table_examples_classify_known_samples_and_flag_new_ones(nusa):
    beans = write_tables()
    comparison, _, _, one_class_comparison, *_ = run_page(nusa, "deploying.md")
    assert "nusa fit --features" in comparison
    assert "nusa fit --features" in one_class_comparison

    rows = pd.read_csv("predictions.csv")
    assert rows.nearest_class[:8].tolist() == beans.Class[:8].tolist()
    assert rows.outlier[8]
    assert Model.load("good.safetensors").predict("faults.csv").outlier.mean() > 0.9
    assert Model.load("taught.safetensors").predict("faults.csv").outlier.all()
    assert "suggested" in pd.read_csv("suspects.csv").columns


def test_the_text_examples_classify_a_known_text_and_flag_a_new_one(nusa, one_worker):
    write_texts()
    comparison, _, predicted, _ = run_page(nusa, "text.md")
    assert "nusa fit --features" in comparison
    texts = pd.read_csv(io.StringIO(predicted))
    assert texts.nearest_class[0] == "music"
    assert texts.outlier[1] == 1
    assert Path("intents.onnx").exists()


def test_the_photo_examples_classify_known_photos_and_flag_a_new_one(nusa, one_worker):
    write_images()
    comparison, _, predicted, _ = run_page(nusa, "images.md")
    assert "nusa fit --features" in comparison
    images = pd.read_csv(io.StringIO(predicted))
    assert images.nearest_class[:3].tolist() == ["ant", "bee", "cat"]
    assert images.outlier[3] == 1
    assert Path("photos.onnx").exists()


def test_the_examples_of_predict_review_export_and_inspect_run(nusa):
    write_tables()[:9].assign(ticket=range(9)).to_csv("new-beans.csv", index=False)
    _, exported = run_page(nusa, "in-use.md")
    assert "ticket" in pd.read_csv("predictions.csv").columns
    assert "ONNX" in exported
    [review] = run_page(nusa, "review.md")
    assert "Something new" in review
    [inspection] = run_page(nusa, "privacy.md")
    assert "nusa-auto" in inspection


def test_the_defect_examples_give_heat_maps_and_a_pixel_auroc(
    nusa, monkeypatch, tiny_timm, one_worker
):
    create_untrained_model = timm.create_model

    def create_small_transformer(name, **options):
        return create_untrained_model(name, **options, depth=3, embed_dim=16, patch_size=4)

    monkeypatch.setattr(timm, "create_model", create_small_transformer)
    monkeypatch.setattr("nusa.preprocessing.backbone.DEFAULT_BACKBONE", "timm:test_vit")
    write_parts(Path("parts"), n_train=40, n_test=3)

    _, predicted, comparison = run_page(nusa, "defects.md")
    assert "heatmap" in pd.read_csv(io.StringIO(predicted)).columns
    assert "pixel auroc" in comparison.lower()


def write_network_and_images(checkpoints):
    """Write a small classifier of three colours, its images in `cifar10`, and OOD ones in `dtd`."""
    for seed, split in enumerate(["train", "val", "test"]):
        paint_scenes(f"cifar10/{split}", count=20, seed=seed)
    paint_scenes("dtd/images", classes=4, count=5, seed=3)
    Path("net.py").write_text(COLOUR_NETWORK)
    for path in checkpoints:
        torch.save(runpy.run_path("net.py")["build"]().state_dict(), path)


def test_the_network_example_compares_methods_on_its_features(nusa, one_worker):
    write_network_and_images(["resnet20-12fca82f.th"])
    Path("cifar_resnet.py").write_text(COLOUR_NETWORK.replace("build", "resnet20"))
    _, comparison = run_page(nusa, "networks.md")
    assert "nusa-auto" in comparison


def test_the_readmes_benchmark_gives_a_table_of_the_baselines(nusa):
    write_network_and_images(["s0.pt", "s1.pt"])
    folders = {f"{split}_cifar10": f"cifar10/{split}" for split in ("train", "val", "test")}
    lists = Path("data/benchmark_imglist/cifar10")
    lists.mkdir(parents=True)
    for name, folder in (folders | {"test_texture": "dtd/images"}).items():
        shutil.copytree(folder, Path("data/images_classic", folder))
        paths = sorted(Path(folder).glob("*/*.png"))
        lines = [f"{path.as_posix()} {NAMES.index(path.parent.name)}\n" for path in paths]
        (lists / f"{name}.txt").write_text("".join(lines))

    [script] = [script for script in code_blocks("README.md", "sh") if "nusa benchmark" in script]
    run_commands(nusa, script)
    table = Path("table/tables/summary.tex").read_text(encoding="utf-8")
    assert "nusa-auto" in table
    assert "energy" in table


def test_the_commands_in_the_docs_of_release_0_1_still_run(nusa, users_files, tiny_timm):
    paint_scenes("many", count=35)
    run_commands(
        nusa,
        f"""nusa run --known 0,2,5,7,9 --methods nusa,knn
nusa run --features beans.csv --n-unknown 2 --sample 10 --methods nusa,nusa-plus,knn,mahalanobis
nusa extract-features --data many --backbone {tiny_timm}
nusa run --n-unknown 1 --methods vim,cosine-knn,cosine-mean,nusa
nusa fit --method vim --out photos.safetensors
nusa predict photos.safetensors new-photos --out photos.csv""",
    )
    assert pd.read_csv("photos.csv").nearest_class[:3].tolist() == ["ant", "bee", "cat"]


# Other examples

NOTEBOOK_CHECKS = """
assert result.outlier[new].mean() > 0.5
assert result.outlier[~new].mean() < 0.1
assert review.drift
assert abs(review.new_share - new.mean()) < 0.1
assert (labels[found.index] == 0).mean() > 0.8
"""


def test_the_notebook_runs_and_finds_the_new_class():
    notebook = nbformat.read(ROOT / "docs/tour.ipynb", as_version=4)
    notebook.cells.append(nbformat.v4.new_code_cell(NOTEBOOK_CHECKS))
    NotebookClient(notebook, kernel_name="python3").execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert any("nusa-auto" in output.get("data", {}).get("text/html", "") for output in outputs)


def test_the_yaml_example_runs_its_methods(features):
    Path("c.yaml").write_text(code_blocks("settings.md", "yaml")[0])
    flags = load_settings(Path("c.yaml")).model_dump(include={"methods", "parameters"})
    results = study(features, known=["0,1"], **flags)
    assert [job.method for job in results] == ["nusa", "narrow", "knn"]


# The docs are complete


def undocumented(names, page):
    return [name for name in names if f"`{name}`" not in PAGES[page]]


def test_every_setting_is_documented():
    assert undocumented(Settings.model_fields, "settings.md") == []


def test_the_detector_reference_matches_the_registry_and_the_docstrings():
    assert write_detectors.reference() == PAGES["detectors.md"], "Run make docs."


@pytest.mark.parametrize("method", METHODS)
def test_a_methods_docstring_describes_each_of_its_parameters(method):
    cls = detector_class(method)
    described = write_detectors.parameter_descriptions(cls.Parameters, cls)
    assert [name for name in cls.Parameters.model_fields if not described.get(name)] == []


@pytest.mark.parametrize("page", sorted(PAGES))
def test_relative_links_lead_to_files(page):
    folder = ROOT if page == "README.md" else ROOT / "docs"
    prose = re.sub(r"```.*?```", "", PAGES[page], flags=re.DOTALL)
    links = re.findall(r"\]\((?!http)([^)#]+)", prose)
    assert [link for link in links if not (folder / link).exists()] == []


# Help, start-up and optional dependencies


@pytest.mark.parametrize(
    "command",
    [
        "",
        "extract-features",
        "run",
        "report",
        "benchmark",
        "fit",
        "predict",
        "review",
        "export",
        "null-noise",
        "methods",
    ],
)
def test_each_help_text_has_an_example_and_fits_80_columns(nusa, command):
    help_text = succeeded(nusa(*command.split(), "--help")).stdout
    assert "Example" in help_text
    assert max(len(line) for line in help_text.splitlines()) <= 80


def test_the_command_starts_without_importing_heavy_libraries():
    code = "import sys, nusa_cli.main; print({'torch', 'numpy', 'pydantic'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.parametrize(
    ("module", "command", "extra"),
    [
        ("timm", "extract-features --backbone timm:resnet18", "pretrained"),
        ("timm", "fit --features photos --out m.safetensors", "pretrained"),
        ("sentence_transformers", "run --features requests.csv --text text", "text"),
        ("onnx", "export v1.safetensors --out m.onnx", "onnx"),
        ("openpyxl", "run --all --features t.xlsx", "tables"),
        ("pyarrow.parquet", "run --all --features t.parquet", "tables"),
        ("distributed", "run --all --features blobs.npz --methods pca --scheduler none", "cluster"),
    ],
)
@pytest.mark.usefixtures("users_files")
def test_a_missing_optional_dependency_is_reported_with_the_extra_to_install(
    nusa, features, monkeypatch, *, module, command, extra
):
    for name in ("t.xlsx", "t.parquet"):  # they need only exist, since the import fails first
        shutil.copy(features, name)
    shutil.copy(V1 / "models/nusa.safetensors", "v1.safetensors")
    monkeypatch.setitem(sys.modules, module, None)  # makes importing it fail
    refused(nusa(*command.split()), f"extra '{extra}'")
