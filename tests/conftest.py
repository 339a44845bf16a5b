import os
from pathlib import Path

import psutil
import pytest
from hypothesis import HealthCheck, settings

from support import blobs, save_features

settings.register_profile(
    "seeded",
    derandomize=True,
    max_examples=60,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("NUSA_CACHE", str(tmp_path.with_name(f"{tmp_path.name}-cache")))


@pytest.fixture(autouse=True)
def files_as_on_windows(monkeypatch):
    """There a file that is open can be neither renamed, nor renamed over, nor removed."""

    def refusing(operation):
        def checked(*paths, **options):
            held = {file.path for file in psutil.Process().open_files()}
            if held & {os.path.realpath(path) for path in paths}:
                raise PermissionError(13, "The file is in use", str(paths[-1]))
            return operation(*paths, **options)

        return checked

    for name in ("replace", "unlink"):
        monkeypatch.setattr(Path, name, refusing(getattr(Path, name)))


@pytest.fixture
def tiny_timm(monkeypatch):
    """The option for a small timm network, with seeded weights in place of a download."""
    import timm
    import torch

    def untrained(name, create=timm.create_model, **options):
        torch.manual_seed(0)
        return create(name, **options | {"pretrained": False})

    monkeypatch.setattr(timm, "create_model", untrained)
    return "timm:test_resnet"


@pytest.fixture
def features(tmp_path):
    """A small feature file with five classes."""
    return save_features(tmp_path / "blobs.npz", blobs())


@pytest.fixture
def nusa(capsys, monkeypatch):
    """Runs the command in this process, and returns its status, stdout and stderr."""
    from nusa_cli.main import main

    def call(*words):
        capsys.readouterr()
        monkeypatch.setattr("sys.argv", ["nusa", *map(str, words)])
        with pytest.raises(SystemExit) as stop:
            main()
        out, err = capsys.readouterr()
        code = stop.value.code
        return (1, out, err + code) if isinstance(code, str) else (code or 0, out, err)

    return call


@pytest.fixture
def program():
    """Finds a program that a test needs. Without it the test skips, or in CI fails."""
    import shutil

    def find(*names):
        if path := next(filter(None, map(shutil.which, names)), None):
            return path
        if os.environ.get("NUSA_REQUIRE_PROGRAMS"):
            pytest.fail(f"{names[0]} is not installed")
        pytest.skip(f"{names[0]} is not installed")

    return find
