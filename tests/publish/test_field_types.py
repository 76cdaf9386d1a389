"""The fields of the public records, as the reference shows them."""

import dataclasses
import inspect

import pytest

import lgpomdp as lg
from lgpomdp.publish.sphinx.field_types import list_field_types

RECORD_CLASSES = [
    value
    for module in (lg, lg.functional)
    for name in module.__all__
    if dataclasses.is_dataclass(value := getattr(module, name)) or hasattr(value, "_fields")
]


@pytest.mark.parametrize("record_class", RECORD_CLASSES)
def test_every_field_has_a_description_and_a_type(record_class):
    docstring = inspect.getdoc(record_class)
    type_text = "\n".join(list_field_types(record_class, docstring.splitlines()))
    omissions = [
        name
        for name in inspect.signature(record_class).parameters
        if f":param {name}:" not in docstring and f":vartype {name}:" not in type_text
    ]
    assert [name for name in omissions if not name.startswith("_")] == []


def test_an_inherited_field_has_its_type():
    lines = [":ivar delays: The delays.", ":ivar undeclared: No annotation."]
    assert list_field_types(lg.Result, lines) == [":vartype delays: ``tuple[int, ...]``"]
