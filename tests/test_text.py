"""Sentences, through the default sentence model."""

import numpy as np
import pandas as pd
import pytest

import nusa as library
from nusa import InputError, Model
from nusa.preprocessing import cache
from nusa.preprocessing.column_encoder import Encoding
from nusa.preprocessing.text_encoder import DEFAULT_MODEL, TextEncoder
from support import predictions, refused, requests

FRAME = requests()
NEW = ["play some songs", "will it rain today", "the cat knocked over a vase", ""]


def test_a_model_of_sentences_from_the_shell_and_from_python(nusa, monkeypatch):
    FRAME.to_csv("t.csv", index=False)
    data = "--features", "t.csv", "--text", "text"
    refused(nusa("run", *data[:2]), "--text")
    assert nusa("run", *data, "--methods", "cosine-knn", "--workers", 1)[0] == 0
    with monkeypatch.context() as patch:
        patch.delattr(TextEncoder, "embed")  # all is in the cache
        assert nusa("fit", *data, "--out", "m.safetensors")[0] == 0
    pd.DataFrame({"id": range(4), "Text": NEW}).to_csv("new.csv", index=False)
    before = cache.cache_file().read_bytes()
    shell = predictions(nusa("predict", "m.safetensors", "new.csv"))
    assert cache.cache_file().read_bytes() == before
    assert shell.nearest_class[:2].tolist() == ["music", "weather"]
    assert shell.outlier[2:].all()
    assert shell.score[:2].max() < shell.score[2]
    model = Model.fit(FRAME.text.tolist(), FRAME.label)
    np.testing.assert_allclose(model.predict(NEW).score, shell.score, atol=1e-3)
    np.testing.assert_allclose(model.predict("new.csv").score, shell.score, atol=1e-3)
    with pytest.raises(InputError, match="A sentence goes in a list"):
        model.predict(NEW[1] * 99)
    with pytest.raises(InputError, match=r"0\.jpg: no such file"):
        Model.fit([f"{i}.jpg" for i in range(60)], FRAME.label)
    header = Model.load("m.safetensors").embedder.header
    assert (header["sentences"], len(header["revision"])) == (DEFAULT_MODEL, 40)


def test_other_weights_are_refused_and_a_copy_of_the_same_is_not():
    import torch

    model = Model.fit(FRAME.text, FRAME.label)
    model.save("m.safetensors")
    encoder = model.embedder._model
    encoder.save("same")
    with torch.no_grad():
        next(encoder.parameters())[0, 0] += 0.001
    encoder.save("other")
    assert Model.load("m.safetensors", backbone="same").predict(NEW[:1]).nearest_class == ["music"]
    with pytest.raises(InputError, match="weights of other differ"):
        Model.load("m.safetensors", backbone="other").predict(NEW)


def test_text_beside_other_columns_weighs_as_much_as_they_do():
    rng = np.random.default_rng(0)
    frame = FRAME.assign(age=rng.normal(40, 9, len(FRAME)), cost=rng.normal(size=len(FRAME)))
    data = library.read(frame, label="label", text="text")
    x = Encoding(data.schema, data.scale).fit(rows := data.parts["train"].x)(rows)
    assert x[:, :2].var(0).sum() == pytest.approx(2) == x[:, 2:].var(0).sum()
    shape = rows[:, 2:].std(0)  # is kept
    np.testing.assert_allclose(x[:, 2:].std(0), shape * (2 / (shape**2).sum()) ** 0.5, atol=1e-9)
    new = pd.DataFrame({"cost": 0, "age": [40, 4000], "text": FRAME.text[0]})
    assert Model.fit(data).predict(new).outlier.tolist() == [False, True]
