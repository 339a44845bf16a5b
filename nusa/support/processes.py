"""Start worker processes that leave Ctrl-C to their parent, and that end with it."""

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType


def can_have_workers() -> bool:
    """Return False in a worker of `multiprocessing.Pool`, which may not start processes."""
    return not multiprocessing.current_process().daemon


def can_fork() -> bool:
    """Return whether workers can be forked. Windows cannot fork, and on macOS it is unsafe."""
    return sys.platform == "linux" and can_have_workers()


@contextmanager
def starting_workers() -> Iterator[None]:
    """Let processes that start in this block ignore Ctrl-C, and not run the user's script again."""
    with _ignore_ctrl_c(), _hide_main_module():
        yield


def follow_parent() -> None:
    """In a worker: ignore Ctrl-C, and exit when the parent ends, even if that is killed."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, daemon=True).start()


@contextmanager
def _ignore_ctrl_c() -> Iterator[None]:
    """Ignore Ctrl-C. A process spawned meanwhile inherits that, even while it is importing."""
    if threading.current_thread() is not threading.main_thread():  # only it may set handlers
        yield
        return
    handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)


@contextmanager
def _hide_main_module() -> Iterator[None]:
    main_module = sys.modules["__main__"]
    sys.modules["__main__"] = ModuleType("__main__")
    try:
        yield
    finally:
        sys.modules["__main__"] = main_module


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
