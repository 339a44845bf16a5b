"""The public API is typed and documented, and the examples in its docstrings run."""

import doctest
import inspect
from dataclasses import fields, is_dataclass

import pytest

import write_api

# These exist to pass their arguments on, to a method's parameters or to the user's network.
TAKE_ANY_KEYWORD = {
    "nusa.make_detector",
    "nusa.Detector",
    "nusa.LogitDetector",
    "nusa.WithNuSA.forward",
    "nusa.WithNuSA.outlier_score",
}

OBJECTS = write_api.public_objects()
CLASSES = {name: value for name, value in OBJECTS.items() if inspect.isclass(value)}
MEMBERS = {
    f"{class_name}.{name}": member
    for class_name, cls in CLASSES.items()
    for name, member in write_api.public_members(cls).items()
}
PUBLIC = OBJECTS | MEMBERS


def is_called_by_users(value):
    return write_api.has_public_constructor(value) if inspect.isclass(value) else callable(value)


CALLABLES = [name for name, value in PUBLIC.items() if is_called_by_users(value)]
PROPERTIES = [name for name, member in MEMBERS.items() if not callable(member)]
DATACLASSES = [name for name, cls in CLASSES.items() if is_dataclass(cls)]
WITH_EXAMPLES = [name for name, value in PUBLIC.items() if ">>>" in (inspect.getdoc(value) or "")]


def documented_names(value, section):
    _, sections = write_api.split_sections(inspect.getdoc(value))
    entries = write_api.parse_entries(sections[section]) if section in sections else []
    return {name.lstrip("*") for entry in entries for name in entry.names}


@pytest.mark.parametrize("name", PUBLIC)
def test_has_a_docstring(name):
    value = PUBLIC[name]
    # A method may inherit its docstring, but a class must describe itself.
    assert value.__doc__ if inspect.isclass(value) else inspect.getdoc(value)


@pytest.mark.parametrize("name", CALLABLES)
def test_parameters_have_types(name):
    parameters = write_api.parameters(PUBLIC[name])
    assert [p.name for p in parameters if p.annotation is p.empty] == []


@pytest.mark.parametrize("name", CALLABLES + PROPERTIES)
def test_result_has_a_type(name):
    function = PUBLIC[name]
    if name in PROPERTIES:
        function = function.fget if isinstance(function, property) else function.func
    assert inspect.signature(function).return_annotation is not inspect.Signature.empty


@pytest.mark.parametrize("name", CALLABLES)
def test_docstring_names_exactly_the_parameters(name):
    parameters = {parameter.name for parameter in write_api.parameters(PUBLIC[name])}
    assert documented_names(PUBLIC[name], "Parameters") == parameters


@pytest.mark.parametrize("name", DATACLASSES)
def test_docstring_names_every_field(name):
    public_fields = {field.name for field in fields(PUBLIC[name]) if not field.name.startswith("_")}
    assert public_fields - documented_names(PUBLIC[name], "Attributes") == set()


def test_options_are_explicit_parameters():
    take_any_keyword = {
        name
        for name in CALLABLES
        if any(p.kind is p.VAR_KEYWORD for p in write_api.parameters(PUBLIC[name]))
    }
    assert take_any_keyword == TAKE_ANY_KEYWORD


@pytest.mark.parametrize("name", WITH_EXAMPLES)
def test_examples_give_the_output_shown(name):
    examples = doctest.DocTestParser().get_doctest(
        inspect.getdoc(PUBLIC[name]), globs={}, name=name, filename=None, lineno=0
    )
    report = []
    results = doctest.DocTestRunner(verbose=False).run(examples, out=report.append)
    assert results.failed == 0, "".join(report)


def test_reference_leaves_out_private_members():
    assert "Prediction.unscored" not in write_api.reference()


def test_reference_has_no_numpydoc_headings():
    assert write_api.SECTION_HEADING.findall(write_api.reference()) == []
