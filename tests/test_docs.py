"""The examples in the README and the docs, run as they stand."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from nusa.detectors.registry import METHODS, detector_class
from nusa_experiments.config.settings import Settings, load_settings
from support import ROOT, blob_table, blobs, paint_images, refused, save_features, study

PAGES = {
    path.name: path.read_text(encoding="utf-8")
    for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")]
}
# These need a download, a cluster, or the real study's time.
SLOW = ("timm:", "--scheduler", "--all", "results/paper", "--workers")


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", PAGES[page], re.DOTALL)


@pytest.mark.parametrize(
    "code",
    [code for page in sorted(PAGES) for code in blocks(page, "python") if "SLURM" not in code],
    ids=lambda code: code.strip().splitlines()[-1][:40],
)
def test_python_examples(code):
    names = {}
    exec(code, names)
    assert len(names) > 1


@pytest.mark.parametrize("page", ["README.md", "commands.md", "deploying.md", "library.md"])
def test_shell_examples(page, nusa, monkeypatch):
    # Small stand-ins for the bundled features and for a user's files.
    small = save_features("small.npz", blobs(classes=10, rows=(25, 20, 5)))
    monkeypatch.setattr("nusa.data.loading.BUNDLED_FEATURES", small)
    monkeypatch.setattr("nusa_experiments.runner.affordable_workers", lambda context: 1)
    beans = blob_table(columns=4, rows=(30, 1, 1)).rename(columns={"kind": "Class"})
    for name in ("beans.csv", "new-beans.csv"):
        beans.to_csv(name, index=False)
    paint_images("photos", count=5)
    Path("mine.py").write_text(blocks("library.md", "python")[-1])

    ran = 0
    for block in blocks(page, "sh"):
        lines = [line for line in block.splitlines() if line.startswith("nusa ")]
        if "timm:" in block:
            continue
        for line in (line for line in lines if not any(word in line for word in SLOW)):
            status, _, err = nusa(*shlex.split(line, comments=True)[1:])
            assert status == 0, f"{line}\n{err}"
            ran += 1
        Path("results/features.npz").unlink(missing_ok=True)
    assert ran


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
    "command", ["", "extract-features", "run", "report", "fit", "predict", "null-noise", "methods"]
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
        ("openpyxl", "run --all --features t.xlsx", "tables"),
        ("pyarrow.parquet", "run --all --features t.parquet", "tables"),
        ("distributed", "run --all --features blobs.npz --methods pca --scheduler none", "cluster"),
    ],
)
def test_a_missing_extra_is_named(nusa, features, monkeypatch, module, words, extra):
    for name in ("t.xlsx", "t.parquet"):
        shutil.copy(features, name)
    monkeypatch.setitem(sys.modules, module, None)
    refused(nusa(*words.split()), f"extra '{extra}'")
