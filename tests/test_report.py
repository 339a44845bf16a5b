"""The report's numbers, files and page."""

import json
import shlex
import subprocess
from dataclasses import replace
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import sync_playwright

from nusa_experiments.evaluation.jobs import Job
from nusa_experiments.evaluation.ranking import Ranking
from nusa_experiments.paper import cifar
from nusa_experiments.paper.claims import judge_claims
from nusa_experiments.report.paper_figures import legible_scale
from nusa_experiments.store.loading import load_studies, pool_backbones
from support import blobs, refused, save_features, study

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
    preamble = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
    Path("all.tex").write_text(f"{preamble}\n{inputs}\n\\end{{document}}", encoding="utf-8")
    command = [program("pdflatex"), "-halt-on-error", "-interaction=nonstopmode", "all.tex"]
    done = subprocess.run(command, capture_output=True, errors="replace")
    assert done.returncode == 0, done.stdout[-1500:]
    assert r"a\_b \& 5\%" in inputs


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


def test_one_split_and_one_method_name_the_commands_for_the_missing_figures(nusa, features):
    run = ["run", "--features", features, "--methods", "pca", "--workers", 1]
    nusa(*run, "--n-known", 3, "--first", 1)
    status, out, err = nusa("report")
    assert (status, "only method" in " ".join(out.split())) == (0, True)
    commands = [shlex.split(line)[1:] for line in err.splitlines() if line.startswith("  nusa run")]
    assert len(commands) == 3
    for command in commands:
        assert nusa(*command, "--workers", 1)[0] == 0
    assert "Figure" not in nusa("report")[2]
    refused(nusa("report", "--baseline", "pcb"), "Did you mean 'pca'")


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
