"""The two distributions, their version floors, and what happens when a library is missing."""

import re
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from nusa import InputError, Model
from nusa.support.optional import EXTRAS, FULL_INSTALL_ONLY, explain_missing_libraries
from support import ROOT, mixed_trees

FULL = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))
SKINNY = tomllib.loads((ROOT / "skinny/pyproject.toml").read_text(encoding="utf-8"))
FULL_EXTRAS = FULL["project"]["optional-dependencies"]
FIXTURES = ROOT / "tests/fixtures/v2"

HEAVY_LIBRARIES = {"matplotlib", "numba", "pyod", "torch", "torchvision"}
EXTRA_MODULES = {"distributed", "onnxruntime", "pytorch_ood", "sentence_transformers", "timm"}
NOT_IN_SKINNY = FULL_INSTALL_ONLY | EXTRA_MODULES

# Makes the libraries look uninstalled: to `import`, to `find_spec` and to `importlib.metadata`.
HIDE_LIBRARIES = f"""
import sys
from importlib.machinery import PathFinder

HIDDEN = {set(NOT_IN_SKINNY)!r}

class SkinnyFinder(PathFinder):
    @classmethod
    def find_spec(cls, name, path=None, target=None):
        return None if name in HIDDEN else super().find_spec(name, path, target)

    @staticmethod
    def find_distributions(context):
        return () if context.name in HIDDEN else PathFinder.find_distributions(context)

sys.meta_path[sys.meta_path.index(PathFinder)] = SkinnyFinder
"""

RUN_COMMAND = "from nusa_cli.main import main; main()"
TABLE_COMMANDS = [
    "fit --features trees.csv --device cpu --out model.safetensors",
    "predict model.safetensors trees.csv --why --out predictions.csv",
    "review model.safetensors trees.csv --out review",
]


def run_python(code, *arguments):
    command = [sys.executable, "-c", code, *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def run_as_skinny(command):
    arguments = [word.format(fixtures=FIXTURES) for word in shlex.split(command)]
    return run_python(HIDE_LIBRARIES + RUN_COMMAND, *arguments)


def pinned_versions(file):
    lines = (ROOT / file).read_text(encoding="utf-8").splitlines()
    pins = [line.split("==") for line in lines if not line.startswith("#")]
    return {canonicalize_name(name): version for name, version in pins}


def user_requirements():
    """Return the requirements of nusa-ood and of all its extras but `dev`."""
    texts = [text for extra in EXTRAS for text in FULL_EXTRAS[extra]]
    return [Requirement(text) for text in FULL["project"]["dependencies"] + texts]


@pytest.fixture
def trees_csv():
    mixed_trees().to_csv("trees.csv", index=False)


def test_skinny_has_the_full_dependencies_without_the_heavy_ones():
    full = FULL["project"]["dependencies"]
    light = [text for text in full if Requirement(text).name not in FULL_INSTALL_ONLY]
    assert SKINNY["project"]["dependencies"] == light


def test_the_full_install_has_every_library_that_the_messages_promise():
    names = {Requirement(text).name for text in FULL["project"]["dependencies"]}
    assert names >= FULL_INSTALL_ONLY


def test_skinny_has_no_heavy_dependency():
    names = {Requirement(text).name for text in SKINNY["project"]["dependencies"]}
    assert names.isdisjoint(HEAVY_LIBRARIES)


def test_skinnys_extras_are_those_of_the_full_distribution():
    assert SKINNY["project"]["optional-dependencies"].items() <= FULL_EXTRAS.items()


@pytest.mark.parametrize("key", ["license", "requires-python", "scripts"])
def test_both_distributions_have_the_same_metadata(key):
    assert SKINNY["project"][key] == FULL["project"][key]


def test_both_distributions_have_the_same_licence_file():
    assert (ROOT / "skinny/LICENSE").read_bytes() == (ROOT / "LICENSE").read_bytes()


def test_both_distributions_have_the_same_packages():
    full = FULL["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
    skinny = SKINNY["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
    assert skinny == [Path(package).name for package in full]


def test_the_messages_name_the_packages_of_each_extra():
    declared = {
        extra: tuple(re.sub(r">=[\d.]+,?", "", text) for text in texts)
        for extra, texts in FULL_EXTRAS.items()
        if extra != "dev"
    }
    assert declared == EXTRAS


@pytest.mark.parametrize("requirement", user_requirements(), ids=str)
def test_constraints_min_pins_each_floor(requirement):
    [floor] = (bound for bound in requirement.specifier if bound.operator == ">=")
    pinned = pinned_versions("constraints-min.txt")[requirement.name]
    assert pinned in Requirement(f"{requirement.name}=={floor.version}").specifier


@pytest.mark.parametrize("command", TABLE_COMMANDS, ids=lambda command: command.split()[0])
def test_commands_on_a_table_import_no_heavy_library(command, nusa, trees_csv):
    nusa(*TABLE_COMMANDS[0].split())
    list_modules = "import atexit, sys; atexit.register(lambda: print(*sys.modules));"
    result = run_python(list_modules + RUN_COMMAND, *command.split())
    assert result.returncode == 0, result.stderr
    imported = set(result.stdout.splitlines()[-1].split())
    assert "nusa" in imported
    assert imported & (HEAVY_LIBRARIES | {"nusa_experiments"}) == set()


def test_skinny_fits_predicts_and_reviews_a_table(trees_csv):
    for command in TABLE_COMMANDS:
        result = run_as_skinny(command)
        assert result.returncode == 0, result.stderr
    assert Path("review/review.html").exists()


@pytest.mark.parametrize(
    ("command", "advice"),
    [
        ("run --features trees.csv", "install the full nusa-ood"),
        ("report somewhere", "install the full nusa-ood"),
        ("extract-features", "install the full nusa-ood"),
        ("null-noise", "install the full nusa-ood"),
        ("fit --features trees.csv --method knn --out m.safetensors", "pip install numba"),
        ("fit --features trees.csv --method energy --out m.safetensors", "pip install numba"),
        ("fit --features trees.csv --text bark --out m.safetensors", "pip install sentence-"),
        ("predict {fixtures}/models/nusa.safetensors {fixtures}/new.csv", "pip install torch"),
        (
            "predict {fixtures}/photos/wrn-model.safetensors {fixtures}/photos/new",
            "pip install torch",
        ),
        ("export {fixtures}/models/msp.safetensors --out m.onnx", "pip install onnx onnxruntime"),
    ],
)
def test_a_command_names_the_missing_library(command, advice, trees_csv):
    result = run_as_skinny(command)
    assert result.returncode == 1
    assert "Traceback" not in result.stderr
    [message] = [line for line in result.stderr.splitlines() if line.startswith("Error:")]
    assert advice in message


@pytest.mark.parametrize("error_class", [InputError, ImportError])
def test_a_missing_library_is_both_an_input_error_and_an_import_error(error_class):
    with pytest.raises(error_class, match=r"pip install torch$"), explain_missing_libraries():
        raise ModuleNotFoundError(name="torch.nn")


def test_tokenizers_of_release_1_is_refused_with_the_command_that_replaces_it(monkeypatch):
    monkeypatch.setattr("tokenizers.Tokenizer", object)  # which has no `encode` either
    with pytest.raises(InputError, match='pip install onnxruntime "tokenizers<1"'):
        Model.load(ROOT / "tests/fixtures/v3/text/long.safetensors", device="cpu").predict(["w1"])


def test_another_missing_module_keeps_its_own_error():
    with pytest.raises(ModuleNotFoundError, match="a_users_module"), explain_missing_libraries():
        import a_users_module  # noqa: F401


@pytest.mark.parametrize(
    ("statement", "library"),
    [
        ("from nusa import WithNuSA", "torch"),
        ("from nusa_experiments import compare", "pip install"),
        ("nusa.make_detector('knn').fit(x).outlier_score(x)", "numba"),
        ("nusa.make_detector('energy').fit(x, y)", "numba"),
        ("nusa.make_detector('iforest').fit(x)", "pip install"),
        ("nusa.NuSAClassifier().fit(x, y)", "numba"),
        ("nusa.Model.fit(x, y, method='energy')", "numba"),
        ("nusa.Model.load(f'{v2}/models/nusa.safetensors').predict(f'{v2}/new.csv')", "torch"),
        ("photo_model().predict(f'{v2}/photos/new')", "torch"),
        ("photo_model().review(f'{v2}/photos/new')", "torch"),
        ("list(photo_model().stream(f'{v2}/photos/new'))", "torch"),
    ],
)
def test_python_names_the_missing_library(statement, library):
    program = f"""
import numpy as np, nusa
v2 = {str(FIXTURES)!r}
x = np.random.default_rng(0).normal(size=(300, 40))
y = np.arange(300) % 3
photo_model = lambda: nusa.Model.load(v2 + "/photos/wrn-model.safetensors")
try:
    {statement}
except nusa.InputError as error:
    print(error)
"""
    result = run_python(HIDE_LIBRARIES + program)
    assert result.returncode == 0, result.stderr
    assert library in result.stdout
