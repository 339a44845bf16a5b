"""Image networks from the transformers library, which users name as `hf:NAME` or `hf:FOLDER`.

Code that a repository brings with it is never run.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

from PIL import Image

from nusa.support.errors import InputError, format_names, summarize_error
from nusa.support.optional import import_optional

if TYPE_CHECKING:
    from torch import Tensor, nn

HF_PREFIX = "hf:"
MAX_KEYS_LISTED = 3


def load_published(name: str) -> tuple["nn.Module", list[str]]:
    """Return the network with its own weights, and its classes: none if it is only an encoder."""
    import torch

    with _transformers(name) as transformers:
        config = _load_config(transformers, name)
        is_classifier = any("ImageClassification" in kind for kind in config.architectures or ())
        loader = transformers.AutoModelForImageClassification
        net, report = (loader if is_classifier else transformers.AutoModel).from_pretrained(
            name.removeprefix(HF_PREFIX), trust_remote_code=False, output_loading_info=True
        )
    if net.main_input_name != "pixel_values":
        raise InputError(f"{name} does not take images alone. Use an image classifier or encoder.")
    missing = sorted(report["missing_keys"])
    if missing and all(key.startswith("pooler.") for key in missing):
        net.pooler = None  # it would be random, so the class token takes its place
    elif missing:
        raise InputError(f"{name} has no weights for {format_names(missing, MAX_KEYS_LISTED)}.")
    classes = [config.id2label[i] for i in range(config.num_labels)] if is_classifier else []
    return net.to(torch.float32), classes


def build_classifier(name: str, n_classes: int) -> "nn.Module":
    """Return the untrained classifier, to load a checkpoint into."""
    with _transformers(name) as transformers:
        config = _load_config(transformers, name)
        config.num_labels = n_classes
        loader = transformers.AutoModelForImageClassification
        return loader.from_config(config, trust_remote_code=False).float()


def published_preprocessing(name: str) -> dict[str, Any]:
    """Return as much of "side", "mean", "std" and "interpolation" as the repository states."""
    with suppress(InputError), _transformers(name) as transformers:
        processor = transformers.AutoImageProcessor.from_pretrained(
            name.removeprefix(HF_PREFIX), trust_remote_code=False
        ).to_dict()
        size = processor.get("crop_size" if processor.get("do_center_crop") else "size") or {}
        stated = {
            "side": size.get("height") or size.get("shortest_edge"),
            "mean": processor.get("image_mean"),
            "std": processor.get("image_std"),
        }
        if processor.get("do_normalize") is False:
            stated |= {"mean": (0, 0, 0), "std": (1, 1, 1)}
        if processor.get("resample") is not None:
            stated["interpolation"] = Image.Resampling(processor["resample"]).name.lower()
        return {key: value for key, value in stated.items() if value}
    return {}


def pooled_output(output: Any) -> "Tensor":
    """Return an encoder's embedding: its pooled output, or else its class token."""
    if output.get("pooler_output") is not None:
        return output["pooler_output"].flatten(1)
    return output["last_hidden_state"][:, 0]


def _load_config(transformers: Any, name: str) -> Any:
    repository = name.removeprefix(HF_PREFIX)
    return transformers.AutoConfig.from_pretrained(repository, trust_remote_code=False)


@contextmanager
def _transformers(name: str) -> Iterator[Any]:
    """Yield the module `transformers`. Any failure within the block becomes an `InputError`."""
    transformers = import_optional("transformers", "text", "A backbone hf:NAME")
    try:
        yield transformers
    except Exception as error:  # the hub's client raises many types
        raise InputError(
            f"{name} could not be loaded ({summarize_error(error)}). Check the name and the "
            "connection, or give a folder that save_pretrained wrote."
        ) from error
