"""Build the network that a user names as `FILE.py:NAME`.

Only a path that the user gives is imported, never one that is read from a file.
"""

import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType

from torch import nn

from nusa.preprocessing.embedder import summarize_error
from nusa.support.errors import InputError, did_you_mean, spell_option

MODULE_NAME = "nusa_backbone"


def build_from_file(name: str) -> nn.Module:
    """Return the module that the class or function NAME in FILE.py gives, without arguments."""
    file, _, attribute = name.rpartition(":")
    path = Path(file)
    if not path.is_file():
        raise InputError(f"{spell_option('backbone', name)}: there is no file {path}.")
    with _as_a_script(path):
        with _explain_failure(f"{path} cannot be imported", path):
            definitions = _execute(path)
        if attribute not in definitions:
            own = [key for key, value in definitions.items() if _is_defined_in_file(value)]
            raise InputError(f"{path} defines no '{attribute}'. {did_you_mean(attribute, own)}")
        definition = definitions[attribute]
        if isinstance(definition, nn.Module):
            return _unwrapped(definition)
        with _explain_failure(f"{attribute}() in {path}, which gets no arguments, failed", path):
            net = definition()  # type: ignore[operator]
    if not isinstance(net, nn.Module):
        raise InputError(f"{name} gives a {type(net).__name__}, and not a torch.nn.Module.")
    return _unwrapped(net)


def _execute(path: Path) -> dict[str, object]:
    module = ModuleType(MODULE_NAME)
    module.__file__ = str(path)
    sys.modules[MODULE_NAME] = module  # a dataclass looks its module up
    exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(module))
    return vars(module)


def _is_defined_in_file(value: object) -> bool:
    return getattr(value, "__module__", None) == MODULE_NAME


def _unwrapped(net: nn.Module) -> nn.Module:
    """Return the network within DataParallel or `torch.compile`, whose layers can be read."""
    if isinstance(net, nn.DataParallel):
        return _unwrapped(net.module)
    inner = getattr(net, "_orig_mod", None)
    return net if inner is None else _unwrapped(inner)


@contextmanager
def _as_a_script(path: Path) -> Iterator[None]:
    """Let the file import from its own and the working directory, and hide nusa's arguments."""
    search_path, arguments = sys.path, sys.argv
    sys.path = [str(path.resolve().parent), *search_path, str(Path.cwd())]
    sys.argv = [str(path)]
    try:
        yield
    finally:
        sys.path, sys.argv = search_path, arguments


@contextmanager
def _explain_failure(what: str, path: Path) -> Iterator[None]:
    try:
        yield
    except (Exception, SystemExit) as error:  # a user's code may raise anything
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == str(path)]
        place = f" at line {lines[-1]}" if lines else ""
        raise InputError(
            f"{what}{place}: {type(error).__name__}: {summarize_error(error)}"
        ) from error
