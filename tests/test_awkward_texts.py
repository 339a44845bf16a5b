"""Texts that are long or in an unknown script, and encoders that are cached or copied."""

import json
import shutil
import socket
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import nusa as library
from nusa import InputError, Model
from nusa.preprocessing.cache import embed_cached
from nusa.preprocessing.text_encoder import TextEncoder
from nusa.support.logger import SILENT
from support import RecordingLogger, requests

FRAME = requests()
V2_MODEL = Path(__file__).parent / "fixtures/v2/text-model.safetensors"
THAI = ["ไฟไหม้บ้านของฉัน", "กรุณาเปิดเพลงแจ๊สหน่อย", "ช่วยดูพยากรณ์อากาศหน่อย"]
FULL_WINDOW = " ".join(["play some rock", *["music"] * 251])  # 254 tokens, between [CLS] and [SEP]


@pytest.fixture(scope="module")
def encoder():
    return TextEncoder.load(None)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """A model that has been saved and loaded."""
    folder = tmp_path_factory.mktemp("texts")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NUSA_CACHE", str(folder))
        Model.fit(FRAME.text, FRAME.label).save(folder / "m.safetensors")
    return Model.load(folder / "m.safetensors")


@pytest.fixture(scope="module")
def saved_encoder(encoder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("encoder")
    encoder._model.save(str(folder), create_model_card=False)
    return folder


@pytest.fixture(scope="module")
def named_encoder(encoder):
    """The same encoder as a model file would give it if it held only its name."""
    with_graph = ("token_format", "layers")
    return TextEncoder(
        {key: encoder.header[key] for key in encoder.header if key not in with_graph}
    )


def embed(encoder, *texts):
    return encoder.embed(texts, SILENT.progress(""))


# Unknown tokens


@pytest.mark.parametrize("text", ["👎", "👎!!!", "thanks 👎 👎 👎", THAI[0], f"ok go {THAI[0]}?"])
def test_a_text_of_mostly_unknown_tokens_has_a_problem(model, text):
    prediction = model.predict(["play some rock", text])
    assert prediction.problem[0] == ""
    assert "unknown to the encoder" in prediction.problem[1]


@pytest.mark.parametrize("text", ["play some rock 👍👍👍", "???", "", "café in Zürich"])
def test_other_texts_have_no_problem(model, text):
    assert model.predict([text]).problem[0] == ""


def test_a_lone_surrogate_is_a_problem(encoder):
    assert list(embed(encoder, "play some rock", "play some \ud83d").problems) == [1]


def test_fit_counts_unknown_texts_also_when_the_cache_is_filled(caplog):
    frame = pd.concat([FRAME[:9], pd.DataFrame({"text": ["👍", "👍", "🎉"], "label": "praise"})])
    for _ in range(2):
        caplog.clear()
        library.read(frame, label="label", text="text")
        assert "3 of 12 texts" in caplog.text
        assert "paraphrase-multilingual" in caplog.text


def test_fit_refuses_a_column_of_unknown_texts_and_names_an_encoder():
    with pytest.raises(InputError, match=r"30 of 30 texts.*paraphrase-multilingual"):
        Model.fit(THAI * 10, ["fire", "music", "weather"] * 10)


# Long texts


def test_a_text_that_fills_one_window_gets_the_embedding_of_the_library(encoder, named_encoder):
    expected = encoder._model.encode([FULL_WINDOW])
    np.testing.assert_array_equal(embed(named_encoder, FULL_WINDOW).x, expected)
    embedded = embed(encoder, FULL_WINDOW)
    np.testing.assert_allclose(embedded.x, expected, atol=1e-6)
    assert not embedded.warnings


def test_a_long_text_gets_the_mean_of_its_windows_weighted_by_their_tokens(encoder):
    ending = "the cat knocked over a vase"
    first, last = encoder._model.encode([FULL_WINDOW, ending])
    mean = 254 * first + 6 * last
    embedded = embed(encoder, "will it rain", f"{FULL_WINDOW} {ending}")
    np.testing.assert_allclose(embedded.x[1], mean / np.linalg.norm(mean), atol=1e-6)
    np.testing.assert_allclose(embedded.x[0], encoder._model.encode("will it rain"), atol=1e-6)


def test_without_a_graph_a_window_ends_between_words(encoder, named_encoder):
    opening = FULL_WINDOW.removesuffix(" music")
    word = "unplayable"
    n_tokens = len(encoder._model.tokenizer.tokenize(word))
    assert n_tokens > 1
    mean = [253, n_tokens] @ encoder._model.encode([opening, word])
    found = embed(named_encoder, f"{opening} {word}").x[0]
    np.testing.assert_allclose(found, mean / np.linalg.norm(mean), atol=1e-6)


def test_a_text_beyond_the_limit_is_cut_with_a_warning_that_the_cache_keeps(encoder):
    limited = TextEncoder(encoder.header | {"max_tokens": 300}, weights=encoder.weights())
    for _ in range(2):
        embedded, _ = embed_cached(limited, ["short", f"{FULL_WINDOW} {FULL_WINDOW}"], SILENT)
        [warning] = embedded.warnings
        assert "1 sample(s)" in warning
        assert "first 300 tokens" in warning


def test_a_model_of_format_2_keeps_its_scores_and_says_what_it_could_not_read():
    logger = RecordingLogger()
    texts = [FULL_WINDOW, f"{FULL_WINDOW} the cat knocked over a vase", "👎"]
    prediction = Model.load(V2_MODEL).predict(texts, feedback=logger)
    assert prediction.score[1] == pytest.approx(prediction.score[0], abs=1e-4)
    assert prediction.problem.tolist() == ["", "", ""]
    assert "first 254 tokens" in logger.text
    assert "unknown to the encoder" in logger.text


def test_only_a_long_text_changes_the_fingerprint_of_format_2(encoder):
    earlier = TextEncoder(
        {key: encoder.header[key] for key in ("sentences", "revision", "weights")}
    )

    def content_hashes(text):
        return {embed_cached(embedder, [text], SILENT)[1] for embedder in (encoder, earlier)}

    assert len(content_hashes("will it rain")) == 1
    assert len(content_hashes(f"{FULL_WINDOW} today")) == 2


# The encoder's files


def test_prediction_with_a_cached_encoder_never_uses_the_network(model, monkeypatch):
    import huggingface_hub

    class NetworkUsed(BaseException):
        """Not an `Exception`, which the hub's client would answer by trying again."""

    def refuse(*arguments, **options):
        raise NetworkUsed

    model.save("m.safetensors")
    getattr(huggingface_hub, "close_session", lambda: None)()  # no open connection may be reused
    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    monkeypatch.setattr(socket.socket, "connect", refuse)
    try:
        prediction = Model.load("m.safetensors").predict(["play some rock"])
    except NetworkUsed:
        pytest.fail("the network was used")
    assert prediction.nearest_class == ["music"]


def edit_json(path, edit):
    path.write_text(json.dumps(edit(json.loads(path.read_text()))))


def change_pooling(folder):
    config = {"word_embedding_dimension": 384, "pooling_mode": "cls"}
    edit_json(folder / "1_Pooling/config.json", lambda _: config)


def remove_normalisation(folder):
    edit_json(folder / "modules.json", lambda modules: modules[:-1])


def add_prompt(folder):
    prompt = {"prompts": {"query": "query: "}, "default_prompt_name": "query"}
    edit_json(folder / "config_sentence_transformers.json", lambda config: config | prompt)


@pytest.mark.parametrize("change", [change_pooling, remove_normalisation, add_prompt])
def test_a_copy_of_the_encoder_with_other_settings_is_refused(model, saved_encoder, change):
    model.save("m.safetensors")
    change(shutil.copytree(saved_encoder, Path("copy")))
    with pytest.raises(InputError, match="pooling, normalisation or prompts"):
        Model.load("m.safetensors", backbone="copy").predict(["play some rock"])


def test_the_cache_does_not_serve_a_vector_of_other_pooling(saved_encoder):
    folder = shutil.copytree(saved_encoder, Path("copy"))
    embed_cached(TextEncoder.load("copy"), ["will it rain"], SILENT)
    change_pooling(folder)
    changed = TextEncoder.load("copy")
    cached, _ = embed_cached(changed, ["will it rain"], SILENT)
    np.testing.assert_array_equal(cached.x, embed(changed, "will it rain").x)
