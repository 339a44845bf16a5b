"""The components that all pages share."""

import io
from pathlib import Path

import pytest
from PIL import Image

from browser import chromium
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
GROUPED_TABLE = Table(
    name="grouped",
    caption="",
    columns=[
        Column("name", "Method"),
        *(
            Column(f"{group} {metric}", f"{group} {metric}", number_format=".1f", group=group)
            for group in ("Near", "Far", "Further")
            for metric in ("AUROC", "FPR95")
        ),
        Column("accuracy", "Accuracy", number_format=".1f"),
    ],
    rows=[{"name": "a", "Far AUROC": 1.0}, {"name": "b", "Far AUROC": 2.0}],
)
COMMANDS = [f"nusa fit {'a' * length} --false-alarm 0.1 --out b" for length in range(20, 32)]
PAGE = """{% extends "base.html" %}{% import "components.html" as components %}
{% block title %}Example{% endblock %}
{% block body %}
{{ components.contents({"end": "The end"}) }}
{{ components.table(table) }}
{{ components.table(grouped_table) }}
{{ components.commands(commands + ["nusa fit " ~ "folder/" * 40]) }}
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


def test_latex_has_a_rule_below_the_title_of_each_group():
    rules = r"\cmidrule(lr){2-3} \cmidrule(lr){4-5} \cmidrule(lr){6-7}"
    assert rules in GROUPED_TABLE.to_latex().splitlines()
    assert "cmidrule" not in TABLE.to_latex()


def test_notes_are_printed_below_the_table():
    assert r"\footnotesize \dag{} 5\% are missing." in TABLE.to_latex()
    assert TABLE.to_markdown().endswith("† 5% are missing.\n")


def test_a_deviation_has_its_own_column_in_csv():
    lines = TABLE.to_csv().splitlines()
    assert lines[0] == "name,auroc,auroc_sd,fpr95"
    assert lines[-1] == "c,80,1,"


@pytest.fixture
def phone(program):
    template = page_environment("nusa.pages").from_string(PAGE)
    html = template.render(table=TABLE, grouped_table=GROUPED_TABLE, commands=COMMANDS)
    Path("page.html").write_text(html, encoding="utf-8")
    with chromium(program) as browser:
        page = browser.new_page(viewport=PHONE)
        page.goto(Path("page.html").resolve().as_uri())
        yield page


def test_a_phone_shows_the_numbers_the_whole_command_and_the_heading(phone):
    last_number = phone.locator(".example tbody tr:first-child td:last-child").bounding_box()
    assert last_number["x"] + last_number["width"] <= PHONE["width"]
    assert phone.locator("pre").evaluate("pre => pre.scrollWidth <= pre.clientWidth")

    phone.locator("nav a").click()
    bar = phone.locator("nav").bounding_box()
    assert phone.locator("#end").bounding_box()["y"] >= bar["y"] + bar["height"]


def test_a_heading_shows_that_it_sorts_and_which_way(phone):
    heading = phone.locator(".example").get_by_role("button", name="FPR95")
    arrow = "button => getComputedStyle(button, '::after').content"
    assert "↕" in heading.evaluate(arrow)
    heading.click()
    assert "▲" in heading.evaluate(arrow)


def test_a_column_under_a_groups_title_sorts_by_its_own_values(phone):
    phone.get_by_role("button", name="Far AUROC").click()
    assert phone.locator(".grouped tbody td:first-child").all_inner_texts() == ["b", "a"]


def test_no_flag_is_broken_across_lines(phone):
    n_lines_of_each_flag = """pre => {
      const counts = [];
      const texts = document.createTreeWalker(pre, NodeFilter.SHOW_TEXT);
      while (texts.nextNode()) {
        for (const flag of texts.currentNode.data.matchAll(/--\\S+/g)) {
          const range = new Range();
          range.setStart(texts.currentNode, flag.index);
          range.setEnd(texts.currentNode, flag.index + flag[0].length);
          counts.push(range.getClientRects().length);
        }
      }
      return counts;
    }"""
    assert phone.locator("pre").evaluate(n_lines_of_each_flag) == [1] * 2 * len(COMMANDS)


def test_wrapped_commands_are_copied_as_they_were_written(phone):
    copy = "pre => (getSelection().selectAllChildren(pre), getSelection().toString())"
    copied = phone.locator("pre").evaluate(copy)
    assert copied.splitlines() == [*COMMANDS, "nusa fit " + "folder/" * 40]


def test_a_shadow_shows_that_a_table_scrolls_until_its_end(phone):
    wide = phone.get_by_role("region", name="grouped")

    def top_right_brightness():
        image = Image.open(io.BytesIO(wide.screenshot())).convert("L")
        return image.getpixel((image.width - 2, 2))

    assert top_right_brightness() < 200
    wide.evaluate("region => { region.scrollLeft = region.scrollWidth; }")
    assert top_right_brightness() == 255
