"""What a reader needs of a report: names and lines that differ, short tables, and explanations."""

import html
import io
import json
import re
import runpy
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from browser import chromium
from nusa.detectors.registry import METHODS
from nusa.pages.names import shorten_all
from nusa_experiments.evaluation.ranking import Ranking
from nusa_experiments.report import explanations, paper_figures, study_figures
from nusa_experiments.report.method_titles import METHOD_TITLES
from nusa_experiments.report.page import write_report
from nusa_experiments.report.section import Section
from nusa_experiments.report.style import MethodStyles, drawing_style, render_figure, render_plot
from nusa_experiments.report.unknown_classes import UnknownClassResults
from nusa_experiments.store.loading import load_studies
from support import ROOT, blobs, save_features, study

PAPER_RESULTS = ROOT / "results/paper"
LONG_NAMES = [f"balance_not_updated_after_{number}_bank_transfers" for number in range(77)]
A4_IN_PIXELS = {"width": 718, "height": 1047}  # within margins of 1 cm


def texts(artists):
    return [artist.get_text() for artist in artists]


# Names and lines


def test_no_two_methods_share_a_colour_and_dash():
    methods = [*METHODS, *(f"variant-{number}" for number in range(20))]
    styles = MethodStyles(methods)
    lines = [styles.line(method) for method in methods]
    assert len({(line["color"], line["linestyle"]) for line in lines}) == len(methods)


def test_a_built_in_method_looks_the_same_in_every_report():
    assert MethodStyles(["mine", "vim"]).line("vim") == MethodStyles(METHODS).line("vim")


def test_every_title_is_that_of_one_method():
    assert METHOD_TITLES.keys() <= METHODS.keys()
    assert len(set(METHOD_TITLES.values())) == len(METHOD_TITLES)
    assert MethodStyles(["knn", "KNN"]).labels(["knn", "KNN"]) == ["knn", "KNN"]


def test_names_that_differ_in_several_distant_places_stay_distinct():
    names = [f"{'x' * 20}{a}{'y' * 40}{b}{'z' * 20}" for a in "ab" for b in "cd"]
    assert len(set(shorten_all(names))) == 4


def test_the_papers_curves_start_with_the_methods_that_its_claims_name():
    [results] = load_studies([PAPER_RESULTS])
    section = Section(study=results, ranking=Ranking.from_study(results), reproduces_paper=True)
    assert {"nusa", "abod", "knn", "lof"} <= set(section.highlighted_methods)


def test_the_figures_of_one_class_split_print_their_numbers(features):
    study(features, methods="nusa,plain", known=["0,1,2"])
    metrics = pd.read_csv("run/metrics.csv", index_col="method")
    [results] = load_studies([Path("run")])
    styles = MethodStyles(results.methods)
    with drawing_style():
        [axes] = paper_figures.figure_2(results, styles).figure.axes
        curves = paper_figures.figure_3(results, Ranking.from_study(results), ["nusa"], styles)

    accuracies = list(metrics.accuracy[["nusa", "plain"]])
    assert [bar.get_width() for bar in axes.patches] == pytest.approx(accuracies)
    assert texts(axes.get_yticklabels()) == ["NuSA", "NuSA, λ = 0"]
    assert texts(axes.child_axes[0].get_yticklabels()) == [f"{each:.3f}" for each in accuracies]
    assert texts(curves.figure.legends[0].texts) == [f"NuSA ({metrics.auroc['nusa']:.3f})"]


def test_a_variant_is_explained_by_what_it_changes():
    studies = load_studies([PAPER_RESULTS / "ablation"])
    lines = explanations.explain_methods(studies, MethodStyles(studies[0].methods))
    assert lines["hidden-5"] == "A variant of nusa, with hidden: 5."


# Small files


def test_a_plots_png_is_much_smaller_and_looks_the_same():
    [results] = load_studies([PAPER_RESULTS / "ablation"])
    ranking = Ranking.from_study(results)
    with drawing_style():
        curves = paper_figures.figure_3(
            results, ranking, results.methods, MethodStyles(results.methods)
        )
        files = [render(curves.figure, "png") for render in (render_figure, render_plot)]
    assert len(files[1]) < len(files[0]) / 2
    full, small = (np.asarray(Image.open(io.BytesIO(file)).convert("RGB"), int) for file in files)
    assert np.abs(full - small).mean() < 1


def test_a_store_without_scores_is_smaller_and_gives_the_same_tables(features):
    study(features, methods="knn,msp", known=["0,1,2", "0,1,3"])
    write_report([Path("run")], Path("before"))
    size = Path("run/store.sqlite").stat().st_size
    runpy.run_path(str(ROOT / "benchmarks/drop_scores.py"))["drop_scores"](Path("run"))
    write_report([Path("run")], Path("after"))

    assert Path("run/store.sqlite").stat().st_size < size
    before, after = (
        {path.name: path.read_bytes() for path in Path(folder, "tables").iterdir()}
        for folder in ("before", "after")
    )
    assert after == before


# Many classes with long names


@pytest.fixture(scope="module")
def many_classes(tmp_path_factory):
    """The folder of a report on ten class splits of 77 classes."""
    folder = tmp_path_factory.mktemp("many")
    rng = np.random.default_rng(0)
    y = np.repeat(np.arange(len(LONG_NAMES)), 4)
    centres = rng.normal(size=(len(LONG_NAMES), 8))
    arrays = {"classes": np.array(LONG_NAMES)}
    for split in ("train", "val", "test"):
        arrays |= {f"{split}_x": centres[y] + rng.normal(size=(len(y), 8)), f"{split}_y": y}
    features = save_features(folder / "many.npz", arrays)
    study(features, folder, methods="mahalanobis", n_unknown=30, sample=10)
    write_report([folder], folder)
    return folder


def test_a_figure_keeps_the_part_of_a_class_name_that_differs(many_classes):
    [results] = load_studies([many_classes])
    ranking = Ranking.from_study(results)
    unknown = UnknownClassResults.from_ranking(ranking, "mahalanobis")
    with drawing_style():
        figure = study_figures.unknown_classes(ranking, unknown).figure
        figure.draw_without_rendering()
    auroc_axes, confusion_axes, _colour_bar = figure.axes
    numbers = [int(re.search(r"_(\d+)_", text)[1]) for text in texts(auroc_axes.get_yticklabels())]
    assert numbers == unknown.hardest_first()[:15]
    boxes = [label.get_window_extent() for label in confusion_axes.get_xticklabels()]
    assert not any(a.overlaps(b) for a, b in combinations(boxes, 2))


def test_the_csv_files_hold_every_class(many_classes):
    split = pd.read_csv(many_classes / "tables/splits.csv").iloc[0]
    assert sorted(f"{split.known}, {split.unknown}".split(", ")) == sorted(LONG_NAMES)
    assert len(pd.read_csv(many_classes / "tables/unknown-classes.csv")) > 70


@pytest.fixture
def many_classes_page(many_classes, program):
    with chromium(program) as browser:
        page = browser.new_page(viewport=A4_IN_PIXELS)
        page.goto((many_classes / "report.html").as_uri())
        yield page


def test_the_tables_of_77_classes_fit_on_one_printed_sheet(many_classes_page):
    many_classes_page.emulate_media(media="print")
    tables = many_classes_page.locator("table.unknown-classes, table.splits").all()
    assert len(tables) == 2
    assert sum(table.bounding_box()["height"] for table in tables) < A4_IN_PIXELS["height"]


def test_a_long_table_sorts_all_its_rows_and_shows_them_on_request(many_classes, many_classes_page):
    aurocs = pd.read_csv(many_classes / "tables/unknown-classes.csv").auroc
    table = many_classes_page.locator("table.unknown-classes")
    shown = table.locator("tbody tr:visible td:nth-child(2)")
    table.get_by_role("button", name="AUROC").click()
    values = shown.evaluate_all("cells => cells.map(cell => Number(cell.dataset.value))")
    assert values == pytest.approx(list(aurocs.nlargest(15)), abs=1e-5)
    many_classes_page.get_by_label("Show all rows").check()
    assert shown.count() == len(aurocs)


# A page on several settings


@pytest.fixture(scope="module")
def several_settings(tmp_path_factory):
    """The page on two fair backbones and a plain feature file, drawn after the data is gone."""
    folder = tmp_path_factory.mktemp("settings")
    for name, known in {"a": [0, 1, 2], "b": [0, 1, 3], "c": None}.items():
        arrays = blobs(seed=0)
        if known:
            arrays["train_x"] += known[-1] / 100  # so that each backbone's features differ
            meta = {"source": "Zoo", "backbone": "wrn-16-2", "backbone_classes": known}
            arrays["meta"] = json.dumps(meta)
        features = save_features(folder / f"{name}.npz", arrays)
        split = ",".join(map(str, known or [0, 1]))
        study(features, folder / name, methods="knn" if known else "plain", known=[split])
        features.unlink()
    write_report([folder / name for name in "abc"], folder / "out")
    return html.unescape((folder / "out/report.html").read_text(encoding="utf-8"))


def definitions(page):
    """Return the first definition of each term on a page."""
    pairs = re.findall(r"<dt>([^<]*)</dt>\s*<dd>(.*?)</dd>", page, re.DOTALL)
    return {term: " ".join(text.split()) for term, text in reversed(pairs)}


def test_each_column_of_the_comparison_is_explained(several_settings):
    columns = definitions(several_settings)
    assert "2 class splits, each with 3 of the 5 classes known" in columns["Zoo, 2 fair backbones"]
    assert columns["Known 0 1 3"].startswith("One backbone of “Zoo, 2 fair backbones”")
    assert "wrn-16-2. Known: ant, bee, dog. Unknown: cat, eel." in columns["Known 0 1 3"]
    assert columns["c"] == "12 features of c. Known: ant, bee. Unknown: cat, dog, eel."


def test_the_page_explains_the_words_and_methods_that_it_uses(several_settings):
    terms = definitions(several_settings)
    assert "features" in terms["backbone"]
    assert "not trained on any unknown class" in terms["fair"]
    assert "λ = 0" in terms["plain"]
    methods = definitions(several_settings.partition('<h2 id="methods">')[2])
    assert methods["knn"].startswith("KNN. The Euclidean distance")
    assert "printed" not in terms


def test_a_fit_command_says_what_makes_the_file_that_it_needs(several_settings):
    note = re.search(r"a\.npz\S* --method knn[^<]*</pre>\s*<p[^>]*>(.*?)</p>", several_settings)[1]
    assert "a.npz, which the report does not include" in note
    assert "nusa extract-features" in note
