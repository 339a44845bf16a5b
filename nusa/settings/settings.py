"""Every setting of the commands. Flags override a YAML file, which overrides these defaults."""

from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BeforeValidator, Field, PositiveFloat, PositiveInt

from nusa.detectors.registry import DEFAULT_METHOD
from nusa.io.options import DataOptions, NamedPaths, Names, parse_list
from nusa.settings.yaml_file import parse_yaml
from nusa.support.config import Config, Seed

SELECTORS = ("known", "unknown", "n_known", "n_unknown", "all")  # these choose the class splits
SUBSETS = ("first", "sample")  # these keep only some of the chosen class splits


def _as_class_lists(value: Any) -> Any:
    """Wrap a single list of classes: `[0, 2]` and `"0,2"` are one list, `[[0, 2], "1,3"]` two."""
    if not isinstance(value, list | tuple):
        return [value]
    holds_lists = all(isinstance(item, list | tuple) or "," in str(item) for item in value)
    return value if holds_lists else [value]


ClassLists = Annotated[tuple[Names, ...], BeforeValidator(_as_class_lists)]
Device = Annotated[str, Field(pattern=r"^(auto|cpu|mps|cuda(:[0-9]+)?)$")]
Intensity = Annotated[float, Field(le=1)]  # pixels go from 0 to 1, not to 255
ChannelMeans = Annotated[tuple[Intensity, Intensity, Intensity], BeforeValidator(parse_list)]
ChannelDeviations = Annotated[
    tuple[PositiveFloat, PositiveFloat, PositiveFloat], BeforeValidator(parse_list)
]
ConfigT = TypeVar("ConfigT", bound=Config)


class Selection(Config):
    """Which class splits a run covers. A class split says which classes are known."""

    known: ClassLists = ()
    unknown: ClassLists = ()
    n_known: int | None = None
    n_unknown: int | None = None
    all: bool = False
    first: PositiveInt | None = None
    sample: PositiveInt | None = None


class Experiment(Config):
    """Which methods run on each class split, and how."""

    methods: Names = ()  # if empty, "paper" for CIFAR-10 and "shortlist" for other data
    parameters: dict[str, dict[str, Any]] = Field(default_factory=dict)
    seed: Seed = 0
    repeats: int = Field(default=1, ge=1, le=1000)
    engine: Literal["fast", "reference"] = "fast"
    evaluate_on: Literal["test", "val"] = "test"


class Resources(Config):
    """The hardware that a run uses."""

    device: Device = "auto"
    workers: PositiveInt | None = None
    scheduler: str | None = None


class Extraction(Config):
    """The backbone and the images of `nusa extract-features`."""

    backbone: str | None = None
    epochs: PositiveInt = 30
    known: ClassLists = ()
    images_per_class: PositiveInt | None = None
    outside: NamedPaths = {}  # noqa: RUF012 (pydantic copies the default)
    # The preprocessing that a user's network expects.
    image_size: int | None = Field(default=None, ge=8, le=4096)
    resize: int | None = Field(default=None, ge=8, le=4096)
    mean: ChannelMeans | None = None
    std: ChannelDeviations | None = None
    layers: Names = ()  # if empty, the network's early layers; "none" for none
    tf32: bool = False
    seed: Seed = 0
    division_seed: Seed = 0
    device: Device = "auto"


class Settings(DataOptions, Selection, Experiment, Resources, Extraction):
    """All settings together, as docs/settings.md describes them.

    A command loads them, and passes each part of the library just its group: see `only`.
    """

    features: str | None = None
    method: str = DEFAULT_METHOD
    false_alarm: float = Field(default=0.05, gt=0, lt=1)
    threshold: Literal["conformal", "classical"] = "conformal"
    per_class: bool = False

    def only(self, group: type[ConfigT]) -> ConfigT:
        """Return one group of the settings, such as `settings.only(Selection)`."""
        keys_set = self.model_fields_set & group.model_fields.keys()
        return group.model_construct(**{key: getattr(self, key) for key in keys_set})


def load_settings(config: Path | None = None, **flags: Any) -> Settings:
    """Return the settings from the YAML file `config`, overridden by the flags that were given.

    A flag that is None or an empty list counts as not given.
    """
    from_file = parse_yaml(config.read_bytes(), config) if config else {}
    Settings.checked(from_file, str(config))  # so that a mistake in the file names the file

    from_flags = {key: value for key, value in flags.items() if value not in (None, [])}
    for key in from_flags.keys() & {"known", "unknown"}:
        from_flags[key] = [parse_list(classes) for classes in from_flags[key]]

    # A flag that selects class splits replaces the file's selection; it does not add to it.
    replaced: tuple[str, ...] = ()
    if from_flags.keys() & SELECTORS:
        replaced = SELECTORS + SUBSETS
    elif from_flags.keys() & SUBSETS:
        replaced = SUBSETS
    kept = {key: value for key, value in from_file.items() if key not in replaced}
    return Settings.checked(kept | from_flags, "Options")
