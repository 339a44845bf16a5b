"""Networks from the timm library, which users name as `timm:NAME`."""

from contextlib import suppress
from typing import TYPE_CHECKING, Any

from nusa.preprocessing.patches import COLOURS, GRID, N_CHANNELS, N_PATCHES, PATCHES, middle_blocks
from nusa.support.errors import InputError, spell_option, summarize_error
from nusa.support.optional import import_optional

if TYPE_CHECKING:
    from torch import nn

TIMM_PREFIX = "timm:"


def import_timm(backbone_name: str) -> Any:
    """Return the module `timm`, after checking that it has the network `timm:NAME`."""
    timm = import_optional("timm", "pretrained", "A timm backbone")
    model_name = backbone_name.removeprefix(TIMM_PREFIX)
    # A second prefix, such as "hf-hub:", would make timm load from a place of the name's choice.
    if ":" in model_name or not timm.is_model(model_name):
        raise InputError(f"timm has no network '{model_name}'. Try resnet18.a1_in1k.")
    return timm


def download_for_patches(backbone_name: str) -> tuple["nn.Module", dict[str, Any]]:
    """Return the same as `download_pretrained` for a vision transformer, to read its patches."""
    import torch

    timm = import_timm(backbone_name)
    outline = None
    with suppress(RuntimeError), torch.device("meta"):  # a RegNet cannot be built without values
        outline = timm.create_model(backbone_name.removeprefix(TIMM_PREFIX))
    is_transformer = isinstance(outline, timm.models.VisionTransformer)
    if outline is None or not (
        is_transformer and type(outline.patch_embed) is timm.layers.PatchEmbed
    ):
        raise InputError(
            f"{spell_option('defects', True)} reads the patches of a plain vision transformer, "
            f"which {backbone_name} is not. Leave out {spell_option('backbone')}."
        )
    net, header = download_pretrained(backbone_name, GRID * max(outline.patch_embed.patch_size))
    header["patch_blocks"] = middle_blocks(len(outline.blocks))
    header["layers"] = {PATCHES: N_PATCHES * outline.embed_dim, COLOURS: N_PATCHES * N_CHANNELS}
    return net, header


def download_pretrained(
    backbone_name: str, image_size: int | None
) -> tuple["nn.Module", dict[str, Any]]:
    """Return a pretrained network without its classifier, and its backbone header.

    The weights come from the Hugging Face hub or its cache. The preprocessing resizes the whole
    image, without a crop, to `image_size` or else to the network's default input size.
    """
    timm = import_timm(backbone_name)
    options = {"img_size": image_size} if image_size else {}
    try:
        net = timm.create_model(
            backbone_name.removeprefix(TIMM_PREFIX), pretrained=True, num_classes=0, **options
        )
    except Exception as error:  # the hub's client raises many types
        reason = summarize_error(error)
        raise InputError(
            f"The weights of {backbone_name} could not be downloaded ({reason}). "
            "Check the name and the connection."
        ) from error
    data_config = timm.data.resolve_model_data_config(net)
    data_config |= {"crop_pct": 1.0, "crop_mode": "squash"}
    if image_size:
        data_config["input_size"] = (3, image_size, image_size)
    return net, {"backbone": backbone_name, "input": data_config, "options": options}
