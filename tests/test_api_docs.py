"""The public API is typed and documented, and the examples in its docstrings run."""

import doctest
import inspect
import re
from dataclasses import fields, is_dataclass
from functools import cached_property

import pytest
from numpydoc.docscrape import NumpyDocString

import nusa
import nusa_experiments
from nusa.monitoring.evaluation import Evaluation
from nusa.monitoring.review import Review
from support import ROOT

# These exist to pass their arguments on, to a method's parameters or to the user's network.
TAKE_ANY_KEYWORD = {
    "nusa.make_detector",
    "nusa.Detector",
    "nusa.LogitDetector",
    "nusa.WithNuSA.forward",
    "nusa.WithNuSA.outlier_score",
}


def is_public(name, member):
    is_generated = re.fullmatch(r"set_\w+_request", name)  # by scikit-learn, in every subclass
    if name.startswith("_") or is_generated:
        return False
    if not (inspect.isroutine(member) or isinstance(member, property | cached_property)):
        return False
    return ":meta private:" not in (inspect.getdoc(member) or "")


def public_members(cls):
    """Return a class's public methods and properties, except those inherited from a library."""
    our_classes = [base for base in cls.__mro__ if base.__module__.startswith("nusa")]
    members = {name: getattr(cls, name) for base in our_classes for name in vars(base)}
    return {name: member for name, member in members.items() if is_public(name, member)}


def parameters_of(function):
    return [p for p in inspect.signature(function).parameters.values() if p.name != "self"]


OBJECTS = {
    f"{package.__name__}.{name}": getattr(package, name)
    for package in (nusa, nusa_experiments)
    for name in package.__all__
}
# `Model` returns these.
OBJECTS |= {f"{cls.__module__}.{cls.__name__}": cls for cls in (Evaluation, Review)}
CLASSES = {name: value for name, value in OBJECTS.items() if inspect.isclass(value)}
MEMBERS = {
    f"{class_name}.{name}": member
    for class_name, cls in CLASSES.items()
    for name, member in public_members(cls).items()
}
PUBLIC = OBJECTS | MEMBERS


def is_called_by_users(value):
    if inspect.isclass(value):  # the dataclasses are only returned
        return inspect.isfunction(value.__init__) and not is_dataclass(value)
    return callable(value)


CALLABLES = [name for name, value in PUBLIC.items() if is_called_by_users(value)]
PROPERTIES = [name for name, member in MEMBERS.items() if not callable(member)]
DATACLASSES = [name for name, cls in CLASSES.items() if is_dataclass(cls)]
WITH_EXAMPLES = [name for name, value in PUBLIC.items() if ">>>" in (inspect.getdoc(value) or "")]


def documented_names(value, section):
    entries = NumpyDocString(inspect.getdoc(value))[section]
    return {name.lstrip("*") for entry in entries for name in entry.name.split(", ")}


@pytest.mark.parametrize("name", PUBLIC)
def test_has_a_docstring(name):
    value = PUBLIC[name]
    # A method may inherit its docstring, but a class must describe itself.
    assert value.__doc__ if inspect.isclass(value) else inspect.getdoc(value)


@pytest.mark.parametrize("name", CALLABLES)
def test_parameters_have_types(name):
    parameters = parameters_of(PUBLIC[name])
    assert [p.name for p in parameters if p.annotation is p.empty] == []


@pytest.mark.parametrize("name", CALLABLES + PROPERTIES)
def test_result_has_a_type(name):
    function = PUBLIC[name]
    if name in PROPERTIES:
        function = function.fget if isinstance(function, property) else function.func
    assert inspect.signature(function).return_annotation is not inspect.Signature.empty


@pytest.mark.parametrize("name", CALLABLES)
def test_docstring_names_exactly_the_parameters(name):
    parameters = {parameter.name for parameter in parameters_of(PUBLIC[name])}
    assert documented_names(PUBLIC[name], "Parameters") == parameters


@pytest.mark.parametrize("name", DATACLASSES)
def test_docstring_names_every_field(name):
    public_fields = {field.name for field in fields(PUBLIC[name]) if not field.name.startswith("_")}
    assert public_fields - documented_names(PUBLIC[name], "Attributes") == set()


def test_options_are_explicit_parameters():
    take_any_keyword = {
        name
        for name in CALLABLES
        if any(p.kind is p.VAR_KEYWORD for p in parameters_of(PUBLIC[name]))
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


def test_the_reference_lists_exactly_the_public_names():
    page = (ROOT / "docs/api.md").read_text(encoding="utf-8")
    assert sorted(re.findall(r"^\.\. auto\w+:: (\S+)", page, re.MULTILINE)) == sorted(OBJECTS)
