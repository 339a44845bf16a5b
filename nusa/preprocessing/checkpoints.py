"""Read the weights in a user's checkpoint, as training scripts save them. No code in it is run."""

import warnings
import zipfile
from argparse import Namespace
from collections import OrderedDict
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from nusa.support.errors import InputError, format_names, spell_option
from nusa.support.logger import ProgressLogger

Weights = dict[str, Tensor]

STATE_DICT_KEYS = ("state_dict", "model_state_dict", "model", "net")  # as training scripts save it
WRAPPERS = frozenset({"module", "_orig_mod", "model"})  # DataParallel, torch.compile, Lightning
# Older checkpoints lack this count of batch norm, which inference does not use.
UNUSED_BUFFER = "num_batches_tracked"
MAX_KEYS_LISTED = 3

# Harmless values that training scripts also save: their flags, and metrics as NumPy numbers.
NUMPY_TYPES = ("bool", "uint8", "int32", "uint32", "int64", "float16", "float32", "float64")
NUMPY_UNPICKLERS: list[Any] = [np.float64().__reduce__()[0], np.zeros(0).__reduce__()[0]]
SAFE_GLOBALS: list[Any] = [
    Namespace,
    np.dtype,
    np.ndarray,
    *(type(np.dtype(name)) for name in NUMPY_TYPES),
    *NUMPY_UNPICKLERS,
    # The names that NumPy 1 gave them.
    *((function, f"numpy.core.multiarray.{function.__name__}") for function in NUMPY_UNPICKLERS),
]


class _Placeholder:
    """Takes the place of any other class or function in a checkpoint, which is not imported."""

    def __new__(cls, *arguments: Any) -> Any:
        return OrderedDict()  # torch lets a file give this both items and attributes


def read_state_dict(path: Path) -> Weights:
    """Return the `state_dict` in a checkpoint: at its top level, or under one of its keys."""
    contents = _load_without_running_code(path)
    if _is_state_dict(contents):
        return dict(contents)
    entries = contents if isinstance(contents, Mapping) else {}
    nested = {key: value for key, value in entries.items() if _is_state_dict(value)}
    keys = [key for key in STATE_DICT_KEYS if key in nested][:1] or list(nested)
    if not keys:
        raise InputError(
            f"{path} holds no state_dict. A whole pickled network is not read, because that would "
            "run code. Save the network's state_dict(), with torch.save or as safetensors."
        )
    if len(keys) > 1:
        raise InputError(
            f"{path} holds weights under several keys: {format_names(keys)}. Save only those of "
            "the network, or put them under the key state_dict."
        )
    return dict(nested[keys[0]])


def without_prefix(
    weights: Weights, net: nn.Module, checkpoint: Path, logger: ProgressLogger
) -> Weights:
    """Return the weights under the names that `net` gives them, if they were saved in a wrapper."""
    prefixes = _prefixes_with_all(_needed_keys(net), weights)
    prefixes = [prefix for prefix in prefixes if _is_of_wrappers(prefix)] or prefixes
    if len(prefixes) > 1:
        raise InputError(
            f"{checkpoint} holds several such networks, under the prefixes "
            f"{format_names(map(repr, prefixes))}. Save the state_dict() of one."
        )
    if not prefixes:  # the weights do not match, and `load_weights` is to say how
        return _without_wrappers(weights)
    [prefix] = prefixes
    if others := [key for key in weights if not key.startswith(prefix)]:
        logger.warning(
            f"{checkpoint}: only the weights under '{prefix}' are used, and not "
            f"{format_names(others, MAX_KEYS_LISTED)}."
        )
    return {key.removeprefix(prefix): weights[key] for key in weights if key.startswith(prefix)}


def load_weights(net: nn.Module, weights: Weights, name: str, checkpoint: Path) -> None:
    """Copy the weights into `net`, or raise `InputError` unless they have its keys and shapes."""
    shapes = {key: tuple(tensor.shape) for key, tensor in net.state_dict().items()}
    if missing := [key for key in _needed_keys(net) if key not in weights]:
        keys = format_names(missing, MAX_KEYS_LISTED)
        raise InputError(f"{checkpoint} does not match {name}: it lacks {keys}.")
    if unexpected := [key for key in weights if key not in shapes]:
        keys = format_names(unexpected, MAX_KEYS_LISTED)
        raise InputError(f"{checkpoint} does not match {name}: it also has {keys}.")
    for key, tensor in weights.items():
        if tuple(tensor.shape) != shapes[key]:
            raise InputError(
                f"{checkpoint}: {key} has shape {tuple(tensor.shape)}, but {name} needs "
                f"{shapes[key]}. Set a transformer's input size with "
                f"{spell_option('image_size')}. For another architecture or number of classes, "
                f"build it in a function, and pass {spell_option('backbone', 'FILE.py:NAME')}."
            )
    net.load_state_dict(weights, strict=False)


def _needed_keys(net: nn.Module) -> list[str]:
    return [key for key in net.state_dict() if not key.endswith(UNUSED_BUFFER)]


def _prefixes_with_all(needed: list[str], present: Collection[str]) -> list[str]:
    """Return each prefix under which all of the needed keys are present."""
    candidates = [key.removesuffix(needed[0]) for key in present if key.endswith(needed[0])]
    return [prefix for prefix in candidates if all(prefix + key in present for key in needed)]


def _is_of_wrappers(prefix: str) -> bool:
    return WRAPPERS.issuperset(filter(None, prefix.split(".")))


def _without_wrappers(weights: Weights) -> Weights:
    for wrapper in WRAPPERS:
        prefix = f"{wrapper}."
        if all(key.startswith(prefix) for key in weights):
            return _without_wrappers({key.removeprefix(prefix): weights[key] for key in weights})
    return weights


def _is_state_dict(contents: object) -> bool:
    if not isinstance(contents, Mapping) or not contents:
        return False
    return all(isinstance(key, str) and torch.is_tensor(value) for key, value in contents.items())


def _load_without_running_code(path: Path) -> Any:
    if not path.is_file():
        raise InputError(f"{spell_option('weights', str(path))}: no such file.")
    try:
        if path.suffix.lower() == ".safetensors":
            return load_file(path)
        safe_globals = torch.serialization.safe_globals
        with warnings.catch_warnings(action="ignore"), safe_globals(SAFE_GLOBALS):
            others = []
            if zipfile.is_zipfile(path):  # torch cannot list the names in its older format
                others = torch.serialization.get_unsafe_globals_in_checkpoint(path)
            with safe_globals([(_Placeholder, name) for name in others]):
                return torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # a damaged pickle can raise nearly any type
        raise InputError(
            f"{path} is damaged, or holds more than weights. Save only the network's "
            "state_dict(), with torch.save or as safetensors."
        ) from error
