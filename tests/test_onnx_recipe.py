"""The manual's code for ONNX Runtime reads a dirty table as `predict` does."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from nusa import Model

PAGE = (Path(__file__).parents[1] / "docs/in-use.md").read_text(encoding="utf-8")
[RECIPE] = [
    code for code in re.findall(r"```python\n(.*?)```", PAGE, re.S) if "onnxruntime" in code
]
N_ROWS = 120
AMOUNTS = np.random.default_rng(0).uniform(-50, 2000, N_ROWS).round(2)


@pytest.mark.parametrize(
    ("trained", "new", "options"),
    [
        (["01234", "10001"], ["01234", "1234", "10001.0", "05000", ""], {}),
        (["dor\u00e9", "North Side"], ["dore\u0301", "north  Side ", "west", "NA"], {}),
        (["NA", "None", "ab", "AB"], ["NA", "None", "", "Ab", "null", "none"], {"categories": "v"}),
        ([f"${x}" for x in AMOUNTS], ["$1,234.50", "($31.70)", "-$2", "7", "€5", "?", "NAN"], {}),
        ([f"USD {x}" for x in AMOUNTS], ["USD 916", "EUR 916"], {}),
        (["36 months", "60 months"], ["36 Months", "1 month", "３６ months", "3 years"], {}),  # noqa: RUF001
    ],
    ids=["zip codes", "spellings", "NA", "dollars", "USD", "months"],
)
def test_the_recipe_agrees_with_predict(trained, new, options):
    rng = np.random.default_rng(0)
    train = pd.DataFrame({"score": rng.normal(size=N_ROWS), "v": np.resize(trained, N_ROWS)})
    model = Model.fit(train, **options)
    model.export("model.onnx")
    pd.DataFrame({"score": 0.1, "v": new}).to_csv("new-beans.csv", index=False)
    found = {}
    exec(RECIPE, found)
    expected = model.predict("new-beans.csv")
    np.testing.assert_array_equal(found["outlier"], expected.outlier)
    np.testing.assert_allclose(found["score"], expected.score, rtol=1e-6)
