"""Load and identify a sentence-transformers model, and run it with torch."""

import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from nusa.support.arrays import Array
from nusa.support.devices import choose_device, float32_kernels
from nusa.support.errors import InputError, spell_option, summarize_error
from nusa.support.hashing import hash_arrays
from nusa.support.optional import import_optional

if TYPE_CHECKING:
    from torch import Tensor

# It is short, so that a prompt changes its embedding by much more than the tolerance.
PROBE_TEXT = "Is the Café open at 9?"
PROBE_DECIMALS = 4
PROBE_TOLERANCE = 0.02  # relative to the embedding's length; above the rounding of 16-bit floats


class TokenNetwork:
    """A model as a function from token ids to its embedding and its mean-pooled middle layer.

    The middle layer is the output of the first half of the transformer's blocks: block 3 of 6.
    """

    def __init__(self, model: Any) -> None:
        from torch import nn

        self.model = model.eval()
        config = getattr(getattr(model[0], "auto_model", None), "config", None)
        n_blocks = getattr(config, "num_hidden_layers", 0)
        stacks = [
            module
            for module in model.modules()
            if isinstance(module, nn.ModuleList) and len(module) == n_blocks > 1
        ]
        if not stacks:
            raise InputError("It has no middle layer.")
        self._middle_block = stacks[0][n_blocks // 2 - 1]

    def forward(self, input_ids: "Tensor", attention_mask: "Tensor") -> list["Tensor"]:
        """Return the embedding and the middle layer of each row of tokens."""
        outputs = []
        with self._middle_block.register_forward_hook(lambda _, __, out: outputs.append(out)):
            features = self.model({"input_ids": input_ids, "attention_mask": attention_mask})
        states = outputs[0][0] if isinstance(outputs[0], tuple) else outputs[0]
        mask = attention_mask.unsqueeze(-1).to(states.dtype)
        return [features["sentence_embedding"], (states * mask).sum(dim=1) / mask.sum(dim=1)]

    def run(self, inputs: Mapping[str, Array]) -> list[Array]:
        """Return `forward` for NumPy arrays, as `StoredGraph.run` does."""
        import torch

        tensors = {
            name: torch.from_numpy(ids).to(self.model.device) for name, ids in inputs.items()
        }
        with torch.no_grad(), float32_kernels():
            return [output.float().cpu().numpy() for output in self.forward(**tensors)]


def make_probe(model: Any) -> dict[str, Any]:
    """Return a text and its embedding, which shows the model's pooling and prompts."""
    embedding = _embed_one(model, PROBE_TEXT).round(PROBE_DECIMALS)
    return {"text": PROBE_TEXT, "embedding": embedding.tolist()}


def load_verified_model(header: Mapping[str, Any], device: str) -> Any:
    """Load the model that a `TextEncoder`'s header names, if it has that hash and probe."""
    name = header["sentences"]
    model = load_model(name, header["revision"], device)
    remedy = f"Give a copy of the original with {spell_option('backbone')}, or fit again."
    if hash_model(model) != header["weights"]:
        raise InputError(
            f"The weights of {name} differ from those that the model was fitted with. {remedy}"
        )
    if "probe" in header and not _reproduces(model, header["probe"]):
        raise InputError(
            f"{name} has the weights that the model was fitted with, but other pooling, "
            f"normalisation or prompts: it embeds a test sentence differently. {remedy}"
        )
    return model


def load_model(name: str, revision: str | None, device: str) -> Any:
    """Return the model, without using the network if the hub's local cache has it."""
    sentence_transformers = import_optional("sentence_transformers", "text", "Reading text")
    logging = import_optional("transformers.utils.logging", "text", "Reading text")
    device_name = str(choose_device(device))
    had_progress_bar = logging.is_progress_bar_enabled()
    logging.disable_progress_bar()
    try:
        with suppress(Exception):  # what an interrupted download has left out is fetched below
            if _is_cached(name, revision):
                return sentence_transformers.SentenceTransformer(
                    name, revision=revision, device=device_name, local_files_only=True
                )
        return sentence_transformers.SentenceTransformer(
            name, revision=revision, device=device_name
        )
    except Exception as error:  # the hub's client raises many types
        reason = summarize_error(error)
        raise InputError(
            f"The sentence model {name} could not be loaded ({reason}). Check the name and the "
            f"connection, or give its folder with {spell_option('backbone')}."
        ) from error
    finally:
        if had_progress_bar:
            logging.enable_progress_bar()


def cached_revision(name: str) -> str | None:
    """Return the commit of the model in the hub's local cache."""
    from huggingface_hub import try_to_load_from_cache

    config_path = try_to_load_from_cache(name, "config.json")  # .../snapshots/COMMIT/config.json
    return Path(config_path).parent.name if isinstance(config_path, str) else None


def hash_model(model: Any) -> str:
    """Return a hash of the weights, the vocabulary and the maximum sequence length."""
    weights = [tensor.float().cpu().numpy() for tensor in model.state_dict().values()]
    # Layer names are left out, because they change between releases of the library.
    weight_hashes = sorted(hash_arrays({"": array}) for array in weights)
    vocabulary = sorted(model.tokenizer.get_vocab().items())
    return hash_arrays({}, json.dumps([weight_hashes, vocabulary, model.max_seq_length]))


def _is_cached(name: str, revision: str | None) -> bool:
    """Return whether the hub's local cache has the model's list of modules, or knows it has none.

    Without that list, the library would quietly use mean pooling in place of the model's own.
    """
    from huggingface_hub import try_to_load_from_cache

    if Path(name).is_dir():
        return False
    return try_to_load_from_cache(name, "modules.json", revision=revision) is not None


def _embed_one(model: Any, text: str) -> Array:
    return model.encode([text], show_progress_bar=False)[0].astype(float)


def _reproduces(model: Any, probe: dict[str, Any]) -> bool:
    """Return whether the model gives the probe's text its stored embedding."""
    expected = np.array(probe["embedding"])
    found = _embed_one(model, probe["text"])
    if found.shape != expected.shape:
        return False
    return bool(np.linalg.norm(found - expected) <= PROBE_TOLERANCE * np.linalg.norm(expected))
