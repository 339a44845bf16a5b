"""Write a command so that it can be pasted into this system's shell."""

import os
import shlex
import subprocess
from collections.abc import Mapping
from typing import Any


def nusa_command(*words: str) -> str:
    join = subprocess.list2cmdline if os.name == "nt" else shlex.join
    return join(["nusa", *words])


def as_flags(options: Mapping[str, Any]) -> list[str]:
    """The words that give a command these settings."""
    from nusa.io.options import format_list

    words = []
    for key, value in options.items():
        flag = f"--{key.replace('_', '-')}"
        if isinstance(value, dict):
            words += [word for name, path in value.items() for word in (flag, f"{name}={path}")]
        elif isinstance(value, list | tuple):
            words += [flag, format_list(value)]
        elif value is True:
            words.append(flag)
        elif value is not None and value is not False:
            words += [flag, str(value)]
    return words
