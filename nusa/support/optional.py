"""Tell the user what to install when a library is missing.

Two kinds of library can be missing: those of an extra, and those that the light distribution,
nusa-ood-skinny, leaves out. Code imports the second kind in the ordinary way, and each entry
point (the command, the public functions) is wrapped in `explain_missing_libraries`.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from nusa.support.errors import InputError

# What nusa-ood installs and nusa-ood-skinny does not. Each has the same name in pip and in Python.
FULL_INSTALL_ONLY = frozenset(
    {"filelock", "matplotlib", "numba", "psutil", "pyod", "torch", "torchvision"}
)

# What each extra installs, as pip names it.
EXTRAS = {
    "cluster": ("dask[distributed]",),
    "estimator": ("onnx", "onnxruntime", "skl2onnx"),
    "onnx": ("onnx", "onnxruntime"),
    "pretrained": ("timm", "onnx", "onnxruntime"),
    "serve": ("onnxruntime", "tokenizers<1"),
    "tables": ("openpyxl", "pyarrow"),
    "text": ("sentence-transformers", "onnx", "onnxruntime"),
}


class MissingLibraryError(InputError, ImportError):
    """A library is not installed. The message says how to install it."""


@contextmanager
def explain_missing_libraries() -> Iterator[None]:
    """Turn a failed import of a library of the full install into a `MissingLibraryError`.

    Use it in a `with` statement, or as the decorator `@explain_missing_libraries()`.
    """
    try:
        yield
    except ModuleNotFoundError as error:
        library = (error.name or "").partition(".")[0]
        if library not in FULL_INSTALL_ONLY:
            raise
        raise MissingLibraryError(
            f"This needs {library}, which is not installed. To get every command and method, "
            'install the full nusa-ood ("pip install ." in a checkout). '
            f"To add only this library: pip install {library}"
        ) from None


def import_optional(module: str, extra: str, purpose: str) -> Any:
    """Import and return a module that an extra installs.

    Parameters
    ----------
    module : str
        The module's full name, such as "pyarrow.parquet".
    extra : str
        The extra that installs it, such as "tables".
    purpose : str
        What needs it, such as "Reading Parquet". This begins the error message.
    """
    try:
        return import_module(module)
    except ImportError as error:
        raise MissingLibraryError(missing_extra(extra, purpose)) from error


def is_installed(library: str) -> bool:
    """Return whether a library can be imported, without the time that importing it takes."""
    if library in sys.modules:
        return sys.modules[library] is not None
    with suppress(ImportError):
        return find_spec(library) is not None
    return False


def missing_extra(extra: str, purpose: str) -> str:
    """Return the message that `purpose` needs an extra, with the command that installs it."""
    # Name the packages: `pip install ".[tables]"` would add torch to a light install.
    packages = " ".join(map(_quoted_for_shell, EXTRAS[extra]))
    return f"{purpose} needs the extra '{extra}'. Install it with: pip install {packages}"


def _quoted_for_shell(requirement: str) -> str:
    """Return the requirement, in the double quotes that every shell takes if it needs any."""
    return f'"{requirement}"' if {"[", "<"} & set(requirement) else requirement
