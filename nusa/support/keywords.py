"""Answer a mistyped keyword argument with the right name, as the commands do for a flag."""

import functools
import inspect
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from nusa.support.errors import InputError, did_you_mean

P = ParamSpec("P")
R = TypeVar("R")


def suggests_keywords(function: Callable[P, R]) -> Callable[P, R]:
    """Decorate a function, so that an unknown keyword raises an `InputError` with a hint."""
    names = [name for name in inspect.signature(function).parameters if name not in ("self", "cls")]

    @functools.wraps(function)
    def checked(*args: P.args, **kwargs: P.kwargs) -> R:
        for key in kwargs:
            if key not in names:
                hint = did_you_mean(key, names)
                raise InputError(f"{function.__qualname__}: unknown key '{key}'. {hint}")
        return function(*args, **kwargs)

    return checked
