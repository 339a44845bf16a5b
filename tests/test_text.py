"""Texts as input, embedded by the default sentence model."""

import numpy as np
import pandas as pd
import pytest
import torch

import nusa as library
from nusa import InputError, Model
from nusa.preprocessing import cache
from nusa.preprocessing.column_encoder import ColumnEncoder
from nusa.preprocessing.text_encoder import DEFAULT_MODEL, TextEncoder
from support import predictions, refused, requests

FRAME = requests()
KNOWN_TEXTS = ["play some songs", "will it rain today"]
OUTLIER_TEXTS = ["the cat knocked over a vase", ""]
NEW_TEXTS = KNOWN_TEXTS + OUTLIER_TEXTS


def test_a_text_model_gives_the_same_scores_from_the_command_and_from_python(nusa, monkeypatch):
    FRAME.to_csv("t.csv", index=False)
    refused(nusa("run", "--features", "t.csv"), "--text")
    data = ["--features", "t.csv", "--text", "text"]
    assert nusa("run", *data, "--methods", "cosine-knn", "--workers", 1)[0] == 0
    with monkeypatch.context() as patch:
        patch.delattr(TextEncoder, "embed")  # `run` has put every embedding into the cache
        assert nusa("fit", *data, "--out", "m.safetensors")[0] == 0
    header = Model.load("m.safetensors").embedder.header
    assert header["sentences"] == DEFAULT_MODEL
    assert len(header["revision"]) == 40  # a git commit

    pd.DataFrame({"id": range(4), "Text": NEW_TEXTS}).to_csv("new.csv", index=False)
    cache_before = cache.cache_file().read_bytes()
    table = predictions(nusa("predict", "m.safetensors", "new.csv"))
    assert cache.cache_file().read_bytes() == cache_before
    assert table.nearest_class[:2].tolist() == ["music", "weather"]
    assert table.outlier[2:].all()
    assert table.score[:2].max() < table.score[2]

    model = Model.fit(FRAME.text.tolist(), FRAME.label)
    np.testing.assert_allclose(model.predict(NEW_TEXTS).score, table.score, atol=1e-3)
    np.testing.assert_allclose(model.predict("new.csv").score, table.score, atol=1e-3)
    with pytest.raises(InputError, match="A text goes in a list"):
        model.predict(KNOWN_TEXTS[1] * 99)  # too long to be a file name


def test_names_of_missing_image_files_are_not_taken_for_texts():
    with pytest.raises(InputError, match=r"0\.jpg: no such file"):
        Model.fit([f"{i}.jpg" for i in range(len(FRAME))], FRAME.label)


def test_a_copy_of_the_encoder_is_accepted_only_with_the_same_weights():
    model = Model.fit(FRAME.text, FRAME.label)
    model.save("m.safetensors")
    encoder = model.embedder._model
    encoder.save("same")
    with torch.no_grad():
        next(encoder.parameters())[0, 0] += 0.001
    encoder.save("other")
    with_copy = Model.load("m.safetensors", backbone="same")
    assert with_copy.predict(KNOWN_TEXTS[:1]).nearest_class == ["music"]
    with pytest.raises(InputError, match="weights of other differ"):
        Model.load("m.safetensors", backbone="other").predict(NEW_TEXTS)


def test_a_text_column_gets_as_much_variance_as_the_other_columns_together():
    rng = np.random.default_rng(0)
    frame = FRAME.assign(age=rng.normal(40, 9, len(FRAME)), cost=rng.normal(size=len(FRAME)))
    data = library.read(frame, label="label", text="text")
    raw = data.parts["train"].x
    encoded = ColumnEncoder(data.scale).fit(raw, None, data.schema).transform(raw)
    numeric_columns = encoded[:, :2]
    embedding = encoded[:, 2:]
    assert numeric_columns.var(axis=0).sum() == pytest.approx(2)
    assert embedding.var(axis=0).sum() == pytest.approx(2)

    # The embedding is scaled by one factor, and not column by column.
    raw_std = raw[:, 2:].std(axis=0)
    factor = np.sqrt(2 / (raw_std**2).sum())
    np.testing.assert_allclose(embedding.std(axis=0), factor * raw_std, atol=1e-9)

    new = pd.DataFrame({"cost": 0, "age": [40, 4000], "text": FRAME.text[0]})
    assert Model.fit(data).predict(new).outlier.tolist() == [False, True]
