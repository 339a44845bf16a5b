"""The report's numbers, files and page."""

import json
import re
import shlex
import shutil
import subprocess
from collections import Counter
from dataclasses import replace
from html import unescape
from itertools import combinations
from pathlib import Path
from urllib.request import urlopen

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import sync_playwright

from nusa_experiments.evaluation.intervals import Estimate
from nusa_experiments.evaluation.jobs import Job
from nusa_experiments.evaluation.ranking import Ranking
from nusa_experiments.paper import cifar
from nusa_experiments.paper.claims import judge_claims
from nusa_experiments.report.formats import Column, Table
from nusa_experiments.report.paper_figures import legible_scale
from nusa_experiments.report.section import section_of
from nusa_experiments.report.style import Styles, drawing_style
from nusa_experiments.store.loading import load_studies, pool_backbones
from support import QUICK, blobs, paint_images, refused, save_features, study

AWKWARD = ["a_b & 5%", "<script>alert(1)</script>", "=1+1", r"$\x{ #~^|", '[é]*--`"']


@pytest.fixture(scope="module")
def reported(tmp_path_factory):
    """A report whose class, method and file names are all awkward."""
    from nusa_experiments.report.page import write_report

    folder = tmp_path_factory.mktemp("report")
    features = save_features(folder / "a&b_$x^.npz", blobs() | {"classes": np.array(AWKWARD)})
    variants = {f"_<i>{k}$%": {"method": "knn", "n_neighbors": k} for k in (1, 2, 9)}
    flags = {"methods": ["nusa", "plain", "knn", "abod", *variants], "parameters": variants}
    study(features, folder, all=True, **flags)
    study(features, folder, known=["0,1,2"], **flags)
    write_report([folder], folder)
    return folder


def test_the_tables_hold_the_means_of_metrics_csv(reported):
    rows = pd.read_csv(reported / "metrics.csv")
    wide = rows.pivot(index="known", columns="method", values="auroc")
    ranking = pd.read_csv(reported / "tables/ranking.csv", index_col="method")
    assert list(ranking.index) == list(wide.mean().sort_values(ascending=False).index)
    assert ranking.difference["knn"] == pytest.approx((wide.knn - wide.nusa).mean(), abs=1e-5)
    assert ranking.won["knn"] == pytest.approx((wide.knn > wide.nusa).mean())
    summary = pd.read_csv(reported / "tables/summary.csv", index_col="method")
    assert summary.oscr["plain"] == pytest.approx(
        rows.oscr[rows.method == "plain"].mean(), abs=1e-5
    )
    assert (
        len(list(reported.glob("figures/*.png"))) == len(list(reported.glob("figures/*.pdf"))) == 7
    )


def test_names_stay_text_in_csv_and_markdown(reported):
    assert "'=1+1" in set(pd.read_csv(reported / "tables/unknown-classes.csv")["class"])
    markdown = (reported / "tables/unknown-classes.md").read_text(encoding="utf-8")
    assert r"a\_b \& 5%" in markdown
    assert "<script>" not in markdown


def test_the_latex_tables_compile(reported, program):
    inputs = "\n\n".join(path.read_text(encoding="utf-8") for path in reported.glob("tables/*.tex"))
    columns = [
        Column("", "[a] long & stacked [heading]"),
        Column("", "a_b AUROC", ".1f", group="a_b"),
    ]
    table = Table("", "", columns, [["x", Estimate(0.5, 0.4, 0.6)]], intervals_over="seeds alone")
    inputs += (grouped := table.latex())
    preamble = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
    Path("all.tex").write_text(f"{preamble}\n{inputs}\n\\end{{document}}", encoding="utf-8")
    command = [program("pdflatex"), "-halt-on-error", "-interaction=nonstopmode", "all.tex"]
    done = subprocess.run(command, capture_output=True, errors="replace")
    assert done.returncode == 0, done.stdout[-1500:]
    assert r"a\_b \& 5\%" in inputs
    assert "In brackets" not in inputs.removesuffix(grouped)
    assert r"In brackets: 95\% intervals over seeds alone" in grouped


def test_the_page_sorts_offline_without_errors(reported, program):
    chromium, page_url = (
        program("chromium", "chromium-browser"),
        (reported / "report.html").as_uri(),
    )
    problems, requests = [], []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=["--disable-quic"])
        page = browser.new_page(viewport={"width": 375, "height": 700})
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda problem: problems.append(problem))
        page.on("request", lambda request: requests.append(request.url))
        page.goto(page_url)
        cells = page.locator("table.ranking tbody td:nth-child(6)")
        for descending in (True, False):
            page.get_by_role("button", name="FPR95").click()
            values = cells.evaluate_all("cells => cells.map(cell => Number(cell.dataset.value))")
            assert values == sorted(values, reverse=descending)
            assert len(set(values)) > 3
        assert AWKWARD[1] in page.inner_text("body")
        assert page.evaluate("document.documentElement.scrollWidth") <= 375
        browser.close()
    assert problems == []
    assert [url for url in requests if not url.startswith("data:")] == [page_url]


def test_a_page_that_is_moved_alone_keeps_its_downloads_and_lets_curves_be_chosen(
    reported, program
):
    moved = Path(shutil.copy(reported / "report.html", ".")).resolve()
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=program("chromium", "chromium-browser")
        )
        page = browser.new_page()
        page.goto(moved.as_uri())
        offered = page.locator("a[download]").evaluate_all(
            "all => all.map(a => [a.download, a.href])"
        )
        with page.expect_download() as arriving:
            page.locator("a.png").first.click()
        assert arriving.value.path().read_bytes().startswith(b"\x89PNG")
        lines, boxes = page.locator("polyline:not(.off)"), page.locator(".curves input")
        drawn = lines.count()
        assert drawn == 2 * page.locator(".curves input:checked").count() < 2 * boxes.count() == 14
        page.locator(".curves input:not(:checked)").first.click()
        assert lines.count() == drawn + 2
        for link in page.locator("nav a").all():
            assert page.locator(link.get_attribute("href")).count() == 1
        browser.close()
    written = [*reported.glob("figures/*"), *reported.glob("tables/*")]
    assert {name: urlopen(address).read() for name, address in offered} == {
        path.name: path.read_bytes() for path in written
    }


def test_no_tick_labels_overlap(reported):
    [loaded] = load_studies([reported])
    with drawing_style():
        for drawing in section_of(loaded, None, Styles(loaded.methods), True).drawings:
            drawing.figure.draw_without_rendering()
            boxes = [
                label.get_window_extent()
                for axes in drawing.figure.axes
                for axis, (low, high) in [
                    (axes.xaxis, axes.get_xlim()),
                    (axes.yaxis, axes.get_ylim()),
                ]
                for place, label in zip(axis.get_ticklocs(), axis.get_ticklabels(), strict=False)
                if min(low, high) <= place <= max(low, high) and label.get_text()
            ]
            assert not any(a.overlaps(b) for a, b in combinations(boxes, 2)), drawing.name


def printed_commands(page):
    blocks = re.findall("<pre>(.*?)</pre>", Path(page).read_text(encoding="utf-8"), re.DOTALL)
    return [shlex.split(line)[1:] for block in blocks for line in unescape(block).splitlines()]


def test_a_page_leads_with_the_advice_and_the_command_that_run_prints(nusa, features):
    run = "run", "--features", features, "--methods", "knn,pca,nusa", "--seed", 3, "--workers", 1
    printed = nusa(*run, "--n-known", 3, "--out", "run")[1]
    assert nusa("report", "run")[::2] == (0, "")
    fit, again = printed_commands("run/report.html")
    assert shlex.join(["nusa", *fit]) in printed
    assert nusa(*fit)[0] == nusa(*again)[0] == 0
    page = Path("run/report.html").read_text(encoding="utf-8")
    assert "The best and worst splits for knn" in page
    assert page.index("Use knn") < page.index("catch about") < page.index("<nav")
    assert not re.search(r"no data yet|claims\b(?!.*[{;])|Figure \d|not stated", page)
    refused(nusa("report", "run", "--baseline", "pcb"), "Did you mean 'pca'")
    refused(nusa("report", "run", "--link", "x=javascript:alert(1)"), "web address")


def test_the_papers_page_names_a_command_for_all_that_it_lacks(nusa):
    for seed, name in enumerate(cifar.CLASSES):
        shutil.move(paint_images(name, 1, seed=seed) / "ant", Path("IMAGES", name))
    meta = json.dumps({"backbone_classes": list(range(10))})
    data = blobs(classes=10, rows=(30, 1, 5)) | {"classes": np.array(cifar.CLASSES), "meta": meta}
    quick = QUICK | {"nusa": {"min_steps": 0, "epochs": 1}, "iforest": {"n_estimators": 1}}
    Path("quick.yaml").write_text(json.dumps({"workers": 1, "parameters": quick}))
    run = "run", "--features", save_features("f.npz", data), "--config", "quick.yaml"
    nusa(*run, "--methods", "pca", "--n-known", 3, "--first", 1, "--out", "run")
    assert "Accuracy with and without NuSA: no data yet" in nusa("report", "run")[2]
    commands = printed_commands("run/report.html")
    assert Counter(words[0] for words in commands) == {
        "run": 9,
        "extract-features": 1,
        "null-noise": 1,
    }
    for words in commands:
        fewer = ["--epochs", 1] if words[0] == "extract-features" else ["--workers", 1]
        fewer += ["--first", 1] * ("--n-known" in words)  # of the 252
        assert nusa(*words, *fewer * (words[0] != "null-noise"))[0] == 0, words
    assert "Accuracy with" not in nusa("report", "run", "--link", "More=../more.html")[2]
    page = Path("run/report.html").read_text(encoding="utf-8")
    for part in ("arxiv.org/abs/2007.01263", "Figure 1. ", "Figure 4. ", '"../more.html">More'):
        assert part in page


def test_an_ablation_says_which_choice_matters(nusa, features):
    variants = {"turned": {"sign": "printed", "strength": 0.1}, "slow": {"learning_rate": 0.0099}}
    variants |= {"fast": {"learning_rate": 0.0101}}
    parameters = {name: {"method": "nusa", **own} for name, own in variants.items()}
    results = study(features, methods=["nusa", *variants], parameters=parameters, n_known=3)
    assert "sign matters most" in nusa("report", "run")[1]
    means = [
        np.mean([r.evaluation.metrics["auroc"] for job, r in results.items() if job.method == name])
        for name in ("nusa", "turned")
    ]
    table = pd.read_csv("run/tables/choices.csv", index_col="parameter")
    assert list(table.index) == ["nusa: sign", "nusa: learning_rate"]
    assert table.gap.iloc[0] == pytest.approx(np.ptp(means), abs=1e-5)
    assert table.sure.iloc[1] == "no"


def test_a_number_that_rounds_to_zero_has_no_minus():
    tiny = Estimate(-1e-4, -2e-4, 1e-4)
    assert Table("", "", [Column("", "", "+.3f")], [[tiny]]).texts() == [
        ["+0.000 [+0.000, +0.000]"]
    ]


def test_a_report_replaces_its_own_earlier_files_and_no_others(nusa, features):
    study(features, "a", methods="nusa,plain", known=["0,1"])
    study(features, "b", methods="knn", n_known=4)
    assert nusa("report", "a", "--out", "out")[0] == 0
    Path("out/figures/mine.png").write_text("mine")
    Path("out/figures/figure2-accuracy.pdf").write_text("edited")
    assert nusa("report", "b", "--out", "out")[0] == 0
    assert {path.name for path in Path("out/figures").glob("[fm]*")} == {
        *("figure2-accuracy.pdf", "mine.png", "figure3-curves.png", "figure3-curves.pdf")
    }
    Path("out/.report-files.json").unlink()  # as release 0.1 left a folder
    assert nusa("report", "b", "--out", "out")[0] == 0
    assert sorted(path.name for path in Path("out/figures").glob("[fm]*.p??"))[2:] == ["mine.png"]
    for name in ("x/report.html", "y/tables/ranking.csv"):
        Path(name).parent.mkdir(parents=True)
        Path(name).write_text("mine")
        refused(nusa("report", "b", "--out", name[0]), "overwrite", str(Path(name)))
        assert [path.read_text() for path in Path(name[0]).rglob("*.*")] == ["mine"]


def test_a_half_finished_run_is_ranked_on_the_common_splits(features):
    study(features, methods="knn", n_known=2)
    results = study(features, methods="pca", n_known=2, first=3)
    ranking = Ranking.of(load_studies([Path("run")])[0])
    common = [results[Job((0, c), "knn", 0)].evaluation.metrics["auroc"] for c in (1, 2, 3)]
    assert ranking.mean("knn") == pytest.approx(np.mean(common))
    assert "3 splits that all methods have, of 10" in ranking.basis()
    assert ranking.estimate("knn").low is None


def test_a_tie_has_no_winner(features):
    study(features, methods="knn,twin", known=["0,1"], parameters={"twin": {"method": "knn"}})
    assert "cannot be told apart" in Ranking.of(load_studies([Path("run")])[0]).answer()


def test_folders_merge_by_features_and_never_across_protocols(nusa):
    def features(name, seen):
        meta = {"source": "s", "backbone": "b", "backbone_classes": seen}
        data = blobs()
        return save_features(
            name, data | {"train_x": data["train_x"] + seen[-1], "meta": json.dumps(meta)}
        )

    first, second = features("first.npz", [0, 1, 2]), features("second.npz", [0, 1, 3])
    study(first, "a", methods="knn", known=["0,1,2", "0,1"])
    study(first, "b", methods="knn", known=["0,1,2"], parameters={"knn": {"n_neighbors": 1}})
    study(second, "c", methods="knn", known=["0,1,3"])
    studies = load_studies([Path(name) for name in "abc"])
    assert [(s.protocol, s.methods, len(s.results)) for s in studies] == [
        ("seen", ["knn"], 1),
        ("unseen", ["knn", "knn (b)"], 2),
        ("unseen", ["knn"], 1),
    ]
    pooled = pool_backbones(load_studies([Path("a"), Path("c")]))
    assert [(s.protocol, s.common_splits()) for s in pooled] == [
        ("seen", [(0, 1)]),
        ("unseen", [(0, 1, 2), (0, 1, 3)]),
    ]
    assert nusa("report", "a", "c")[0] == 0
    assert pd.read_csv("results/report/tables/comparison.csv").shape == (1, 5)


@pytest.mark.parametrize("good", [True, False])
def test_each_claim_can_hold_fail_or_lack_data(good):
    data = blobs(classes=10, rows=(9, 1, 9)) | {"classes": np.array(cifar.CLASSES)}
    [template] = study(save_features("f.npz", data), methods="nusa", known=["0,2,5,7,9"]).values()
    [small] = load_studies([Path("run")])
    assert [claim.verdict for claim in judge_claims(small)] == ["not enough data"] * 4

    names = [
        "nusa",
        "plain",
        "abod",
        "knn",
        "lof",
        "hbos",
        "iforest",
        "mcd",
        "ocsvm",
        "pca",
        "autoencoder",
        "vae",
    ]
    unknown, results = small.unknown_rows((0, 2, 5, 7, 9)), {}
    for split in (s for k in range(2, 10) for s in combinations(range(10), k)):
        for name in names:
            rival = name in ("abod", "knn", "lof")
            auroc = 0.8 if name == "nusa" else 0.9 if rival == good else 0.7
            auroc = 0.7 if not good and name == "lof" else 0.9 if not good and rival else auroc
            metrics = {"auroc": auroc, "accuracy": 0.9 - 0.02 * (name == "nusa" and not good)}
            evaluation = replace(
                template.evaluation, metrics=metrics, without_class=np.zeros((10 - len(split), 2))
            )
            scores = unknown + (np.arange(len(unknown)) == 0) * (9.0 if rival == good else 0)
            job = Job(split, name, 0)
            results[job] = replace(template, job=job, evaluation=evaluation, scores=scores)
    full = replace(small, results=results, settings={name: {} for name in names})
    assert [claim.verdict for claim in judge_claims(full)] == [
        "holds" if good else "does not hold"
    ] * 4


@pytest.mark.parametrize("sign", [1, -1])
def test_a_histogram_stays_legible_beside_extreme_scores(sign):
    scores = sign * np.r_[np.random.default_rng(0).lognormal(0, 3, 2000), 1e30]
    scaled, _ = legible_scale(scores)
    assert np.histogram(scaled, 40)[0].max() < 0.1 * len(scores)
    assert (np.diff(scaled[np.argsort(scores)]) >= 0).all()
