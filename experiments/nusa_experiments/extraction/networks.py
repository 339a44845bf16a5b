"""Load any network that needs no training, and embed one source of images with it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from nusa.data.embedding import report_image_problems
from nusa.persistence.tensor_file import kind_of
from nusa.persistence.weights_file import load_backbone, weights_path_for
from nusa.preprocessing.architectures import LinearLayer
from nusa.preprocessing.backbone import Backbone
from nusa.preprocessing.hf_models import HF_PREFIX
from nusa.preprocessing.timm_models import TIMM_PREFIX
from nusa.preprocessing.user_network import is_network_file, is_user_architecture, load_user_network
from nusa.settings.paths import BUNDLED_FEATURES
from nusa.settings.settings import Extraction
from nusa.support.arrays import Array
from nusa.support.errors import InputError, format_names
from nusa.support.logger import SILENT, ProgressLogger
from nusa.support.memory import keep_freed_memory
from nusa_experiments.extraction.sources import open_images

NO_LAYERS = ("none",)
ARCHITECTURES = "FILE.py:NAME, torchvision:NAME, timm:NAME or hf:NAME"


class EmbeddedSource(NamedTuple):
    """What a network makes of the images of one source, in their order.

    Attributes
    ----------
    features : ndarray of shape (n_images, n_features)
        The input of the network's last layer.
    layers : mapping of str to ndarray
        The pooled output of each chosen layer, in the network's order.
    labels : ndarray of shape (n_images,)
        The source's class numbers, as `open_images` gives them. −1 is none.
    class_names : tuple of str
        The name for each label, unless the source is an image list or has no classes.
    last_layer : LinearLayer or None
        Gives the network's logits as `features @ weight.T + bias`. None for an encoder.
    """

    features: Array
    layers: Mapping[str, Array]
    labels: Array
    class_names: tuple[str, ...]
    last_layer: LinearLayer | None


def load_network(
    plan: Extraction, weights: str | Path | None = None, logger: ProgressLogger = SILENT
) -> Backbone:
    """Return the network that `--backbone` and `--weights` name, ready to embed images.

    Parameters
    ----------
    plan : Extraction
        Of its settings, these apply: `backbone`, `image_size`, `resize`, `mean`, `std`, `layers`,
        `tf32` and `device`.
    weights : str or Path, optional
        A user's checkpoint, the weights file of an earlier extraction, or "bundled". `timm:NAME`,
        `hf:NAME` and `FILE.py:NAME` otherwise keep the weights that they come with.
    logger : ProgressLogger
        Is told of the preprocessing and the layers.

    Returns
    -------
    Backbone

    Raises
    ------
    InputError
        If the checkpoint does not match, or the logits would not be the network's own.
    """
    name = plan.backbone or ""
    path = Path(weights) if weights else None
    if weights == "bundled":
        path = weights_path_for(BUNDLED_FEATURES)
    if path and not path.is_file():
        raise InputError(f"--weights {path}: no such file.")

    if path and kind_of(path) is not None:
        backbone = _stored_backbone(plan, path)
    elif is_user_architecture(name) and (path or needs_code(name)):
        backbone = _user_backbone(plan, path, logger)
    elif path:
        raise InputError(
            f"{path} is not a weights file from extract-features. For a checkpoint of your own, "
            f"--backbone must name its architecture as {ARCHITECTURES}"
            + (f", and '{name}' is none of these." if name else ".")
        )
    elif name.startswith(TIMM_PREFIX):
        refuse_preprocessing(plan)
        backbone = Backbone.pretrained(name, device=plan.device)
    else:
        raise InputError(
            f"--backbone {name or 'NAME'} needs --weights with your own network's checkpoint. Only "
            "timm:NAME, hf:NAME and FILE.py:NAME come with weights."
        )
    configure(backbone, plan, logger)
    return backbone


def embed_source(
    backbone: Backbone,
    source: str | Path,
    root: Path | None = None,
    logger: ProgressLogger = SILENT,
) -> EmbeddedSource:
    """Return the features, layers and labels of all images of a source.

    Parameters
    ----------
    backbone : Backbone
        From `load_network`.
    source : str or Path
        A folder, an image list or `torchvision:NAME`, as `open_images` takes it.
    root : Path, optional
        The folder that a relative `source`, and the paths in a list, start from.
    logger : ProgressLogger
        Receives progress, and is told of images that cannot be read whole.

    Returns
    -------
    EmbeddedSource
    """
    images = open_images(source, root, logger)
    embedded = backbone.embed(images.sources, logger.progress(f"Embedding {source}"))
    report_image_problems(embedded.problems, images.sources, logger, max_share=1.0)
    return EmbeddedSource(
        features=embedded.x,
        layers=embedded.layers,
        labels=images.labels,
        class_names=images.class_names,
        last_layer=backbone.last_layer(),
    )


def needs_code(name: str) -> bool:
    """Return whether a network cannot be built again from a stored name and weights."""
    return is_network_file(name) or name.startswith(HF_PREFIX)


def configure(backbone: Backbone, plan: Extraction, logger: ProgressLogger) -> None:
    """Give the backbone the plan's layers and precision. Layers that it was stored with stay."""
    keep_freed_memory()
    backbone.tf32 = plan.tf32
    if plan.layers:
        backbone.choose_layers(() if plan.layers == NO_LAYERS else plan.layers)
        return
    if "layers" not in backbone.header:
        backbone.choose_layers(None)
    if layers := backbone.header["layers"]:
        logger.info(f"Early layers: {format_names(layers)}. --layers names others, or none.")
    else:
        logger.info("No early layers are read. --layers names some.")


def refuse_preprocessing(plan: Extraction) -> None:
    """Raise `InputError` if the plan sets the preprocessing, of a backbone that has its own."""
    if plan.image_size or plan.resize or plan.mean or plan.std:
        raise InputError(
            "--image-size, --resize, --mean and --std are for your own network: give its "
            "checkpoint with --weights, and its architecture with --backbone."
        )


def preprocessing_flags(header: Mapping[str, Any]) -> str:
    """Return the flags that give the preprocessing of a user's network."""
    own = header["own"]
    resize = f" --resize {own['resize']}" if "resize" in own else ""
    mean, std = (",".join(f"{value:g}" for value in own[key]) for key in ("mean", "std"))
    return f"--image-size {own['side']}{resize} --mean {mean} --std {std}"


def _user_backbone(plan: Extraction, checkpoint: Path | None, logger: ProgressLogger) -> Backbone:
    assert plan.backbone is not None
    options = {"side": plan.image_size, "resize": plan.resize, "mean": plan.mean, "std": plan.std}
    given = {key: value for key, value in options.items() if value}
    net, header = load_user_network(plan.backbone, checkpoint, given, logger)
    whole = "" if plan.resize else " It sees the whole image; --resize takes a central crop."
    logger.info(f"The network runs with {preprocessing_flags(header)}.{whole}")
    return Backbone.from_network(net, header, plan.device)


def _stored_backbone(plan: Extraction, path: Path) -> Backbone:
    refuse_preprocessing(plan)
    backbone = load_backbone(path, plan.device)
    if plan.backbone not in (None, backbone.name):
        raise InputError(f"{path} holds {backbone.name}, not {plan.backbone}.")
    # All features are computed anew, so a depth that was only assumed need not be matched,
    backbone.header.pop("bits", None)
    if backbone.is_user_classifier and "last_layer" not in backbone.header:
        backbone.header["last_layer"] = backbone.net.last_layer_name  # and the logits are checked
    return backbone
