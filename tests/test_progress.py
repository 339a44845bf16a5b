"""Progress counts all samples, and shows a total only where it is known."""

import pandas as pd
import pytest

from nusa import Model, ProgressLogger
from nusa.support.logger import SILENT, PythonLogger
from nusa_cli.terminal import TerminalLogger
from tiny_text import save_encoder, texts_and_labels


class ProgressRecorder(ProgressLogger):
    def __init__(self):
        self.calls = []

    def progress(self, title):
        return lambda done, total: self.calls.append((done, total))


@pytest.fixture(scope="module")
def text_model(tmp_path_factory):
    folder = save_encoder(tmp_path_factory.mktemp("encoder"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NUSA_CACHE", f"{folder}/cache")
        data = texts_and_labels(150, 5, seed=0)
        return Model.fit(*data, method="knn", backbone=folder, device="cpu", feedback=SILENT)


@pytest.mark.parametrize("is_file", [True, False])
def test_the_count_of_texts_runs_on_over_batches(text_model, monkeypatch, is_file):
    monkeypatch.setattr("nusa.preprocessing.table_transformer.MAX_TEXTS_PER_BATCH", 10)
    texts, _ = texts_and_labels(30, 5, seed=1)
    pd.DataFrame({text_model.schema.text_column: texts}).to_csv("new.csv", index=False)
    recorder = ProgressRecorder()
    list(text_model.stream("new.csv" if is_file else texts, feedback=recorder))
    *running, last = recorder.calls
    counts = [done for done, _ in running]
    assert counts == sorted(counts)
    assert {10, 20} <= set(counts)
    assert {total for _, total in running} == {None if is_file else 30}
    assert last == (30, 30)


def test_a_log_has_no_total_or_eta_where_the_total_is_unknown(monkeypatch, capsys):
    monkeypatch.setattr("nusa_cli.terminal.SECONDS_BETWEEN_LOG_LINES", 0)
    update = TerminalLogger().progress("Embedding")
    update(0, None)
    update(9000, None)
    assert capsys.readouterr().err == "Embedding: 9,000 so far\n"


def test_a_terminal_has_no_eta_where_the_total_is_unknown(monkeypatch, capsys):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    logger = TerminalLogger()
    logger.progress("Embedding")(9000, None)
    logger.close()
    shown = capsys.readouterr().err
    assert "9000/?" in shown
    assert "ETA" not in shown


def test_pythons_bar_counts_without_a_total(monkeypatch, capsys):
    monkeypatch.setattr("nusa.support.logger.BAR_DELAY_SECONDS", 0)
    monkeypatch.setattr("nusa.support.logger.REFRESH_SECONDS_IN_LOG", 0)
    update = PythonLogger().progress("Embedding")
    update(9000, None)
    assert "9000it" in capsys.readouterr().err
    update(9000, 9000)
