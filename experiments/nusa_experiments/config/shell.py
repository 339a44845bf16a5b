"""Format `nusa` commands so that the user can paste them into a shell."""

import os
import shlex
import subprocess
from collections.abc import Mapping
from typing import Any

from nusa.io.options import format_list


def nusa_command(*arguments: str) -> str:
    """Return the command line `nusa ARGUMENTS`, quoted for this system's shell."""
    join = subprocess.list2cmdline if os.name == "nt" else shlex.join
    return join(["nusa", *arguments])


def as_flags(options: Mapping[str, Any]) -> list[str]:
    """Return the command-line arguments that set these options; None and False give none."""
    arguments = []
    for key, value in options.items():
        flag = f"--{key.replace('_', '-')}"
        if isinstance(value, dict):
            for name, path in value.items():
                arguments += [flag, f"{name}={path}"]
        elif isinstance(value, list | tuple):
            arguments += [flag, format_list(value)]
        elif value is True:
            arguments.append(flag)
        elif value is not None and value is not False:
            arguments += [flag, str(value)]
    return arguments
