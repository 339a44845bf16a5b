"""Text models from end to end, on a tiny encoder: layers, columns, serving and export."""

import re
import subprocess
import sys
from dataclasses import replace

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import tokenizers

import nusa as library
from nusa import InputError, Model, TableSchema
from nusa.data.batch import Batch
from nusa.data.reader import Reader
from nusa.preprocessing import text_encoder, text_graph
from nusa.support.logger import SILENT
from support import ROOT, RecordingLogger
from tiny_text import SPECIAL, WINDOW, save_encoder, texts_and_labels


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return save_encoder(tmp_path_factory.mktemp("encoder"))


def fit(folder, *data, **options):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NUSA_CACHE", f"{folder}/cache")
        return Model.fit(*data, backbone=folder, device="cpu", **{"feedback": SILENT} | options)


@pytest.fixture(scope="module")
def long_model(folder):
    return fit(folder, *texts_and_labels(300, 40, seed=0))


@pytest.fixture(scope="module")
def mails():
    bodies, labels = texts_and_labels(150, 5, seed=1)
    size = np.random.default_rng(0).normal(size=len(labels))
    return pd.DataFrame({"body": bodies, "size": size, "subject": labels, "label": labels})


@pytest.fixture(scope="module")
def mail_model(folder, mails):
    return fit(folder, mails, label="label", text=["subject", "body"])


def read(model, samples):
    return Reader(model.schema, model.embedder).read_all(samples)


# The layers


def test_the_middle_layer_is_the_mean_token_after_half_of_the_blocks(folder, mail_model):
    from transformers import AutoModel, AutoTokenizer

    tokens = AutoTokenizer.from_pretrained(folder)("w1 apple w7", return_tensors="pt")
    states = AutoModel.from_pretrained(folder)(**tokens, output_hidden_states=True).hidden_states
    embedded = mail_model.embedder.embed(["w1 apple w7", "w2 " * WINDOW], SILENT.progress(""))
    found = embedded.layers["middle"][0]
    np.testing.assert_allclose(found, states[1][0].mean(dim=0).detach(), atol=1e-5)


def test_the_words_layer_counts_the_tokens_of_every_window(long_model):
    [counts] = read(long_model, ["w0 " * 3 * WINDOW + "w1"]).layers["words"]
    assert np.flatnonzero(counts).tolist() == [len(SPECIAL), len(SPECIAL) + 1]
    np.testing.assert_allclose(counts[counts > 0], [1 + np.log(3 * WINDOW), 1], rtol=1e-6)


def test_long_texts_have_their_words_read_and_short_ones_the_middle_layer(long_model, mail_model):
    assert list(long_model.pipeline.layer_widths) == ["words"]
    assert list(mail_model.pipeline.layer_widths) == ["middle"]


def test_too_many_long_texts_are_read_without_their_words(folder, monkeypatch):
    monkeypatch.setattr(text_encoder, "MAX_CELLS", 10 * text_encoder.N_WORD_BUCKETS)
    logger = RecordingLogger()
    model = fit(folder, *texts_and_labels(40, 40, seed=0), feedback=logger)
    assert "more than 10 texts" in logger.text
    assert model.pipeline.layer_widths == {}


def test_words_decide_the_class_where_the_embedding_cannot(long_model):
    texts, labels = texts_and_labels(200, 40, seed=2)
    assert (long_model.predict(texts).nearest_class == labels).mean() > 0.9
    embeddings = Batch(read(long_model, texts).x)
    reduced = long_model.pipeline.without_layers().predict(embeddings)
    assert (np.take(long_model.classes, reduced.class_index) == labels).mean() < 0.7


def test_the_calibration_without_layers_is_that_of_a_model_without_them(folder, long_model):
    texts, labels = texts_and_labels(300, 40, seed=0)
    data = library.read(texts, labels, backbone=folder, device="cpu")
    plain = Model.fit(replace(data, parts={"train": replace(data.parts["train"], layers={})}))
    embeddings = Batch(read(long_model, texts_and_labels(50, 40, seed=2)[0]).x)
    found = long_model.pipeline.without_layers().predict(embeddings)
    np.testing.assert_allclose(found.score, plain.pipeline.predict(embeddings).score, atol=1e-3)


def test_long_texts_keep_the_false_alarm_rate(long_model):
    assert 0.01 < long_model.predict(texts_and_labels(600, 40, seed=3)[0]).outlier.mean() < 0.1


# Several columns


def test_several_columns_are_embedded_as_one_text_in_the_order_given(mail_model, long_model):
    rows = pd.DataFrame({"body": ["w1 w2", "w3", None], "size": 0, "subject": ["w9", "", "w4"]})
    expected = read(long_model, ["w9 w1 w2", "w3", "w4"]).x
    np.testing.assert_allclose(read(mail_model, rows).x[:, 1:], expected, atol=1e-6)


def test_a_saved_model_needs_each_of_its_text_columns(mail_model, mails):
    mail_model.save("m.safetensors")
    with pytest.raises(InputError, match="body"):
        Model.load("m.safetensors").predict(mails.drop(columns="body"))


def test_a_name_with_a_comma_is_one_column_if_the_table_has_it(mails):
    frame = mails.rename(columns={"subject": "subject, short"}).drop(columns="label")
    assert TableSchema(text="subject, short").fit(frame).schema_.text_columns == ("subject, short",)
    both = TableSchema(text=["subject, short", "body"]).fit(frame)
    assert both.schema_.text_columns == ("subject, short", "body")


@pytest.mark.parametrize(
    ("text", "message"),
    [("body,body", "twice"), ("body,title", "title"), ("body,label", "different column")],
)
def test_a_wrong_list_of_text_columns_is_refused(mails, text, message):
    with pytest.raises(InputError, match=message):
        Model.fit(mails, label="label", text=text)


# Serving


def test_the_model_file_alone_predicts_without_torch(long_model):
    texts = texts_and_labels(3, 40, seed=4)[0]
    long_model.save("m.safetensors")
    code = f"""
import sys
sys.modules.update(dict.fromkeys(["torch", "transformers", "huggingface_hub", "onnx"]))
from nusa import Model
print(*Model.load("m.safetensors").predict({texts}).score)
"""
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, check=True)
    np.testing.assert_allclose(
        np.array(result.stdout.split(), float), long_model.predict(texts).score
    )


def test_the_original_encoder_gives_the_scores_of_the_graph(folder, long_model):
    texts = texts_and_labels(5, 40, seed=4)[0]
    long_model.save("m.safetensors")
    original = Model.load("m.safetensors", backbone=folder).predict(texts)
    np.testing.assert_allclose(original.score, long_model.predict(texts).score, atol=1e-3)


def test_an_encoder_that_cannot_be_stored_is_named_with_a_warning(folder, mails, monkeypatch):
    monkeypatch.setattr(text_graph, "MAX_STORED_BYTES", 1000)
    logger = RecordingLogger()
    model = fit(folder, mails, label="label", text="body", feedback=logger)
    assert "Only the name" in logger.text
    model.save("m.safetensors")
    scores = Model.load("m.safetensors").predict(mails[:3]).score
    np.testing.assert_allclose(scores, model.predict(mails[:3]).score, atol=1e-4)
    with pytest.raises(InputError, match="only the name"):
        model.export("m.onnx", with_encoder=True)


# Export


def exported(model):
    """Return the session of a model with its encoder, and the tokenizer from its metadata."""
    model.export("m.onnx", with_encoder=True, feedback=SILENT)
    session = onnxruntime.InferenceSession("m.onnx")
    metadata = session.get_modelmeta().custom_metadata_map
    return session, tokenizers.Tokenizer.from_str(metadata["tokenizer"])


def token_inputs(tokenizer, texts, direction="right", **options):
    tokenizer.enable_padding(direction=direction)
    encodings = tokenizer.encode_batch(texts, **options)
    return {
        "input_ids": np.array([encoding.ids for encoding in encodings]),
        "attention_mask": np.array([encoding.attention_mask for encoding in encodings]),
    }


def assert_agrees(outputs, expected):
    class_index, outlier, score, _ = outputs
    np.testing.assert_array_equal(class_index, expected.class_index)
    np.testing.assert_array_equal(outlier, expected.outlier)
    np.testing.assert_allclose(score, expected.score, atol=1e-3)


def test_an_export_with_the_encoder_decides_from_token_ids_as_predict_does(long_model):
    session, tokenizer = exported(long_model)
    lengths = (1, WINDOW - 1, WINDOW, WINDOW + 1, 2 * WINDOW, 40, 41, 100)
    texts = [texts_and_labels(1, length, seed=length)[0][0] for length in lengths]
    texts += ["", "some unknown words"]
    for batch in (texts, texts[:1], [""]):
        assert_agrees(session.run(None, token_inputs(tokenizer, batch)), long_model.predict(batch))


@pytest.mark.parametrize("mistake", [{"direction": "left"}, {"add_special_tokens": False}])
def test_an_export_gives_no_class_to_a_text_that_was_tokenized_otherwise(long_model, mistake):
    session, tokenizer = exported(long_model)
    class_index, *_ = session.run(None, token_inputs(tokenizer, ["w1 w2", "w1 w2 w3"], **mistake))
    assert class_index[0] == -1


def test_an_export_with_the_encoder_also_takes_the_other_columns(mail_model, mails):
    session, tokenizer = exported(mail_model)
    inputs = token_inputs(tokenizer, (mails.subject + " " + mails.body).tolist()[:9])
    outputs = session.run(None, inputs | {"size": mails["size"].to_numpy()[:9]})
    assert_agrees(outputs, mail_model.predict(mails[:9]))


def test_the_manuals_example_gives_the_classes_of_predict(long_model):
    page = (ROOT / "docs/text.md").read_text(encoding="utf-8")
    [code] = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    long_model.export("intents.onnx", with_encoder=True, feedback=SILENT)
    variables = {}
    exec(code.replace("play some songs", "w1 apple"), variables)  # words that this encoder knows
    assert variables["labels"][0] == long_model.predict(["w1 apple"]).nearest_class[0]


def test_without_the_flag_an_export_takes_the_embedding_alone(long_model):
    long_model.export("m.onnx", feedback=SILENT)
    assert [given.name for given in onnxruntime.InferenceSession("m.onnx").get_inputs()] == ["x"]


def test_a_model_of_a_table_has_no_encoder_to_export(nusa, mails):
    Model.fit(mails[["size"]], mails.label, method="mahalanobis").save("m.safetensors")
    status, *output = nusa("export", "m.safetensors", "--out", "m.onnx", "--with-encoder")
    assert status == 1
    assert "--with-encoder is for a model that embeds" in "".join(output)
