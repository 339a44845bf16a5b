"""The model file: a pipeline, its embedder and its column profile in one safetensors file."""

from pathlib import Path
from typing import Any, NamedTuple

from nusa.monitoring.profile import ColumnProfile
from nusa.monitoring.reference import ReferenceStatistics
from nusa.persistence.migrations import Header, Parts, migrate_model
from nusa.persistence.pipeline_state import pipeline_from_state, pipeline_to_state
from nusa.persistence.tensor_file import read_tensors, write_tensors
from nusa.pipeline import OpenSetPipeline
from nusa.preprocessing.backbone import Backbone
from nusa.preprocessing.embedder import Embedder
from nusa.preprocessing.text_encoder import TextEncoder
from nusa.support.errors import InputError, spell_option


class ModelContents(NamedTuple):
    """What a model file holds. `Model` documents each field."""

    classes: list[Any]
    pipeline: OpenSetPipeline
    embedder: Embedder | None
    profile: ColumnProfile | None
    metadata: dict[str, Any]
    reference: ReferenceStatistics | None = None


def write_model(path: Path, contents: ModelContents) -> None:
    """Write a model file in the current format."""
    header, parts = model_to_state(contents)
    arrays = {f"{part}/{name}": state[name] for part, state in parts.items() for name in state}
    write_tensors(path, "model", header, arrays)


def model_to_state(contents: ModelContents) -> tuple[Header, Parts]:
    """Return all that a model file holds: its header, and the arrays of each part."""
    header, parts = pipeline_to_state(contents.pipeline, contents.classes)
    header["embedder"] = contents.embedder.header if contents.embedder else None
    header["metadata"] = contents.metadata
    if contents.embedder:
        parts["backbone"] = contents.embedder.weights()
    if contents.profile:
        parts["profile"] = contents.profile.state()
    if contents.reference:
        parts["reference"] = contents.reference.state()
    return header, parts


def read_model(path: Path, device: str, text_encoder: str | None) -> ModelContents:
    """Read a model file of any format. Nothing in it is run or unpickled.

    `text_encoder` names a copy of a text model's encoder, to use in place of the stored name.
    """
    header, parts = migrate_model(read_tensors(path, "model"))
    pipeline = pipeline_from_state(header, parts)
    if text_encoder and pipeline.schema_.kind != "text":
        raise InputError(
            f"{spell_option('backbone')} is for a model of text, and {path} is not one."
        )
    profile = None
    if "profile" in parts:
        profile = ColumnProfile(pipeline.schema_)
        profile.restore(parts["profile"])
    reference = None
    if "reference" in parts:
        reference = ReferenceStatistics(pipeline)
        reference.restore(parts["reference"])
    return ModelContents(
        classes=header["classes"],
        pipeline=pipeline,
        embedder=_embedder(header, parts, device, text_encoder),
        profile=profile,
        metadata=header["metadata"],
        reference=reference,
    )


def _embedder(
    header: Header, parts: Parts, device: str, text_encoder: str | None
) -> Embedder | None:
    description = header["embedder"]
    if description is None:
        return None
    if header["schema"]["kind"] == "image":
        return Backbone(description, parts["backbone"], device)
    if text_encoder:
        description = description | {"sentences": text_encoder}
    return TextEncoder(description, device, parts.get("backbone"), use_original=bool(text_encoder))
