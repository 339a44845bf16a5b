"""Import an optional dependency, or name the extra that brings it."""

from importlib import import_module
from typing import Any

from nusa.support.errors import InputError


def import_optional(module: str, extra: str, purpose: str) -> Any:
    """The module, which `purpose` needs and the extra `extra` installs."""
    try:
        return import_module(module)
    except ImportError as error:
        raise InputError(missing_extra(extra, purpose)) from error


def missing_extra(extra: str, purpose: str) -> str:
    return f"{purpose} needs the extra '{extra}'. In a checkout: pip install \".[{extra}]\""
