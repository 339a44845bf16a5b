"""The examples in the README and the docs, run as they stand."""

import io
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import nbformat
import numpy as np
import pandas as pd
import pytest
from nbclient import NotebookClient
from PIL import Image
from sklearn.metrics import roc_auc_score

import write_api
from nusa import Model, read
from nusa.detectors.registry import METHODS, detector_class
from nusa.settings.settings import Settings, load_settings
from support import (
    ROOT,
    V1,
    blobs,
    mixed_trees,
    paint_scenes,
    refused,
    requests,
    save_features,
    study,
)

PAGES = {
    path.name: path.read_text(encoding="utf-8")
    for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")]
}
# These need a cluster, or the real study's time.
SLOW = ("--scheduler", "--all", "results/paper", "--workers")


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", PAGES[page], re.DOTALL)


@pytest.fixture
def users_files(monkeypatch):
    """Small stand-ins for the bundled features and for the files that the docs name."""
    small = save_features("small.npz", blobs(classes=10, rows=(25, 20, 5)))
    monkeypatch.setattr("nusa_experiments.comparison.BUNDLED_FEATURES", small)
    monkeypatch.setattr("nusa_experiments.execution.runner.affordable_workers", lambda context: 1)
    beans = mixed_trees(200).rename(columns={"label": "Class"})
    beans.loc[::4, ["Class", "d"]] = [["yew", 15 + i % 7 / 3] for i in range(50)]
    beans.to_csv("beans.csv", index=False)
    beans[:9].assign(a=[*beans.a[:8], 99]).to_csv("new-beans.csv", index=False)
    for name, kind in {"good.csv": "oak", "faults.csv": "elm"}.items():
        beans[beans.Class == kind].drop(columns="Class").to_csv(name, index=False)
    requests().to_csv("requests.csv", index=False)
    Path("new-requests.csv").write_text("text\nplay some songs\nthe cat knocked over a vase\n")
    paint_scenes("photos", count=7)
    paint_scenes("new-photos", classes=4, count=1, seed=1)
    Image.effect_mandelbrot((64, 64), (-2, -1.5, 1, 1.5), 50).save("new-photos/dog/0.png")
    model = Model.fit(beans, label="Class", known="oak,elm,ash")
    model.save("model.safetensors")
    model.export("model.onnx")
    mixed_trees(200, seed=1).assign(d=lambda f: f.d + 5 * (f.index % 4 == 0)).drop(
        columns="label"
    ).to_csv("batch.csv", index=False)
    Path("mine.py").write_text(blocks("library.md", "python")[-1])
    return beans


def refusals(names, classifier, rows):
    return pd.isna(names[classifier].predict_open(names["x"][rows])).mean()


# By a phrase of each example: what must be true of its names once it has run.
OUTCOMES = {
    'Model.fit(nusa.read("beans': lambda n: n["model"].predict("new-beans.csv").outlier[-1],
    "np.savez(": lambda n: len(read("mine.npz").parts["test"].y) == 100,
    "compare(data": lambda n: n["result"].outlier[8] and n["study"].ranking.auroc.min() > 0.8,
    "NuSAClassifier()": lambda n: (
        refusals(n, "classifier", n["known"]) < 0.08 < refusals(n, "classifier", ~n["known"])
        and refusals(n, "mine", n["known"]) < 0.08 < 0.5 < refusals(n, "mine", ~n["known"])
    ),
    "WithNuSA(": lambda n: roc_auc_score(~n["known"], n["scores"]) > 0.7,
    "load_wine": lambda n: (
        0 < n["prediction"].outlier.mean() <= 0.05
        and set(n["prediction"].nearest_class) == {0, 1, 2}
    ),
    ".review(": lambda n: (
        "new" in n["better"].classes
        and (n["better"].predict(n["batch"]).outlier.mean() < 0.15 < n["review"].new_share)
    ),
    "onnxruntime": lambda n: n["outlier"][-1] and n["classes"][n["nearest_class"][1]] == "elm",
    "Flask": lambda n: (
        n["app"]
        .test_client()
        .post(
            "/predict",
            data=pd.read_csv("new-beans.csv").to_json(orient="records"),
            content_type="application/json",
        )
        .json[8]["why"]
        .startswith("a 99 (usual")
    ),
    "class Score": lambda n: (
        n["Score"]().fit(np.eye(2), np.arange(2)).outlier_score(np.array([[3, 1]])) == [3]
    ),
}


@pytest.mark.parametrize(
    "code",
    [code for page in sorted(PAGES) for code in blocks(page, "python") if "SLURM" not in code],
    ids=lambda code: code.strip().splitlines()[-1][:40],
)
def test_python_examples(code, users_files):
    [holds] = [outcome for phrase, outcome in OUTCOMES.items() if phrase in code]
    exec(code, names := {"__name__": "example"})
    assert holds(names)


def run_lines(nusa, block):
    """The output of each nusa command in a block of shell."""
    outputs = []
    for line in block.splitlines():
        if line.startswith("nusa ") and not any(word in line for word in SLOW):
            status, out, err = nusa(*shlex.split(line, comments=True)[1:])
            assert status == 0, f"{line}\n{err}"
            outputs.append(out)
    return outputs


@pytest.mark.parametrize("page", ["README.md", "commands.md", "library.md"])
def test_shell_examples(page, nusa, users_files):
    printed = ""
    for block in blocks(page, "sh"):
        printed += "".join(run_lines(nusa, block))
        Path("results/features.npz").unlink(missing_ok=True)
    assert "AUROC" in printed
    [report] = Path("results/runs").glob("*/report.html")
    assert ("Score@" if page == "library.md" else "nusa") in report.read_text(encoding="utf-8")


def test_the_recipes_flag_what_is_new(nusa, users_files):
    table, text, photos, one = (run_lines(nusa, block) for block in blocks("deploying.md", "sh"))
    assert all("nusa fit --features" in outputs[0] for outputs in (table, text, photos, one))
    found = pd.read_csv("predictions.csv")
    assert found.nearest_class[:8].tolist() == users_files.Class[:8].tolist()
    assert found.outlier[8]
    found = pd.read_csv(io.StringIO(text[2]))
    assert (found.nearest_class[0], found.outlier[1]) == ("music", 1)
    found = pd.read_csv(io.StringIO(photos[2]))
    assert (found.nearest_class[:3].tolist(), found.outlier[3]) == (["ant", "bee", "cat"], 1)
    assert Model.load("good.safetensors").predict("faults.csv").outlier.mean() > 0.9


def test_the_commands_of_a_model_in_use(nusa, users_files):
    users_files[:9].assign(ticket=range(9)).to_csv("new-beans.csv", index=False)
    printed = [out for block in blocks("in-use.md", "sh") for out in run_lines(nusa, block)]
    assert "ticket" in pd.read_csv("predictions.csv")
    assert ("Something new" in printed[1], "ONNX" in printed[2]) == (True, True)


def test_programs_in_the_docs_of_release_0_1_still_run(nusa, users_files, tiny_timm):
    paint_scenes("many", count=35)
    run_lines(
        nusa,
        f"""nusa run --known 0,2,5,7,9 --methods nusa,knn
nusa run --features beans.csv --n-unknown 2 --sample 10 --methods nusa,nusa-plus,knn,mahalanobis
nusa extract-features --data many --backbone {tiny_timm}
nusa run --n-unknown 1 --methods vim,cosine-knn,cosine-mean,nusa
nusa fit --method vim --out photos.safetensors
nusa predict photos.safetensors new-photos --out photos.csv""",
    )
    assert pd.read_csv("photos.csv").nearest_class[:3].tolist() == ["ant", "bee", "cat"]


def test_the_api_reference_is_the_docstrings():
    assert write_api.reference() == PAGES["api.md"], "Run make docs."


def test_the_notebook_runs():
    notebook = nbformat.read(ROOT / "docs/tour.ipynb", 4)
    check = """
assert result.outlier[new].mean() > 0.5 and result.outlier[~new].mean() < 0.1
assert review.drift and abs(review.new_share - new.mean()) < 0.1
assert (labels[found.index] == 0).mean() > 0.8"""
    notebook.cells.append(nbformat.v4.new_code_cell(check))
    NotebookClient(notebook, kernel_name="python3").execute()
    shown = [out.get("data", {}) for cell in notebook.cells for out in cell.get("outputs", [])]
    assert any("nusa-kernel" in data.get("text/html", "") for data in shown)


def test_the_yaml_example(features):
    Path("c.yaml").write_text(blocks("settings.md", "yaml")[0])
    flags = load_settings(Path("c.yaml")).model_dump(include={"methods", "parameters"})
    assert [job.method for job in study(features, known=["0,1"], **flags)] == [
        "nusa",
        "narrow",
        "knn",
    ]


def test_every_setting_method_and_parameter_is_documented():
    parameters = {key for name in METHODS for key in detector_class(name).Parameters.model_fields}
    assert [
        k for k in {*Settings.model_fields, *parameters} if f"`{k}`" not in PAGES["settings.md"]
    ] == []
    assert [name for name in METHODS if f"`{name}`" not in PAGES["methods.md"]] == []


def test_links_lead_to_files():
    for name, text in PAGES.items():
        folder = ROOT if name == "README.md" else ROOT / "docs"
        links = re.findall(r"\]\((?!http)([^)#]+)", text)
        assert [link for link in links if not (folder / link).exists()] == []


@pytest.mark.parametrize(
    "command",
    [
        "",
        "extract-features",
        "run",
        "report",
        "fit",
        "predict",
        "review",
        "export",
        "null-noise",
        "methods",
    ],
)
def test_each_help_has_an_example_and_fits_80_columns(nusa, command):
    status, out, _ = nusa(*command.split(), "--help")
    assert (status, "Example" in out) == (0, True)
    assert max(map(len, out.splitlines())) <= 80


def test_the_command_starts_without_the_heavy_libraries():
    code = "import sys, nusa_cli.main; print({'torch', 'numpy', 'pydantic'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.parametrize(
    ("module", "words", "extra"),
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
def test_a_missing_extra_is_named(nusa, features, monkeypatch, *, module, words, extra):
    for name in ("t.xlsx", "t.parquet"):
        shutil.copy(features, name)
    shutil.copy(V1 / "models/nusa.safetensors", "v1.safetensors")
    monkeypatch.setitem(sys.modules, module, None)
    refused(nusa(*words.split()), f"extra '{extra}'")
