"""What a command may replace, and what reaches a spreadsheet or a terminal."""

import csv
import hashlib
import json
import shutil
import stat
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

from nusa import InputError, Model
from nusa_experiments.report.output import write_files
from support import ROOT, file_contents, refused, study, succeeded, trees

FIT = ["fit", "--features", "t.csv", "--method", "cosine-mean", "--out", "m.safetensors"]
PREDICT = ["predict", "m.safetensors", "new.csv", "--out", "out/p.csv"]
REVIEW = ["review", "m.safetensors", "new.csv", "--out", "out"]
EXPORT = ["export", "m.safetensors", "--out", "out/m.onnx"]
RUN = ["run", "--features", "t.csv", "--methods", "pca", "--unknown", "ash", "--workers", 1]
RUN += ["--out", "out"]

CSV_OUTPUTS = [(PREDICT, "p.csv"), (REVIEW, "groups.csv"), (RUN, "metrics.csv")]
OTHER_OUTPUTS = [(REVIEW, "review.html"), (REVIEW, "review.json"), (EXPORT, "m.onnx")]
PAGE = b"<title>Open-set report: trees</title>"
CLEAR_SCREEN = "\x1b[2J"
FORMULA_AFTER_RETURN = "hello\r=1+1"


@pytest.fixture
def model():
    """A model in m.safetensors, fitted on t.csv. All 20 rows of new.csv are outliers."""
    trees().to_csv("t.csv", index=False)
    trees(20, seed=1).assign(d=-90).to_csv("new.csv", index=False)
    fitted = Model.fit("t.csv", method="mahalanobis")
    fitted.save("m.safetensors")
    return fitted


def remove_hidden_files():
    for path in Path("out").glob(".*"):
        path.unlink()


def edit(path):
    with path.open("ab") as file:
        file.write(b"my note\n")


def read_rows(path):
    with Path(path).open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


# Replacing files


@pytest.mark.parametrize(("command", "name"), CSV_OUTPUTS + OTHER_OUTPUTS)
def test_an_edited_output_is_replaced_only_with_overwrite(nusa, model, command, name):
    path = Path("out", name)
    succeeded(nusa(*command))
    written = path.read_bytes()
    edit(path)
    before = file_contents()

    refused(nusa(*command), str(path), "changed since", "--overwrite")
    assert file_contents() == before

    succeeded(nusa(*command, "--overwrite"))
    assert path.read_bytes() == written
    succeeded(nusa(*command))


@pytest.mark.parametrize(("command", "name"), CSV_OUTPUTS)
def test_a_csv_file_without_a_hash_is_replaced_only_if_it_has_the_same_columns(
    nusa, model, command, name
):
    path = Path("out", name)
    succeeded(nusa(*command))
    remove_hidden_files()
    succeeded(nusa(*command))

    remove_hidden_files()
    pd.read_csv(path).assign(checked="yes").to_csv(path, index=False)
    refused(nusa(*command), str(path), "--overwrite")
    assert "checked" in pd.read_csv(path).columns


@pytest.mark.parametrize(("command", "name"), CSV_OUTPUTS[:2])
def test_an_unchanged_csv_file_is_replaced_by_one_with_other_columns(nusa, model, command, name):
    succeeded(nusa(*command, "--carry", "label"))
    succeeded(nusa(*command))
    assert "label" not in pd.read_csv(Path("out", name)).columns


def test_a_damaged_record_of_hashes_counts_as_none(nusa, model):
    succeeded(nusa(*PREDICT))
    [record] = Path("out").glob(".*")
    record.write_text("[1")
    succeeded(nusa(*PREDICT))


def test_an_edit_made_while_predicting_is_kept(nusa, model, monkeypatch):
    succeeded(nusa(*PREDICT))
    stream = Model.stream

    def stream_and_edit(*arguments, **options):
        yield from stream(*arguments, **options)
        edit(Path("out/p.csv"))

    monkeypatch.setattr(Model, "stream", stream_and_edit)
    refused(nusa(*PREDICT), "changed since")


def test_a_model_that_another_program_changed_is_replaced_only_with_overwrite(nusa, model):
    with safe_open("m.safetensors", "numpy") as file:
        metadata = file.metadata()
    arrays = load_file("m.safetensors") | {"mine": np.ones(2)}
    save_file(arrays, "m.safetensors", metadata)
    refused(nusa(*FIT), "m.safetensors", "--overwrite")
    succeeded(nusa(*FIT, "--overwrite"))
    assert Model.load("m.safetensors").classes == model.classes


def test_overwrite_replaces_neither_an_input_nor_a_folder(nusa, model, features):
    Path("out/p.csv").mkdir(parents=True)
    Path("blobs.safetensors").write_text("the weights that made the features")
    extract = ["extract-features", "--weights", "blobs.safetensors", "--out", "blobs.npz"]
    before = file_contents()
    refused(nusa(*PREDICT, "--overwrite"), "is a folder")
    refused(nusa(*PREDICT, "--out", "new.csv", "--overwrite"), "the input")
    refused(
        nusa(*FIT, "--features", features, "--out", "blobs.safetensors", "--overwrite"), "input"
    )
    refused(nusa(*extract, "--data", "none", "--overwrite"), "the input")
    assert file_contents() == before


@pytest.mark.parametrize(
    "command",
    ["extract-features", "run", "report", "fit", "predict", "review", "export", "null-noise"],
)
def test_each_command_that_writes_has_overwrite(nusa, command):
    assert "--overwrite" in succeeded(nusa(command, "--help")).stdout


def test_review_save_takes_overwrite(model):
    review = model.review("new.csv")
    review.save("out")
    edit(Path("out/groups.csv"))
    with pytest.raises(InputError, match="overwrite=True"):
        review.save("out")
    review.save("out", overwrite=True)
    assert "my note" not in Path("out/groups.csv").read_text()


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no file modes")
@pytest.mark.parametrize("mode", [0o600, 0o664, 0o400], ids=oct)
def test_a_replaced_file_keeps_its_mode(nusa, model, mode):
    succeeded(nusa(*REVIEW))
    paths = [Path("m.safetensors"), Path("out/groups.csv")]
    for path in paths:
        path.chmod(mode)
    model.save("m.safetensors")
    succeeded(nusa(*REVIEW))
    assert [stat.S_IMODE(path.stat().st_mode) for path in paths] == [mode, mode]


@pytest.mark.parametrize("name", ["review.json", "groups.csv", "review.html"])
def test_a_review_that_cannot_replace_one_file_replaces_none(model, name):
    model.review("t.csv").save("out")
    before = file_contents()
    review = model.review("new.csv")
    with Path("out", name).open(), pytest.raises(InputError, match="close it there"):
        review.save("out")
    assert file_contents() == before


def test_a_first_review_that_fails_leaves_no_file(model, monkeypatch):
    replace = Path.replace

    def replace_all_but_the_page(source, target):
        if target.name == "review.html":
            raise OSError(28, "No space left on device")
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", replace_all_but_the_page)
    with pytest.raises(OSError, match="No space"):
        model.review("new.csv").save("out")
    assert file_contents("out") == {}


# Reports


@pytest.mark.parametrize("name", ["report.html", "tables/ranking.csv", "figures/ablation.pdf"])
def test_an_edited_file_of_a_report_is_kept(name):
    files = {"report.html": PAGE, "tables/ranking.csv": b"a,b\n1,2\n", "figures/ablation.pdf": b"%"}
    write_files(Path("out"), files)
    edit(Path("out", name))
    before = file_contents()
    with pytest.raises(InputError, match="changed since"):
        write_files(Path("out"), files)
    assert file_contents() == before


def test_a_reports_table_without_a_hash_is_replaced_only_if_it_has_the_same_columns():
    def write(table):
        write_files(Path("out"), {"report.html": PAGE, "tables/ranking.csv": table})
        remove_hidden_files()

    write(b"a,b,mine\n1,2,3\n")
    write(b"a,b,mine\n4,5,6\n")
    with pytest.raises(InputError, match="other columns"):
        write(b"a,b\n1,2\n")


def test_report_takes_overwrite(nusa, features):
    study(features, methods="pca", known=["0,1"])
    Path("run/report.html").write_text("mine")
    succeeded(nusa("report", "run", "--overwrite"))
    assert "Open-set report" in Path("run/report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("name", ["paper", "paper/ablation", "open-set"])
def test_a_published_report_can_be_redrawn(name):
    out = shutil.copytree(ROOT / "results" / name, Path("out"))
    paths = [out / "report.html", *out.glob("tables/**/*.*"), *out.glob("figures/**/*.*")]
    names = [path.relative_to(out).as_posix() for path in paths if "null-noise" not in path.name]
    write_files(out, dict.fromkeys(names, b"redrawn"))
    assert (out / "report.html").read_bytes() == b"redrawn"


def test_the_hashes_that_release_0_2_kept_for_a_report_are_understood():
    table = Path("out/tables/paired.csv")
    table.parent.mkdir(parents=True)
    table.write_bytes(b"a\n")
    hashes = {"tables/paired.csv": hashlib.sha256(b"a\n").hexdigest()[:16]}
    Path("out/.report-files.json").write_text(json.dumps(hashes))
    write_files(Path("out"), {"report.html": PAGE, "tables/paired.csv": b"b\n"})
    assert table.read_bytes() == b"b\n"


# Files that could not be read again


def test_a_model_whose_header_is_too_large_is_refused(model, monkeypatch):
    before = file_contents()
    header_size = int.from_bytes(Path("m.safetensors").read_bytes()[:8], "little")
    limit = "nusa.persistence.tensor_file.MAX_HEADER_BYTES"
    monkeypatch.setattr(limit, header_size - 1, raising=False)
    with pytest.raises(InputError, match="header"):
        model.save("m.safetensors")
    assert file_contents() == before


def test_a_graph_that_is_too_large_is_refused(nusa, model, monkeypatch):
    model.export("small.onnx")
    limit = Path("small.onnx").stat().st_size // 2
    monkeypatch.setattr("nusa.export.graph.MAX_GRAPH_BYTES", limit, raising=False)
    refused(nusa(*EXPORT), "ONNX", "too large")
    assert not Path("out").exists()


# Text


@pytest.mark.parametrize(("command", "name"), CSV_OUTPUTS[:2])
def test_carried_text_stays_in_its_cell(nusa, model, command, name):
    notes = [FORMULA_AFTER_RETURN, "a\r\nb", 'say "a,b"', "end\r\n"] * 5
    pd.read_csv("new.csv").assign(note=notes).to_parquet("new.parquet")
    succeeded(nusa(*command[:2], "new.parquet", *command[3:], "--carry", "note"))
    assert [row["note"] for row in read_rows(Path("out", name))] == notes


def test_a_name_stays_in_its_cell_of_a_runs_results(features):
    arrays = dict(np.load(features))
    np.savez("f.npz", **arrays, **{f"outside_{FORMULA_AFTER_RETURN}_x": arrays["val_x"] + 9})
    study("f.npz", methods="pca", known=["0,1"])
    assert [row["set"] for row in read_rows("run/outside.csv")] == [FORMULA_AFTER_RETURN]


@pytest.fixture
def table_with_escape_codes():
    table = trees().replace("oak", f"oak{CLEAR_SCREEN}")
    table.assign(**{f"id{CLEAR_SCREEN}": range(len(table))}).to_csv("t.csv", index=False)


def test_escape_codes_in_labels_and_column_names_are_spelled_out(nusa, table_with_escape_codes):
    _, stdout, stderr = succeeded(nusa(*FIT))
    assert r"oak\x1b[2J" in stdout
    assert "\x1b" not in stdout + stderr


@pytest.mark.parametrize("arguments", [["--known", "fir"], ["--features", f"{CLEAR_SCREEN}.csv"]])
def test_escape_codes_in_an_error_are_spelled_out(nusa, table_with_escape_codes, arguments):
    refused(nusa(*FIT, *arguments), r"\x1b[2J")


def test_escape_codes_in_predictions_reach_a_file_but_no_terminal(
    nusa, table_with_escape_codes, monkeypatch
):
    succeeded(nusa(*FIT))
    assert CLEAR_SCREEN in nusa("predict", "m.safetensors", "t.csv").stdout
    assert "\x1b" not in repr(Model.load("m.safetensors").predict("t.csv"))
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    assert "\x1b" not in succeeded(nusa("predict", "m.safetensors", "t.csv")).stdout


# Messages


def test_predict_ends_with_how_many_samples_were_not_scored(nusa, model):
    trees(200).assign(a=["oops"] + [10] * 199).to_csv("new.csv", index=False)
    last_line = nusa(*PREDICT).stderr.splitlines()[-1]
    assert "1 sample could not be scored; the other 199 were written" in last_line


@pytest.mark.parametrize("method", ["predict", "stream", "review"])
def test_the_flags_name_as_a_keyword_gets_a_hint(model, method):
    with pytest.raises(InputError, match="Did you mean 'false_alarm_rate'"):
        getattr(model, method)("new.csv", false_alarm=0.1)


def test_why_says_how_to_ask_for_it(model):
    with pytest.raises(InputError, match="why=True"):
        _ = model.predict("new.csv").why
