"""The page of an evaluation with many long class names, on a wide screen and on paper."""

from pathlib import Path

import numpy as np
import pytest

from browser import DESKTOP, chromium
from nusa import Model
from nusa.monitoring.evaluation_page import MAX_MATRIX_CLASSES

A4 = {"width": 718, "height": 1047}  # in pixels, within margins of 1 cm


@pytest.fixture
def page(program):
    number = np.arange(900) % (MAX_MATRIX_CLASSES + 1)
    x = np.column_stack([number, number % 7]) + np.random.default_rng(0).normal(0, 0.4, (900, 2))
    y = np.array([f"balance_not_updated_after_{each}_bank_transfers" for each in number])
    is_training = (np.arange(900) < 700) & (number > 0)
    model = Model.fit(x[is_training], y[is_training], method="mahalanobis")
    model.evaluate(x[700:], y[700:]).save("evaluation")
    with chromium(program) as browser:
        page = browser.new_page(viewport=DESKTOP)
        page.goto(Path("evaluation/evaluation.html").resolve().as_uri())
        yield page


def test_a_wide_screen_cuts_off_no_table_by_class(page):
    hidden_width = "regions => regions.map(each => each.scrollWidth - each.clientWidth)"
    assert page.locator(".beside .scroll").evaluate_all(hidden_width) == [0, 0, 0]


def test_paper_holds_the_whole_matrix_and_the_headings_of_the_mistakes(page):
    page.set_viewport_size(A4)
    page.emulate_media(media="print")
    assert page.locator(".matrix").bounding_box()["width"] <= A4["width"]
    assert page.get_by_text("Known samples that passed as another class").is_visible()
