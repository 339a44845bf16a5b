"""Build the object that a user names as `FILE.py:NAME`, such as a network or an estimator.

Only a path that the user gives is imported, never one that is read from a file.
"""

import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

from nusa.support.errors import InputError, did_you_mean, spell_option

MODULE_NAME = "nusa_user_code"
MAX_ERROR_LENGTH = 300  # characters


def build_from_file(name: str, option: str, is_built: Callable[[Any], bool]) -> Any:
    """Return what the class or function NAME in FILE.py gives, without arguments.

    If `is_built` is true of NAME, it is returned as it is. `option` is for messages.
    """
    file, _, attribute = name.rpartition(":")
    path = Path(file)
    if path.suffix != ".py":
        raise InputError(f"{spell_option(option, name)} must have the form FILE.py:NAME.")
    if not path.is_file():
        raise InputError(f"{spell_option(option, name)}: there is no file {path}.")
    with _as_a_script(path):
        with _explain_failure(f"{path} cannot be imported", path):
            definitions = _execute(path)
        if attribute not in definitions:
            own = [k for k, v in definitions.items() if _is_defined_in_file(v) or is_built(v)]
            raise InputError(f"{path} defines no '{attribute}'. {did_you_mean(attribute, own)}")
        definition = definitions[attribute]
        if is_built(definition):
            return definition
        with _explain_failure(f"{attribute}() in {path}, which gets no arguments, failed", path):
            return definition()


def describe_error(error: BaseException) -> str:
    """Return the start of an error from a user's code, with any key that was not found."""
    text = " ".join(str(error).split())[:MAX_ERROR_LENGTH].rstrip(".:")
    key = f" ({error.__cause__})" if isinstance(error.__cause__, KeyError) else ""
    return f"{type(error).__name__}: {text}{key}."


def _execute(path: Path) -> dict[str, Any]:
    module = ModuleType(MODULE_NAME)
    module.__file__ = str(path)
    sys.modules[MODULE_NAME] = module  # a dataclass looks its module up
    exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(module))
    return vars(module)


def _is_defined_in_file(value: object) -> bool:
    return getattr(value, "__module__", None) == MODULE_NAME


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
        raise InputError(f"{what}{place}: {describe_error(error)}") from error
