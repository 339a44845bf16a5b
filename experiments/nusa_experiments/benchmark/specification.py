"""What a benchmark consists of, as a preset or a user's YAML file describes it."""

from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field

from nusa.io.options import Names
from nusa.settings.settings import ClassLists
from nusa.settings.yaml_file import parse_yaml
from nusa.support.config import Config
from nusa.support.errors import InputError, did_you_mean, format_names

PRESET_FOLDER = Path(__file__).with_name("presets")
PRESETS = tuple(sorted(path.stem for path in PRESET_FOLDER.glob("*.yaml")))
SPLITS = ("train", "val", "test", "val_ood")


class Source(Config):
    """Where a set of images is.

    Attributes
    ----------
    path : str, optional
        A folder or an image list, relative to the root, or `torchvision:NAME`. Without it the set
        is missing, and its group is partial.
    images : str, optional
        The folder that the paths in an image list start from, relative to the root.
    get : str
        Where to get the set, which is said if it is missing.
    """

    path: str | None = None
    images: str | None = None
    get: str = ""


def _as_sentences(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


class Specification(Config):
    """The contents of a benchmark's YAML file. docs/benchmark.md describes each key."""

    title: str
    train: Source
    val: Source | None = None
    test: Source
    val_ood: Source | None = None
    ood: dict[str, dict[str, Source]] = Field(default_factory=dict)  # by group, then by name
    known: ClassLists = ()
    get: str = ""
    notes: Annotated[tuple[str, ...], BeforeValidator(_as_sentences)] = ()
    methods: Names = ()
    parameters: dict[str, dict[str, Any]] = Field(default_factory=dict)
    # The preprocessing of a user's checkpoint, which `Extraction` validates.
    image_size: Any = None
    resize: Any = None
    mean: Any = None
    std: Any = None

    def with_class_splits(self, known: tuple[tuple[str, ...], ...]) -> Self:
        """Return a copy with the user's class splits, and a note if they replace others."""
        notes = self.notes
        if self.known and sorted(map(sorted, known)) != sorted(map(sorted, self.known)):
            notes += ("The class splits were given in place of the benchmark's own.",)
        return self.model_copy(update={"known": known, "notes": notes})


def load_specification(benchmark: str | Path) -> Specification:
    """Return the preset of this name, or the benchmark that this YAML file describes."""
    path = _find_file(str(benchmark))
    values = parse_yaml(path.read_bytes(), benchmark)
    if preset := values.pop("extends", None):
        if preset not in PRESETS:
            hint = did_you_mean(str(preset), PRESETS)
            raise InputError(f"{benchmark}: extends must name a preset. {hint}")
        inherited = parse_yaml(_find_file(preset).read_bytes(), preset)
        if values.keys() & {*SPLITS, "ood", "known"}:
            del inherited["title"]  # with other images it is no longer the published benchmark
        values = inherited | values

    for key in ("train", "test"):
        if key not in values:
            raise InputError(f"{benchmark} needs `{key}: SOURCE`, a folder or an image list.")
    for key in values.keys() & SPLITS:
        values[key] = _source(values[key], f"{benchmark}: {key}")
    values["ood"] = _ood_groups(values.get("ood", {}), f"{benchmark}: ood")
    return Specification.checked({"title": path.stem} | values, str(benchmark))


def _find_file(benchmark: str) -> Path:
    if benchmark in PRESETS:
        return PRESET_FOLDER / f"{benchmark}.yaml"
    if Path(benchmark).is_file():
        return Path(benchmark)
    raise InputError(
        f"{benchmark} is neither a YAML file nor a preset. The presets are {format_names(PRESETS)}."
    )


def _source(value: Any, where: str) -> Source:
    if isinstance(value, dict):
        return Source.checked(value, where)
    if isinstance(value, str | int):  # a folder may be named 2024
        return Source(path=str(value))
    raise InputError(f"{where} must be a folder, an image list or torchvision:NAME.")


def _ood_groups(groups: Any, where: str) -> dict[str, dict[str, Source]]:
    if not isinstance(groups, dict) or not all(
        isinstance(sets, dict) and sets for sets in groups.values()
    ):
        raise InputError(f"{where} must be `GROUP: {{NAME: SOURCE}}`, as in `far: {{SVHN: svhn}}`.")
    names = [str(name) for sets in groups.values() for name in sets]
    if repeated := sorted({name for name in names if names.count(name) > 1}):
        raise InputError(f"{where} has two sets named {repeated[0]}. Rename one.")
    return {
        str(group): {str(name): _source(value, f"{where}: {name}") for name, value in sets.items()}
        for group, sets in groups.items()
    }
