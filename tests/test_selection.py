"""Choosing class splits, and reading settings from flags and YAML."""

from itertools import combinations
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from nusa import InputError
from nusa.data.classes import Classes
from nusa.detectors.registry import PAPER_METHODS
from nusa.io.options import format_list
from nusa.settings.methods import changed_parameters, expand_sets, resolve_method
from nusa.settings.settings import Selection, Settings, load_settings
from nusa_experiments.benchmark.run import BASELINES
from nusa_experiments.benchmark.specification import load_specification
from nusa_experiments.config.splits import select_splits
from nusa_experiments.extraction.extract import DEFAULT_BACKBONE
from simulated_study import numbered_classes
from support import NAMES, ROOT

TEN_CLASSES = Classes(values=tuple(range(10)), names=tuple(NAMES))


def class_splits(classes=TEN_CLASSES, **flags):
    return select_splits(load_settings(**flags).only(Selection), classes)


def from_yaml(text, **flags):
    Path("c.yaml").write_text(text, encoding="utf-8")
    return load_settings(Path("c.yaml"), **flags)


def non_default_parameters(settings):
    return changed_parameters(settings.parameters, n_classes=10, embeddings=True)


# Class splits


def test_all_selects_every_class_split_with_two_known_classes_and_one_unknown():
    expected = [split for size in range(2, 10) for split in combinations(range(10), size)]
    assert class_splits(all=True) == expected


def test_first_limits_the_class_splits_of_each_size():
    # 20 for each of the sizes 2 to 8, and all 10 of size 9.
    assert len(class_splits(all=True, first=20)) == 150


@pytest.mark.parametrize("flag", ["n_known", "n_unknown"])
def test_a_number_of_classes_selects_all_class_splits_of_that_size(flag):
    assert class_splits(**{flag: 5}) == list(combinations(range(10), 5))


def test_known_classes_are_given_by_label_or_name_and_repeats_count_once():
    assert class_splits(known=["9,0, cat", "ANT,2,jay", "1,2"]) == [(0, 2, 9), (1, 2)]


def test_naming_the_unknown_classes_makes_the_others_known():
    assert class_splits(unknown=["ant,bee"]) == [tuple(range(2, 10))]


@pytest.mark.parametrize(
    ("n_classes", "n_unknown", "n_splits"),
    [(2, 1, 2), (3, 1, 3), (6, 2, 15), (7, 2, 20), (10, 3, 20), (150, 45, 20)],
)
def test_by_default_three_tenths_of_the_classes_are_unknown_and_each_about_equally_often(
    n_classes, n_unknown, n_splits
):
    splits = class_splits(numbered_classes(n_classes))
    times_unknown = [sum(label not in split for split in splits) for label in range(n_classes)]
    assert len(set(splits)) == n_splits
    assert {len(split) for split in splits} == {n_classes - n_unknown}
    assert max(times_unknown) - min(times_unknown) <= 1


@pytest.mark.parametrize("n_classes", [2, 3, 6, 7, 10, 150])
def test_with_an_ood_set_every_class_is_known_by_default(n_classes):
    classes = numbered_classes(n_classes)
    assert select_splits(Selection(), classes, has_ood_sets=True) == [classes.values]


def test_a_number_means_a_label_and_never_a_position():
    classes = Classes(values=(-1, 10, 20, 30), names=("a", "b", "c", "d"))
    assert class_splits(classes, known=["20,-1"]) == [(-1, 20)]
    with pytest.raises(InputError, match="no class '1'"):
        class_splits(classes, known=["1,2"])


def test_text_labels_cannot_be_chosen_by_number():
    classes, _ = Classes.encode(["x", "y", "z"], "")
    with pytest.raises(InputError, match="no class '0'"):
        class_splits(classes, known=["0,1"])


def test_a_larger_sample_of_class_splits_contains_a_smaller_one():
    classes = numbered_classes(200)  # far too many class splits to list
    smaller = class_splits(classes, n_known=100, sample=3)
    larger = class_splits(classes, n_known=100, sample=9)
    assert set(smaller) < set(larger)


def test_a_sample_of_class_splits_has_no_repeats():
    assert len(set(class_splits(n_known=9, sample=9))) == 9


def test_too_many_class_splits_are_refused():
    with pytest.raises(InputError, match="100,000"):
        class_splits(numbered_classes(200), all=True)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"known": ["0,kat"]}, "Did you mean 'cat'"),
        ({"known": ["2,cat,3"]}, "twice"),
        ({"known": ["0"]}, "fewer than two"),
        ({"known": [""]}, "fewer than two"),
        ({"n_unknown": 0}, "no unknown"),
        ({"n_known": 0}, "fewer than two"),
        ({"n_known": 11}, "no unknown"),
        ({"all": True, "n_known": 3}, "not with n_known= and all="),
        ({"all": True, "first": 1, "sample": 1}, "either"),
        ({"known": ["0,1"], "first": 1}, "do not go with"),
    ],
)
def test_a_bad_selection_is_refused(flags, message):
    with pytest.raises(InputError, match=message):
        class_splits(**flags)


CLASS_NAMES = st.text(min_size=1).map(lambda text: " ".join(text.split())).filter(bool)


@given(st.lists(CLASS_NAMES, unique_by=str.casefold, min_size=3, max_size=6))
def test_any_class_names_survive_the_command_line(names):
    classes, labels = Classes.encode([f"n{name}" for name in names], "")
    split = tuple(sorted(labels[:2].tolist()))
    assert class_splits(classes, known=[format_list(classes.label_texts(split))]) == [split]


@given(st.text(st.sampled_from('0123,ant "-\n\r\0'), max_size=12))
def test_any_class_list_is_parsed_or_refused(text):
    try:
        [split] = class_splits(known=[text])
    except InputError:
        return
    assert len(set(split)) == len(split)
    assert 2 <= len(split) < 10


# Settings

YAML_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["nusa", "method", "hidden", "x", 3]), inner, max_size=2)
    ),
    max_leaves=6,
)
# "parameters" is drawn more often, since it has the most structure.
YAML_KEYS = st.sampled_from([*Settings.model_fields, *["parameters"] * 8])
YAML_FILES = st.dictionaries(YAML_KEYS, YAML_VALUES, max_size=2).map(
    lambda content: yaml.safe_dump(content, sort_keys=False)
)


@given(YAML_FILES | st.text(max_size=30))
def test_any_settings_file_is_read_or_refused(text):
    try:
        settings = from_yaml(text)
        non_default_parameters(settings)
    except InputError:
        return
    assert Settings.model_validate(settings.model_dump()) == settings


def test_flags_override_the_file_and_the_file_overrides_the_defaults():
    text = "seed: 4\nrepeats: 2\nall: true\nfirst: 3"
    settings = from_yaml(text, seed=0, known=["1,2"], engine=None)
    assert settings.seed == 0
    assert settings.repeats == 2
    assert settings.engine == "fast"
    assert select_splits(settings, TEN_CLASSES) == [(1, 2)]


def test_yaml_is_read_as_people_type_it():
    settings = from_yaml(
        "\ufeffknown: [no, 007, 1.10]\r\nn-known:\r\nlabel: 2020\r\nfalse_alarm: 1e-2\r\n"
        "parameters: {nusa: {learning_rate: 1e-3}}"
    )
    assert settings.known == (("no", "007", "1.10"),)
    assert settings.label == "2020"
    assert settings.false_alarm == 0.01
    assert resolve_method("nusa", settings.parameters).parameters["learning_rate"] == 0.001


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("metods: [knn]", "Did you mean 'methods'"),
        ("parameters: {knn: {n_neighbours: 3}}", "Did you mean 'n_neighbors'"),
        ("parameters: {lofe: {n_neighbors: 3}}", "Did you mean 'lof'"),
        ("parameters: {nusa: {strength: -1}}", "strength cannot be"),
        ("parameters: {knn: {method: lof}}", "new name"),
        ("seed: 1\nseed: 2", "set twice"),
        ("seed: [", "not valid YAML"),
        ("seed: !!python/object/apply:os.getcwd []", "not valid YAML"),
    ],
)
def test_bad_settings_are_refused(text, message):
    with pytest.raises(InputError, match=message):
        non_default_parameters(from_yaml(text))


def network_hyperparameters(method):
    settings = from_yaml("parameters: {nusa: {hidden: 7}, strong: {method: nusa, strength: 1}}")
    return resolve_method(method, settings.parameters).build().new_classifier().hyperparameters


@pytest.mark.parametrize("method", ["plain", "vim", "strong"])
def test_other_networks_and_variants_inherit_the_width_of_nusa(method):
    assert network_hyperparameters(method).hidden == 7


@pytest.mark.parametrize(("method", "strength"), [("plain", 0), ("strong", 1)])
def test_other_networks_and_variants_keep_their_strength(method, strength):
    assert network_hyperparameters(method).strength == strength


def test_the_papers_config_has_the_default_parameters():
    assert non_default_parameters(load_settings(ROOT / "configs/paper.yaml")) == {}


def test_the_papers_config_sets_only_the_backbone_and_the_methods():
    paper = load_settings(ROOT / "configs/paper.yaml")
    changed = paper.model_dump(exclude_defaults=True, exclude={"parameters"})
    assert changed == {"backbone": DEFAULT_BACKBONE, "methods": PAPER_METHODS}


@pytest.mark.parametrize("path", sorted(ROOT.glob("configs/*.yaml")), ids=lambda path: path.name)
def test_every_method_of_a_shipped_config_can_be_built(path):
    is_benchmark = "train" in yaml.safe_load(path.read_text(encoding="utf-8"))
    settings = load_specification(path) if is_benchmark else load_settings(path)
    sets = {"baselines": BASELINES} if is_benchmark else {}
    names = [member for name in settings.methods for member in sets.get(name, [name])]
    for name in expand_sets(names, {}):
        assert resolve_method(name, settings.parameters).build()
