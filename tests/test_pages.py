"""The components that all pages share."""

from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

from nusa.pages.rendering import page_environment
from nusa.pages.tables import Column, Estimate, MeanAndSd, Table

PHONE = {"width": 375, "height": 700}
TABLE = Table(
    name="example",
    caption="A caption.",
    columns=[
        Column("name", "Class"),
        Column("auroc", "AUROC", number_format=".1f", best="highest"),
        Column("fpr95", "FPR95", number_format=".1f", best="lowest"),
    ],
    rows=[
        {"name": "a_very_long_name" * 6, "auroc": MeanAndSd(90.01, sd=0.5), "fpr95": 30.0},
        {"name": "b", "auroc": MeanAndSd(90.04), "fpr95": 40.0},
        {"name": "c", "auroc": MeanAndSd(80.0, sd=1.0)},
    ],
    notes=["† 5% are missing."],
)
PAGE = """{% extends "base.html" %}{% import "components.html" as components %}
{% block title %}Example{% endblock %}
{% block body %}
{{ components.contents({"end": "The end"}) }}
{{ components.table(table) }}
{{ components.commands("nusa fit " ~ "folder/" * 40) }}
<div style="height: 200vh"></div><h2 id="end">The end</h2><div style="height: 200vh"></div>
{% endblock %}"""


def test_latex_sets_the_best_values_and_their_ties_in_bold():
    latex = TABLE.to_latex()
    assert r"& $\mathbf{90.0} \pm 0.5$ & $\mathbf{30.0}$ \\" in latex
    assert r"b & $\mathbf{90.0}$ & $40.0$ \\" in latex
    assert r"c & $80.0 \pm 1.0$ &  \\" in latex


def test_only_latex_prints_shares_in_percent():
    table = Table(
        name="example",
        caption="",
        columns=[
            Column("auroc", "AUROC", number_format=".3f", best="highest", latex_percent=True),
            Column("lead", "Lead", number_format="+.3f", latex_percent=True),
            Column("seconds", "CPU", number_format=".3f"),
        ],
        rows=[{"auroc": Estimate(0.9561, 0.9, 1.0), "seconds": 0.5}, {"auroc": 0.5, "lead": -0.02}],
    )
    latex = table.to_latex()
    assert r"AUROC (\%) & Lead (\%) & CPU \\" in latex
    assert r"$\mathbf{95.6}\;[90.0, 100.0]$ &  & $0.500$" in latex
    assert "$50.0$ & $-2.0$" in latex
    assert table.to_csv().splitlines()[1] == "0.9561,0.9,1,,0.5"


def test_notes_are_printed_below_the_table():
    assert r"\footnotesize \dag{} 5\% are missing." in TABLE.to_latex()
    assert TABLE.to_markdown().endswith("† 5% are missing.\n")


def test_a_deviation_has_its_own_column_in_csv():
    lines = TABLE.to_csv().splitlines()
    assert lines[0] == "name,auroc,auroc_sd,fpr95"
    assert lines[-1] == "c,80,1,"


@pytest.fixture
def phone(program):
    html = page_environment("nusa.pages").from_string(PAGE).render(table=TABLE)
    Path("page.html").write_text(html, encoding="utf-8")
    chromium = program("chromium", "chromium-browser")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=["--disable-quic"])
        page = browser.new_page(viewport=PHONE)
        page.goto(Path("page.html").resolve().as_uri())
        yield page
        browser.close()


def test_a_phone_shows_the_numbers_the_whole_command_and_the_heading(phone):
    last_number = phone.locator("tbody tr:first-child td:last-child").bounding_box()
    assert last_number["x"] + last_number["width"] <= PHONE["width"]
    assert phone.locator("pre").evaluate("pre => pre.scrollWidth <= pre.clientWidth")

    phone.locator("nav a").click()
    bar = phone.locator("nav").bounding_box()
    assert phone.locator("#end").bounding_box()["y"] >= bar["y"] + bar["height"]


def test_a_heading_shows_that_it_sorts_and_which_way(phone):
    heading = phone.get_by_role("button", name="FPR95")
    arrow = "button => getComputedStyle(button, '::after').content"
    assert "↕" in heading.evaluate(arrow)
    heading.click()
    assert "▲" in heading.evaluate(arrow)
