"""Fixtures for all tests. Plain helpers and generated data are in `support.py`."""

import os
import shutil
from pathlib import Path

import psutil
import pytest
from hypothesis import HealthCheck, settings

from nusa import Model
from support import CommandResult, blobs, mixed_trees, save_features

# Hypothesis tries the same examples in every run, so that a failure can be repeated.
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
    """Run each test in an empty working directory, with an empty cache."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("NUSA_CACHE", str(tmp_path.with_name(f"{tmp_path.name}-cache")))


@pytest.fixture(autouse=True)
def files_as_on_windows(monkeypatch):
    """Make it an error to rename, replace or delete an open file, as it is on Windows."""

    def refuse_open_files(operation):
        def checked(*paths, **options):
            open_paths = {file.path for file in psutil.Process().open_files()}
            if open_paths & {os.path.realpath(path) for path in paths}:
                raise PermissionError(13, "The file is in use", str(paths[-1]))
            return operation(*paths, **options)

        return checked

    for name in ("replace", "unlink"):
        monkeypatch.setattr(Path, name, refuse_open_files(getattr(Path, name)))


@pytest.fixture
def tiny_timm(monkeypatch):
    """The `--backbone` value of a small timm network, which gets random weights, not a download."""
    import timm
    import torch

    create_model = timm.create_model

    def create_untrained_model(name, **options):
        torch.manual_seed(0)
        return create_model(name, **options | {"pretrained": False})

    monkeypatch.setattr(timm, "create_model", create_untrained_model)
    return "timm:test_resnet"


@pytest.fixture
def features(tmp_path):
    """The path of a small feature file with five classes."""
    return save_features(tmp_path / "blobs.npz", blobs())


@pytest.fixture(scope="session")
def trees_train():
    """The table that `trees_model` is fitted on. Tests must not change it."""
    return mixed_trees(450)[:300]


@pytest.fixture(scope="session")
def trees_model(trees_train):
    """The default model for a table of numbers, categories and missing values."""
    return Model.fit(trees_train, label="label", calibration_x=mixed_trees(600, seed=9))


@pytest.fixture
def trees_model_file(trees_model):
    """The name of a file in the working directory that holds `trees_model`."""
    trees_model.save("m.safetensors")
    return "m.safetensors"


@pytest.fixture
def nusa(capsys, monkeypatch):
    """A function that runs the `nusa` command in this process and returns a `CommandResult`."""
    from nusa_cli.main import main

    def run(*arguments):
        capsys.readouterr()  # discard earlier output
        monkeypatch.setattr("sys.argv", ["nusa", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        stdout, stderr = capsys.readouterr()
        code = stop.value.code
        if isinstance(code, str):  # Python would print this message and exit with status 1
            return CommandResult(status=1, stdout=stdout, stderr=stderr + code)
        return CommandResult(status=code or 0, stdout=stdout, stderr=stderr)

    return run


@pytest.fixture
def program():
    """A function that returns the path of the first of some programs that is installed.

    If none is, the test is skipped. It fails instead if NUSA_REQUIRE_PROGRAMS is set, as in CI.
    """

    def find(*names):
        for name in names:
            if path := shutil.which(name):
                return path
        if os.environ.get("NUSA_REQUIRE_PROGRAMS"):
            pytest.fail(f"{names[0]} is not installed")
        pytest.skip(f"{names[0]} is not installed")

    return find
