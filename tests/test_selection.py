"""Classes, splits and settings."""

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
from nusa_experiments.config.splits import select_splits
from nusa_experiments.extraction.extract import DEFAULT_BACKBONE
from support import NAMES, ROOT

TEN = Classes(tuple(range(10)), tuple(NAMES))


def splits(classes=TEN, **flags):
    return select_splits(load_settings(**flags).only(Selection), classes)


def from_yaml(text, **flags):
    Path("c.yaml").write_text(text, encoding="utf-8")
    return load_settings(Path("c.yaml"), **flags)


def test_selectors():
    everything = [s for k in range(2, 10) for s in combinations(range(10), k)]
    assert splits(all=True) == everything
    assert len(everything) == 1012
    assert len(splits(all=True, first=20)) == 150
    assert splits(n_known=5) == splits(n_unknown=5) == list(combinations(range(10), 5))
    assert splits(known=["9,0, cat", "ANT,2,jay", "1,2"]) == [(0, 2, 9), (1, 2)]
    assert splits(unknown=["ant,bee"]) == [tuple(range(2, 10))]


@pytest.mark.parametrize(
    ("n", "hidden", "count"),
    [(2, 1, 2), (3, 1, 3), (6, 2, 15), (7, 2, 20), (10, 3, 20), (150, 45, 20)],
)
def test_the_default_splits_hide_three_tenths_and_each_class_about_equally_often(n, hidden, count):
    classes = Classes(tuple(range(n)), tuple(map(str, range(n))))
    found = splits(classes)
    assert (len(set(found)), {len(split) for split in found}) == (count, {n - hidden})
    times = [sum(value not in split for split in found) for value in range(n)]
    assert max(times) - min(times) <= 1
    assert select_splits(Selection(), classes, has_outside=True) == [classes.values]


def test_a_number_is_a_value_never_a_position():
    classes = Classes((-1, 10, 20, 30), ("a", "b", "c", "d"))
    assert splits(classes, known=["20,-1"]) == [(-1, 20)]
    with pytest.raises(InputError, match="no class '1'"):
        splits(classes, known=["1,2"])
    with pytest.raises(InputError, match="no class '0'"):
        splits(Classes.encode(["x", "y", "z"], "")[0], known=["0,1"])


def test_a_sample_is_drawn_without_listing_and_extends_a_smaller_one():
    many = Classes(tuple(range(200)), tuple(map(str, range(200))))
    assert set(splits(many, n_known=100, sample=3)) < set(splits(many, n_known=100, sample=9))
    assert len(set(splits(n_known=9, sample=9))) == 9
    with pytest.raises(InputError, match="100,000"):
        splits(many, all=True)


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
def test_bad_selections(flags, message):
    with pytest.raises(InputError, match=message):
        splits(**flags)


@given(
    st.lists(
        st.text(min_size=1).map(lambda s: " ".join(s.split())).filter(bool),
        unique_by=str.casefold,
        min_size=3,
        max_size=6,
    )
)
def test_any_class_names_survive_the_command_line(names):
    classes, values = Classes.encode([f"n{name}" for name in names], "")
    split = tuple(sorted(values[:2].tolist()))
    assert splits(classes, known=[format_list(classes.words(split))]) == [split]


@given(st.text(st.sampled_from('0123,ant "-\n\r\0'), max_size=12))
def test_any_class_list_is_parsed_or_refused(text):
    try:
        [split] = splits(known=[text])
    except InputError:
        return
    assert 2 <= len(set(split)) == len(split) < 10


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["nusa", "method", "hidden", "x", 3]), inner, max_size=2)
    ),
    max_leaves=6,
)


@given(
    st.dictionaries(
        st.sampled_from([*Settings.model_fields, *["parameters"] * 8]), VALUES, max_size=2
    ).map(lambda d: yaml.safe_dump(d, sort_keys=False))
    | st.text(max_size=30)
)
def test_any_settings_file_is_read_or_refused(text):
    try:
        settings = from_yaml(text)
        changed_parameters(settings.parameters, 10, True)
    except InputError:
        return
    assert Settings.model_validate(settings.model_dump()) == settings


def test_flags_lie_over_the_file_over_the_defaults():
    settings = from_yaml(
        "seed: 4\nrepeats: 2\nall: true\nfirst: 3", seed=0, known=["1,2"], engine=None
    )
    assert (settings.seed, settings.repeats, settings.engine) == (0, 2, "fast")
    assert select_splits(settings, TEN) == [(1, 2)]


def test_yaml_as_people_type_it():
    settings = from_yaml(
        "\ufeffknown: [no, 007, 1.10]\r\nn-known:\r\nlabel: 2020\r\nfalse_alarm: 1e-2\r\n"
        "parameters: {nusa: {learning_rate: 1e-3}}"
    )
    assert (settings.known, settings.label) == ((("no", "007", "1.10"),), "2020")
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
def test_bad_settings(text, message):
    with pytest.raises(InputError, match=message):
        changed_parameters(from_yaml(text).parameters, 10, True)


def test_plain_follows_nusas_network_and_a_variant_its_method():
    settings = from_yaml("parameters: {nusa: {hidden: 7}, strong: {method: nusa, strength: 1}}")
    for name in ("plain", "vim", "strong"):
        assert resolve_method(name, settings.parameters).build().new_head().hyperparameters.hidden == 7
    assert resolve_method("plain", settings.parameters).build().new_head().recipe.strength == 0
    assert resolve_method("strong", settings.parameters).build().new_head().recipe.strength == 1


def test_the_papers_config_is_the_defaults_and_every_config_is_valid():
    paper = load_settings(ROOT / "configs/paper.yaml")
    assert changed_parameters(paper.parameters, 10, True) == {}
    assert paper.model_dump(exclude_defaults=True, exclude={"parameters"}) == {
        "backbone": DEFAULT_BACKBONE,
        "methods": PAPER_METHODS,
    }
    for path in ROOT.glob("configs/*.yaml"):
        settings = load_settings(path)
        assert all(
            resolve_method(name, settings.parameters).build()
            for name in expand_sets(settings.methods, {})
        )
