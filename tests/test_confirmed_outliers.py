"""The default model learns from a few confirmed outliers."""

import numpy as np
import pandas as pd
import pytest

from nusa import Model
from support import succeeded

N_COLUMNS = 20


def samples(n_samples, seed, shifted_column=None):
    """Return two known classes, or an unknown one that is a little off in one more column."""
    y = np.arange(n_samples) % 2
    x = 10 + np.random.default_rng(seed).normal(size=(n_samples, N_COLUMNS))
    x[:, :2] += 6 * np.eye(2)[y]
    if shifted_column is not None:
        x[:, shifted_column : shifted_column + 4] += 2
    return x, y


@pytest.mark.parametrize("kind", ["table", "one class", "embedding"])
def test_five_examples_raise_the_catch_of_their_class_and_keep_the_rate(kind):
    x, y = samples(600, seed=0)
    options = {"parameters": {"unit_length": True}} if kind == "embedding" else {}
    arguments = (x, None if kind == "one class" else y, samples(3000, seed=1)[0])
    examples, _ = samples(5, seed=2, shifted_column=4)
    plain = Model.fit(*arguments, **options)
    taught = Model.fit(*arguments, outliers=examples, **options)

    theirs, _ = samples(500, seed=3, shifted_column=4)
    known, _ = samples(2000, seed=4)
    assert taught.predict(theirs).outlier.mean() > plain.predict(theirs).outlier.mean() + 0.2
    assert taught.predict(known).outlier.mean() == pytest.approx(0.05, abs=0.02)

    taught.save("m.safetensors")
    taught.export("m.onnx")  # which checks the graph against the model
    loaded = Model.load("m.safetensors")
    np.testing.assert_array_equal(loaded.predict(theirs).score, taught.predict(theirs).score)


def test_a_file_of_outliers_and_a_label_for_them_teach_alike(nusa):
    x, y = samples(200, seed=0)
    known = pd.DataFrame(x).add_prefix("c").assign(label=np.array(["oak", "elm"])[y])
    examples = pd.DataFrame(samples(5, seed=2, shifted_column=4)[0]).add_prefix("c")
    known.to_csv("known.csv", index=False)
    examples.to_csv("bad.csv", index=False)
    pd.concat([known, examples.assign(label="bad")]).to_csv("both.csv", index=False)

    result = nusa("fit", "--features=known.csv", "--outliers=bad.csv", "--out=file.safetensors")
    assert "learned from 5 confirmed outlier(s)" in result.stderr
    succeeded(nusa("fit", "--features=both.csv", "--outlier-label=bad", "--out=label.safetensors"))
    untaught = Model.fit(known, label="label").predict(examples)
    for name in ("file", "label"):
        model = Model.load(f"{name}.safetensors")
        assert model.classes == ["elm", "oak"]
        assert model.predict(examples).outlier.sum() > untaught.outlier.sum()
        assert model.predict(examples).score.min() > untaught.score.min() + 3
