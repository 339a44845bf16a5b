"""An image backbone as the start of an exported graph: from pixels to features and layers."""

import json

import numpy as np
from PIL import Image

from nusa.export.encoder import EncoderExport, EncoderValues
from nusa.export.graph import TINY, Graph, Value
from nusa.io import images
from nusa.preprocessing.backbone import Backbone
from nusa.preprocessing.embedder import Embedded
from nusa.preprocessing.network_graph import PIXELS, trial_images
from nusa.preprocessing.patches import N_CHANNELS
from nusa.support.arrays import Array, subsample_evenly
from nusa.support.errors import InputError
from nusa.support.logger import SILENT

N_TRIAL_IMAGES = 3
LUMA = np.array([[0.299], [0.587], [0.114]])  # the shares of red, green and blue in Pillow's grey


class ImageEncoderExport(EncoderExport):
    """Mirrors `Backbone.embed`, for images that are already resized."""

    caveat = (
        "The file takes RGB pixels, resized as its metadata says. It looks for noise in those, "
        "where `predict` looks in the image as it was, so resized noise may pass that check."
    )

    def __init__(self, backbone: Backbone) -> None:
        try:
            self.backbone = backbone.with_graph()
        except InputError as error:
            raise InputError(f"{backbone.name} cannot be exported. {error}") from error
        self.side = backbone.architecture.side

    def add_to(self, graph: Graph) -> EncoderValues:
        """Declare the pixels as the input, and return the backbone's outputs."""
        assert self.backbone.graph is not None
        pixels = graph.input(PIXELS, np.uint8, self.side, self.side, N_CHANNELS)
        stored_type = np.dtype(self.backbone.architecture.feature_dtype).type
        outputs = graph.inline(self.backbone.graph.to_onnx(), pixels)
        x, *layers = (output.cast(stored_type) for output in outputs)
        return EncoderValues(
            x=x,
            layers=dict(zip(self.backbone.header.get("layers", ()), layers, strict=True)),
            blank_or_noise=self._blank_or_noise(pixels.cast(np.float64)),
            has_problem=None,
        )

    def trials(self) -> tuple[dict[str, Array], Embedded]:
        """Return the pixels of smooth images, a blank one and noise, and their embeddings."""
        shape = (self.side, self.side, N_CHANNELS)
        noise = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
        trials = [*trial_images(N_TRIAL_IMAGES, self.side), np.zeros_like(noise), noise]
        pixels = np.stack([image.pixels for image in self.backbone.prepare_images(trials)])
        kinds = np.array([images.blank_or_noise(Image.fromarray(each)) for each in pixels])
        embedded = self.backbone.embed(trials, SILENT.progress(""))
        return {PIXELS: pixels}, embedded._replace(blank_or_noise=kinds)

    def metadata(self) -> dict[str, str]:
        """Return how to resize an image. With a "shorter_side", it is then cropped centrally."""
        header = self.backbone.header
        config = header.get("own") or header.get("input") or {"interpolation": "bicubic"}
        resizing = {
            "side": self.side,
            "interpolation": config["interpolation"],
            "shorter_side": self.side if header.get("crop") else config.get("resize"),
        }
        return {PIXELS: json.dumps(resizing)}

    def _blank_or_noise(self, pixels: Value) -> Value:
        """Mirror `images.blank_or_noise`."""
        highest, lowest = (pixels.op(op, [1, 2], keepdims=0) for op in ("ReduceMax", "ReduceMin"))
        has_range = (highest - lowest).max() > float(images.MAX_BLANK_RANGE)

        grey = (pixels @ LUMA).op("Round").op("Squeeze", [3])
        along_rows = self._correlation_along_rows(grey)
        along_columns = self._correlation_along_rows(grey.op("Transpose", perm=[0, 2, 1]))
        correlation = along_rows.at_least(along_columns)
        variance = _sum(_centred(grey) * _centred(grey)) / float(self.side**2)
        is_noise = correlation.op("Less", images.MAX_NOISE_CORRELATION).op(
            "And", variance > float(images.MIN_NOISE_STD**2)
        )
        return has_range.where(is_noise.where(images.NOISE, images.ORDINARY), images.BLANK)

    def _correlation_along_rows(self, grey: Value) -> Value:
        rows = subsample_evenly(np.arange(self.side), images.MAX_CORRELATION_LINES)
        lines = _centred(grey.op("Gather", rows, axis=1))
        left, right = (lines.op("Slice", [start], [start + self.side - 1], [2]) for start in (0, 1))
        return _sum(left * right).op("Abs") / _sum(lines * lines).at_least(TINY)


def _centred(grey: Value) -> Value:
    return grey - grey.op("ReduceMean", [1, 2])


def _sum(grey: Value) -> Value:
    """Return the sum of each image's values, as one column."""
    return grey.op("Flatten").sum()
