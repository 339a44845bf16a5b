"""The report's numbers, files and page."""

import html
import json
import re
import shlex
import shutil
import subprocess
from collections import Counter
from itertools import combinations
from pathlib import Path
from urllib.request import urlopen

import numpy as np
import pandas as pd
import pytest

from browser import chromium
from nusa.pages.tables import Column, Estimate, Table
from nusa_experiments.evaluation.jobs import Job
from nusa_experiments.paper import cifar
from nusa_experiments.report.page import write_report
from nusa_experiments.report.paper_figures import scale_for_histogram
from nusa_experiments.report.section import build_section
from nusa_experiments.report.style import MethodStyles, drawing_style
from nusa_experiments.report.tables import comparison_table
from nusa_experiments.store.loading import load_studies, pool_backbones
from support import (
    QUICK_PARAMETERS,
    blobs,
    load_ranking,
    paint_images,
    refused,
    save_features,
    study,
)

SCRIPT_NAME = "<script>alert(1)</script>"
AWKWARD_CLASS_NAMES = ["a_b & 5%", SCRIPT_NAME, "=1+1", r"$\x{ #~^|", '[é]*--`"']
PHONE = {"width": 375, "height": 700}


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    """The folder of a report on seven methods. Class, method and file names need escaping."""
    folder = tmp_path_factory.mktemp("report")
    arrays = blobs() | {"classes": np.array(AWKWARD_CLASS_NAMES)}
    features = save_features(folder / "a&b_$x^.npz", arrays)
    variants = {f"_<i>{k}$%": {"method": "knn", "n_neighbors": k} for k in (1, 2, 9)}
    options = {"methods": ["nusa", "plain", "knn", "abod", *variants], "parameters": variants}
    study(features, folder, all=True, **options)
    study(features, folder, known=["0,1,2"], **options)
    write_report([folder], folder)
    return folder


@pytest.fixture
def browser(program):
    with chromium(program) as browser:
        yield browser


@pytest.fixture
def moved_page(report, browser):
    """The report's page in a browser, opened from a folder without the figures and tables."""
    page = browser.new_page()
    page.goto(Path(shutil.copy(report / "report.html", ".")).resolve().as_uri())
    return page


def read_text(path):
    return Path(path).read_text(encoding="utf-8")


def succeed(nusa, *arguments):
    """Run a command that must succeed, and return its stdout and stderr."""
    status, out, err = nusa(*arguments)
    assert status == 0, (arguments, err)
    return out, err


def commands_on_page(path):
    """Return the arguments of each `nusa` command that a page shows."""
    snippets = re.findall("<pre>(.*?)</pre>", read_text(path), re.DOTALL)
    lines = [line for snippet in snippets for line in html.unescape(snippet).splitlines()]
    return [shlex.split(line)[1:] for line in lines]


# Tables


def test_the_tables_hold_the_means_of_metrics_csv(report):
    metrics = pd.read_csv(report / "metrics.csv")
    auroc = metrics.pivot(index="known", columns="method", values="auroc")
    ranking = pd.read_csv(report / "tables/ranking.csv", index_col="method")
    assert list(ranking.index) == list(auroc.mean().sort_values(ascending=False).index)
    assert ranking.difference["knn"] == pytest.approx((auroc.knn - auroc.nusa).mean(), abs=1e-5)
    assert ranking.won["knn"] == pytest.approx((auroc.knn > auroc.nusa).mean())

    summary = pd.read_csv(report / "tables/summary.csv", index_col="method")
    plain_oscr = metrics.oscr[metrics.method == "plain"].mean()
    assert summary.oscr["plain"] == pytest.approx(plain_oscr, abs=1e-5)


def test_the_paired_differences_name_their_baseline_in_csv(report):
    assert set(pd.read_csv(report / "tables/ranking.csv").baseline) == {"nusa"}
    assert "baseline" not in pd.read_csv(report / "tables/summary.csv")


def test_latex_has_the_best_auroc_in_percent_and_in_bold(report):
    best = pd.read_csv(report / "metrics.csv").groupby("method").auroc.mean().max()
    assert rf"\mathbf{{{100 * best:.1f}}}" in read_text(report / "tables/ranking.tex")


def test_a_formula_is_escaped_in_csv(report):
    assert "'=1+1" in set(pd.read_csv(report / "tables/unknown-classes.csv")["class"])


def test_names_are_escaped_in_markdown(report):
    markdown = read_text(report / "tables/unknown-classes.md")
    assert r"a\_b \& 5%" in markdown
    assert "<script>" not in markdown


def test_names_are_escaped_in_latex(report):
    assert r"a\_b \& 5\%" in read_text(report / "tables/unknown-classes.tex")


TABLE_WITH_INTERVAL = Table(
    name="example",
    caption="",
    columns=[
        Column("name", "[a] long & stacked [heading]"),
        Column("auroc", "a_b AUROC", number_format=".1f", group="a_b"),
    ],
    rows=[{"name": "x", "auroc": Estimate(0.5, low=0.4, high=0.6)}],
    interval_coverage="seeds only",
)


def test_the_latex_tables_compile(report, program):
    tables = [read_text(path) for path in report.glob("tables/*.tex")]
    preamble = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
    document = [preamble, *tables, TABLE_WITH_INTERVAL.to_latex(), r"\end{document}"]
    Path("all.tex").write_text("\n\n".join(document), encoding="utf-8")
    command = [program("pdflatex"), "-halt-on-error", "-interaction=nonstopmode", "all.tex"]
    process = subprocess.run(command, capture_output=True, errors="replace")
    assert process.returncode == 0, process.stdout[-1500:]


def test_only_a_latex_table_with_intervals_says_what_they_cover(report):
    note = r"In brackets: 95\% confidence intervals over seeds only"
    assert note in TABLE_WITH_INTERVAL.to_latex()
    for path in report.glob("tables/*.tex"):
        assert "In brackets" not in read_text(path)


def test_a_number_that_rounds_to_zero_has_no_minus():
    table = Table(
        name="example",
        caption="",
        columns=[Column("difference", "Difference", number_format="+.3f")],
        rows=[{"difference": Estimate(-1e-4, low=-2e-4, high=1e-4)}],
    )
    assert table.formatted_rows() == [["+0.000 [+0.000, +0.000]"]]


def test_studies_with_the_same_title_keep_their_columns_side_by_side(features):
    study(features, "a", methods="knn", known=["0,1"])
    study(features, "b", methods="knn", known=["2,3"])
    rankings = [load_ranking("a"), load_ranking("b")]
    table = comparison_table([ranking.study for ranking in rankings])
    assert table.formatted_rows() == [
        ["knn", *(f"{ranking.mean('knn'):.3f}" for ranking in rankings)]
    ]


# Figures


@pytest.mark.parametrize("suffix", ["png", "pdf"])
def test_every_figure_is_written(report, suffix):
    assert len(list(report.glob(f"figures/*.{suffix}"))) == 7


def visible_tick_labels(axis):
    low, high = sorted(axis.get_view_interval())
    ticks = zip(axis.get_ticklocs(), axis.get_ticklabels(), strict=False)
    return [label for position, label in ticks if low <= position <= high and label.get_text()]


def test_no_tick_labels_overlap(report):
    [results] = load_studies([report])
    styles = MethodStyles(results.methods)
    with drawing_style():
        section = build_section(results, styles, baseline=None, is_only_study=True)
        for report_figure in section.figures:
            report_figure.figure.draw_without_rendering()
            boxes = [
                label.get_window_extent()
                for axes in report_figure.figure.axes
                for label in visible_tick_labels(axes.xaxis) + visible_tick_labels(axes.yaxis)
            ]
            assert not any(a.overlaps(b) for a, b in combinations(boxes, 2)), report_figure.name


@pytest.mark.parametrize("sign", [1, -1])
def test_extreme_scores_do_not_squeeze_a_histogram_into_a_few_bins(sign):
    scores = sign * np.append(np.random.default_rng(0).lognormal(0, 3, 2000), 1e30)
    scaled, _ = scale_for_histogram(scores)
    counts, _ = np.histogram(scaled, bins=40)
    assert counts.max() < 0.1 * len(scores)
    assert (np.diff(scaled[np.argsort(scores)]) >= 0).all()


# The page in a browser


def test_the_page_sorts_on_a_phone_offline_and_without_errors(report, browser):
    page_url = (report / "report.html").as_uri()
    problems = []
    requested_urls = []
    page = browser.new_page(viewport=PHONE)
    for event in ("console", "pageerror", "dialog"):
        page.on(event, lambda problem: problems.append(problem))
    page.on("request", lambda request: requested_urls.append(request.url))
    page.goto(page_url)

    fpr95_cells = page.locator("table.ranking tbody td:nth-child(6)")
    for descending in (False, True):  # the best, which is the lowest, comes first
        page.get_by_role("button", name="FPR95").click()
        values = fpr95_cells.evaluate_all("cells => cells.map(cell => Number(cell.dataset.value))")
        assert values == sorted(values, reverse=descending)
        assert len(set(values)) > 3
    assert SCRIPT_NAME in page.inner_text("body")
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
    assert problems == []
    assert [url for url in requested_urls if not url.startswith("data:")] == [page_url]


def test_a_moved_page_keeps_its_downloads(report, moved_page):
    links = moved_page.locator("a[download]")
    names_and_urls = links.evaluate_all("links => links.map(link => [link.download, link.href])")
    offered = {name: urlopen(url).read() for name, url in names_and_urls}
    paths = [*report.glob("figures/*"), *report.glob("tables/*")]
    assert offered == {path.name: path.read_bytes() for path in paths}

    with moved_page.expect_download() as download:
        moved_page.locator("a.png").first.click()
    assert download.value.path().read_bytes().startswith(b"\x89PNG")


def test_a_checkbox_shows_a_methods_two_curves(moved_page):
    visible_curves = moved_page.locator("polyline:not(.off)")
    n_checked = moved_page.locator(".curves input:checked").count()
    assert moved_page.locator(".curves input").count() == 7
    assert n_checked < 7
    assert visible_curves.count() == 2 * n_checked
    moved_page.locator(".curves input:not(:checked)").first.click()
    assert visible_curves.count() == 2 * (n_checked + 1)


def test_the_legend_has_each_methods_title_and_its_auroc_on_the_plotted_splits(report, moved_page):
    metrics = pd.read_csv(report / "metrics.csv")
    auroc = metrics.query("method == 'abod' and n_known == 2").auroc.mean()
    assert f"ABOD ({auroc:.3f})" in moved_page.inner_text(".curves fieldset")


def test_each_link_of_the_contents_has_its_heading(moved_page):
    for link in moved_page.locator("nav a").all():
        assert moved_page.locator(link.get_attribute("href")).count() == 1


# What the page says


def test_the_page_opens_with_the_advice_and_the_command_that_run_prints(nusa, features):
    options = ["--methods", "knn,pca,nusa", "--n-known", 3, "--seed", 3, "--workers", 1]
    printed, _ = succeed(nusa, "run", "--features", features, *options, "--out", "run")
    _, warnings = succeed(nusa, "report", "run")
    assert warnings == ""

    fit_command, run_command = commands_on_page("run/report.html")
    assert shlex.join(["nusa", *fit_command]) in printed
    succeed(nusa, *fit_command)
    succeed(nusa, *run_command)

    page = read_text("run/report.html")
    assert "The best and worst class splits for knn" in page
    assert page.index("Use knn") < page.index("catch about") < page.index("<nav")
    # Nothing of the paper's page is shown. The style sheet may still have the word "claims".
    assert not re.search(r"no data yet|claims\b(?!.*[{;])|Figure \d|not stated", page)


def test_a_methods_name_is_escaped_in_the_advice(features):
    name = "<i>mine"
    study(features, methods=[name], parameters={name: {"method": "knn"}}, known=["0,1"])
    write_report([Path("run")], Path("run"))
    page = read_text("run/report.html")
    assert "Use &lt;i&gt;mine." in page
    assert name not in page


def test_a_mistyped_baseline_and_a_link_to_a_script_are_refused(nusa, features):
    study(features, methods="knn,pca", known=["0,1"])
    refused(nusa("report", "run", "--baseline", "pcb"), "Did you mean 'pca'")
    refused(nusa("report", "run", "--link", "x=javascript:alert(1)"), "web address")


def flags_for_speed(command):
    if command[0] == "extract-features":
        return ["--epochs", 1]
    if command[0] == "null-noise":
        return []
    if "--n-known" in command:
        return ["--workers", 1, "--first", 1]  # of the 252 class splits
    return ["--workers", 1]


def test_the_papers_page_gives_a_command_for_everything_that_is_missing(nusa):
    for seed, name in enumerate(cifar.CLASSES):
        shutil.move(paint_images(name, 1, seed=seed) / "ant", Path("IMAGES", name))
    arrays = blobs(classes=10, rows=(30, 1, 5))
    arrays["classes"] = np.array(cifar.CLASSES)
    arrays["meta"] = json.dumps({"backbone_classes": list(range(10))})
    parameters = QUICK_PARAMETERS | {
        "nusa": {"min_steps": 0, "epochs": 1},
        "iforest": {"n_estimators": 1},
    }
    Path("quick.yaml").write_text(json.dumps({"workers": 1, "parameters": parameters}))
    data = ["--features", save_features("f.npz", arrays), "--config", "quick.yaml"]
    succeed(nusa, "run", *data, "--methods", "pca", "--n-known", 3, "--first", 1, "--out", "run")

    _, warnings = succeed(nusa, "report", "run")
    assert "Accuracy with and without NuSA: no data yet" in warnings
    commands = commands_on_page("run/report.html")
    subcommands = Counter(command[0] for command in commands)
    assert subcommands == {"run": 9, "extract-features": 1, "null-noise": 1}
    for command in commands:
        succeed(nusa, *command, *flags_for_speed(command))

    _, warnings = succeed(nusa, "report", "run", "--link", "More=../more.html")
    assert "Accuracy with" not in warnings
    page = read_text("run/report.html")
    for text in ("arxiv.org/abs/2007.01263", "Figure 1. ", "Figure 4. ", '"../more.html">More'):
        assert text in page


def test_an_ablation_says_which_parameter_matters(nusa, features):
    variants = {
        "flipped": {"method": "nusa", "sign": "printed", "strength": 0.1},
        "slow": {"method": "nusa", "learning_rate": 0.0099},
        "fast": {"method": "nusa", "learning_rate": 0.0101},
    }
    results = study(features, methods=["nusa", *variants], parameters=variants, n_known=3)
    printed, _ = succeed(nusa, "report", "run")
    assert "sign matters most" in printed

    def mean_auroc(method):
        evaluations = [result.evaluation for job, result in results.items() if job.method == method]
        return np.mean([evaluation.metrics["auroc"] for evaluation in evaluations])

    table = pd.read_csv("run/tables/choices.csv", index_col="parameter")
    assert list(table.index) == ["nusa: sign", "nusa: learning_rate"]
    expected_range = abs(mean_auroc("nusa") - mean_auroc("flipped"))
    assert table.gap["nusa: sign"] == pytest.approx(expected_range, abs=1e-5)
    assert table.sure["nusa: learning_rate"] == "no"
    assert "<dt>printed</dt>" in read_text("run/report.html")


def test_a_half_finished_run_is_ranked_on_the_common_class_splits(features):
    study(features, methods="knn", n_known=2)
    results = study(features, methods="pca", n_known=2, first=3)
    common_jobs = [Job(split=(0, label), method="knn", seed=0) for label in (1, 2, 3)]
    expected = np.mean([results[job].evaluation.metrics["auroc"] for job in common_jobs])
    ranking = load_ranking()
    assert ranking.mean("knn") == pytest.approx(expected)
    assert "3 class splits that all methods have (of 10)" in ranking.describe_averaging()
    assert ranking.estimate("knn").low is None


def test_a_tie_has_no_winner(features):
    study(features, methods="knn,twin", known=["0,1"], parameters={"twin": {"method": "knn"}})
    assert "knn and twin are tied" in load_ranking().conclusion()


# Folders


def test_a_report_removes_only_the_unedited_files_of_an_earlier_report(nusa, features):
    def figure_files():
        return {path.name for path in Path("out/figures").glob("[fm]*")}

    study(features, "a", methods="nusa,plain", known=["0,1"])
    study(features, "b", methods="knn", n_known=4)
    succeed(nusa, "report", "a", "--out", "out")
    Path("out/figures/mine.png").write_text("mine")
    Path("out/figures/figure2-accuracy.pdf").write_text("edited")
    succeed(nusa, "report", "b", "--out", "out")
    expected = {"figure3-curves.png", "figure3-curves.pdf", "mine.png"}
    assert figure_files() == expected | {"figure2-accuracy.pdf"}

    Path("out/.report-files.json").unlink()  # release 0.1 wrote none: its files are known by name
    succeed(nusa, "report", "b", "--out", "out")
    assert figure_files() == expected


@pytest.mark.parametrize("name", ["report.html", "tables/ranking.csv"])
def test_a_report_does_not_overwrite_a_users_file(nusa, features, name):
    study(features, methods="knn", n_known=4)
    users_file = Path("out", name)
    users_file.parent.mkdir(parents=True)
    users_file.write_text("mine")
    refused(nusa("report", "run", "--out", "out"), "overwrite", str(users_file))
    assert [path.read_text() for path in Path("out").rglob("*.*")] == ["mine"]


def save_backbone_features(path, backbone_classes):
    """Save features as if from a backbone that was trained on these classes."""
    arrays = blobs()
    arrays["train_x"] += backbone_classes[-1]  # so that each backbone's features differ
    meta = {"source": "s", "backbone": "b", "backbone_classes": backbone_classes}
    return save_features(path, arrays | {"meta": json.dumps(meta)})


def test_folders_merge_by_features_and_never_across_protocols(nusa):
    first = save_backbone_features("first.npz", [0, 1, 2])
    second = save_backbone_features("second.npz", [0, 1, 3])
    study(first, "a", methods="knn", known=["0,1,2", "0,1"])
    study(first, "b", methods="knn", known=["0,1,2"], parameters={"knn": {"n_neighbors": 1}})
    study(second, "c", methods="knn", known=["0,1,3"])

    merged = load_studies([Path("a"), Path("b"), Path("c")])
    assert [results.protocol for results in merged] == ["seen", "unseen", "unseen"]
    assert [results.methods for results in merged] == [["knn"], ["knn", "knn (b)"], ["knn"]]
    assert [len(results.results) for results in merged] == [1, 2, 1]

    pooled = pool_backbones(load_studies([Path("a"), Path("c")]))
    assert [results.protocol for results in pooled] == ["seen", "unseen"]
    assert [results.common_splits() for results in pooled] == [[(0, 1)], [(0, 1, 2), (0, 1, 3)]]

    succeed(nusa, "report", "a", "c")
    assert pd.read_csv("results/report/tables/comparison.csv").shape == (1, 5)
