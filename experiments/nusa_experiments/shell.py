"""Write a command so that it can be pasted into this system's shell."""

import os
import shlex
import subprocess


def nusa_command(*words: str) -> str:
    join = subprocess.list2cmdline if os.name == "nt" else shlex.join
    return join(["nusa", *words])
