"""Time `fit` and `predict` for each kind of input, through the command, Python and ONNX."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import onnxruntime
import pandas as pd
from PIL import Image

from nusa import Model
from nusa.support.logger import SILENT
from peers.base import Peer
from timed import inputs
from timed.timing import SCRATCH, Row, command_seconds, cpu_seconds, script_seconds

MODEL = Path("model.safetensors")
PEER_MODEL = Path("model.joblib")
TEXTS_PER_BATCH = 32
PHOTOS_PER_BATCH = 8

# From an exported model's metadata, a function that gives the batches of inputs for some samples.
Feeder = Callable[[dict[str, str]], Callable[[Any], Iterator[dict[str, np.ndarray]]]]


@dataclass(frozen=True)
class Kind:
    """A kind of model, with its peer and its inputs."""

    name: str
    peer: type[Peer]
    peer_name: str
    write: Callable[[str, int], Path]
    unit: str
    train_sizes: Sequence[int]  # the last model is the one that predicts
    batch_size: int
    flags: Sequence[str] = ()
    options: dict[str, Any] = field(default_factory=dict)
    feeder: Feeder | None = None  # without one, only the command is timed
    with_encoder: bool = False

    def row(self, step: str, interface: str, size: int, ours: float, theirs: float) -> Row:
        """Return the row of the table for these two times."""
        samples = f"{size:,} {self.unit}{'s' if size > 1 else ''}"
        return Row(f"{self.name}: {step}", interface, samples, self.peer_name, ours, theirs)


def time_fit(kind: Kind) -> Iterator[Row]:
    """Yield the rows of `fit`, and leave the two sides' last models in their files."""
    for size in kind.train_sizes:
        train = kind.write("train", size)
        ours = command_seconds("fit", "--features", train, *kind.flags, "--out", MODEL)
        theirs = script_seconds(kind.peer.fit_file, train, PEER_MODEL)
        yield kind.row("fit", "command", size, ours, theirs)
        if kind.feeder:
            x, y = kind.peer.read(train)
            ours = cpu_seconds(partial(Model.fit, x, y, **kind.options, feedback=SILENT))
            yield kind.row("fit", "Python", size, ours, cpu_seconds(partial(kind.peer, x, y)))


def time_predict(kind: Kind) -> Iterator[Row]:
    """Yield the rows of `predict`. The ONNX export is set beside the peer in Python."""
    batches = {size: kind.write("new", size) for size in (1, kind.batch_size)}
    out = SCRATCH / "out.csv"
    for size, new in batches.items():
        ours = command_seconds("predict", MODEL, new, "--out", out)
        theirs = script_seconds(kind.peer.predict_file, PEER_MODEL, new, out)
        yield kind.row("predict", "command", size, ours, theirs)
    if not kind.feeder:
        return

    model, peer = Model.load(MODEL), joblib.load(PEER_MODEL)
    predictors = {
        "Python": partial(model.predict, feedback=SILENT),
        "ONNX": onnx_predictor(model, kind),
    }
    for size, new in batches.items():
        x, _ = kind.peer.read(new)
        for predict in (peer.predict, *predictors.values()):
            predict(x[:1])  # the first call loads libraries and weights
        theirs = cpu_seconds(partial(peer.predict, x))
        for interface, predict in predictors.items():
            yield kind.row("predict", interface, size, cpu_seconds(partial(predict, x)), theirs)


def time_model(kind: Kind) -> Iterator[Row]:
    """Yield the rows of `fit` and of `predict`."""
    yield from time_fit(kind)
    yield from time_predict(kind)


def onnx_predictor(model: Model, kind: Kind) -> Callable[[Any], object]:
    """Return a function that prepares samples for the model's export, and runs it."""
    path = SCRATCH / "model.onnx"
    model.export(path, with_encoder=kind.with_encoder, feedback=SILENT)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)
    feed = kind.feeder(session.get_modelmeta().custom_metadata_map)
    return lambda x: [session.run(None, batch) for batch in feed(x)]


def column_feeder(_metadata: dict[str, str]) -> Callable[[pd.DataFrame], Iterator[dict]]:
    """Give each column as an input of its own."""
    return lambda x: iter([dict(zip(x.columns, x.to_numpy().T, strict=True))])


def array_feeder(_metadata: dict[str, str]) -> Callable[[np.ndarray], Iterator[dict]]:
    """Give the array as it is."""
    return lambda x: iter([{"x": x.astype(np.float64)}])


def token_feeder(metadata: dict[str, str]) -> Callable[[list[str]], Iterator[dict]]:
    """Give token ids, in batches of texts of similar length as sentence-transformers does."""
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_str(metadata["tokenizer"])
    tokenizer.enable_padding()

    def feed(texts: list[str]) -> Iterator[dict]:
        texts = sorted(texts, key=len)
        for start in range(0, len(texts), TEXTS_PER_BATCH):
            batch = tokenizer.encode_batch(texts[start : start + TEXTS_PER_BATCH])
            yield {
                "input_ids": np.array([text.ids for text in batch]),
                "attention_mask": np.array([text.attention_mask for text in batch]),
            }

    return feed


def pixel_feeder(metadata: dict[str, str]) -> Callable[[list[Path]], Iterator[dict]]:
    """Give the pixels of photos, at the export's size."""
    size = (json.loads(metadata["pixels"])["side"],) * 2

    def feed(photos: list[Path]) -> Iterator[dict]:
        for start in range(0, len(photos), PHOTOS_PER_BATCH):
            batch = photos[start : start + PHOTOS_PER_BATCH]
            yield {"pixels": np.stack([Image.open(photo).resize(size) for photo in batch])}

    return feed


def time_table() -> Iterator[Row]:
    """Time the default model of a table, through the command."""
    from peers.table import TablePeer

    kind = Kind(
        name="Table",
        peer=TablePeer,
        peer_name="Boosting, isolation forest",
        write=inputs.table,
        unit="row",
        train_sizes=(1000, 50_000),
        batch_size=100_000,
    )
    return time_model(kind)


def time_estimator() -> Iterator[Row]:
    """Time a table's model with the peer's own classifier as the user's estimator."""
    from sklearn.ensemble import HistGradientBoostingClassifier

    from peers.table import TablePeer

    Path("mine.py").write_text("from sklearn.ensemble import HistGradientBoostingClassifier\n")
    kind = Kind(
        name="Own estimator",
        peer=TablePeer,
        peer_name="The same boosting, isolation forest",
        write=inputs.table,
        unit="row",
        train_sizes=(500, 12_000),
        batch_size=20_000,
        flags=("--estimator", "mine.py:HistGradientBoostingClassifier"),
        options={"estimator": HistGradientBoostingClassifier()},
        feeder=column_feeder,
    )
    return time_model(kind)


def time_embeddings() -> Iterator[Row]:
    """Time the default model of an array of embeddings."""
    from peers.embeddings import EmbeddingPeer

    kind = Kind(
        name="Embeddings",
        peer=EmbeddingPeer,
        peer_name="Linear probe, kNN",
        write=inputs.embeddings,
        unit="vector",
        train_sizes=(1000, 20_000),
        batch_size=5000,
        feeder=array_feeder,
    )
    return time_model(kind)


def time_text() -> Iterator[Row]:
    """Time the default model of texts."""
    from peers.text import TextPeer

    kind = Kind(
        name="Text",
        peer=TextPeer,
        peer_name="sentence-transformers, linear probe, kNN",
        write=inputs.texts,
        unit="text",
        train_sizes=(100, 1600),
        batch_size=300,
        flags=("--text", "text"),
        feeder=token_feeder,
        with_encoder=True,
    )
    return time_model(kind)


def time_photos() -> Iterator[Row]:
    """Time the default model of photos."""
    from peers.photos import PhotoPeer

    kind = Kind(
        name="Photos",
        peer=PhotoPeer,
        peer_name="timm, linear probe, kNN",
        write=inputs.photos,
        unit="photo",
        train_sizes=(25, 100),
        batch_size=30,
        feeder=pixel_feeder,
        with_encoder=True,
    )
    return time_model(kind)


def time_defects() -> Iterator[Row]:
    """Time a model of defects."""
    from peers.defects import DefectPeer

    kind = Kind(
        name="Defects",
        peer=DefectPeer,
        peer_name="PatchCore on a ResNet-18",
        write=inputs.parts,
        unit="photo",
        train_sizes=(25, 75),
        batch_size=20,
        flags=("--defects",),
        options={"defects": True},
        feeder=pixel_feeder,
        with_encoder=True,
    )
    return time_model(kind)
