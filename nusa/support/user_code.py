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
            definitions = vars(execute_module(path.read_bytes(), MODULE_NAME, str(path)))
        if attribute not in definitions:
            own = [k for k, v in definitions.items() if _is_defined_in_file(v) or is_built(v)]
            raise InputError(f"{path} defines no '{attribute}'. {did_you_mean(attribute, own)}")
        definition = definitions[attribute]
        if is_built(definition):
            return definition
        with _explain_failure(f"{attribute}() in {path}, which gets no arguments, failed", path):
            return definition()


def execute_module(code: bytes, name: str, file: str | None = None) -> ModuleType:
    """Return the module that a user's code makes. Tracebacks show its `file`, or its name."""
    module = ModuleType(name)
    if file:
        module.__file__ = file
    sys.modules[name] = module  # a dataclass looks its module up
    exec(compile(code, file or name, "exec", dont_inherit=True), vars(module))
    return module


def failing_line(error: BaseException, is_users_file: Callable[[str], bool]) -> int | None:
    """Return the last line of a user's file that an error passed through, if there is one."""
    frames = traceback.extract_tb(error.__traceback__)
    return next((frame.lineno for frame in frames[::-1] if is_users_file(frame.filename)), None)


def describe_error(error: BaseException) -> str:
    """Return the start of an error from a user's code, with any key that was not found."""
    text = " ".join(str(error).split())[:MAX_ERROR_LENGTH].rstrip(".:")
    key = f" ({error.__cause__})" if isinstance(error.__cause__, KeyError) else ""
    return f"{type(error).__name__}: {text}{key}."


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
        line = failing_line(error, lambda file: file == str(path))
        place = f" at line {line}" if line else ""
        raise InputError(f"{what}{place}: {describe_error(error)}") from error
