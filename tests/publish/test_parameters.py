"""Parsing a chapter's parameters, and their values on the command line."""

import re

import pytest
from typer.testing import CliRunner

from lgpomdp import InputError
from lgpomdp.cli import app
from lgpomdp.publish import sources
from lgpomdp.publish.claims import CLAIMS
from lgpomdp.publish.runs.parameters import parse_grid, parse_overrides, read_parameters


@pytest.mark.parametrize("chapter", sources.list_chapters())
def test_every_default_is_allowed_and_every_claim_is_shown(chapter):
    assert bool(read_parameters(chapter)) == ("[parameters" in sources.read_chapter(chapter))
    for name, parameter in read_parameters(chapter).items():
        assert parameter.parse_value(str(parameter.default)) == parameter.default, name
    identifiers = re.findall(r"^```\{claim\} (\S+)", sources.read_chapter(chapter), re.MULTILINE)
    assert sorted(identifiers) == sorted(
        key for key, claim in CLAIMS.items() if claim.chapter == chapter
    )


def test_values_take_the_type_of_their_default():
    overrides = parse_overrides(
        "ablation", [("alpha", "10"), ("seeds", "2"), ("rates", "1e-3, 0.01")]
    )
    assert repr(overrides) == "{'alpha': 10.0, 'seeds': 2, 'rates': [0.001, 0.01]}"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("simreg -p alpah 1", "no parameter 'alpah'(?s:.*)alpha = 1.0"),
        ("simreg -p alpha -1", "alpha cannot be '-1'"),
        ("simreg -p alpha nan", "alpha cannot be 'nan'"),
        ("simreg -p alpha __import__('os')", "alpha cannot be"),
        ("simreg -p seeds 0", "integer from 1 to 200"),
        ("simreg -p seeds 2.5", "seeds cannot be"),
        ("simreg -p seeds 2 -p seeds 3", "given twice"),
        ("ablation -p rates 0.01,0.01", "distinct comma-separated"),
        ("simreg -p alpha", "-p NAME VALUE"),
        ("simrag", "no chapter 'simrag'.*simreg"),
    ],
)
def test_an_invalid_argument_is_rejected_before_anything_is_written(arguments, message, tmp_path):
    result = CliRunner().invoke(app, ["rerun", *arguments.split(), "--out", str(tmp_path / "out")])
    assert isinstance(result.exception, InputError)
    assert re.search(message, str(result.exception))
    assert not (tmp_path / "out").exists()


def test_a_grid_is_a_product_and_lists_are_separated_by_semicolons():
    runs = parse_grid("ablation", [("rates", "0.1,0.01;0.02"), ("seed", "0,5,5")], [("seeds", "2")])
    assert [tuple(run.values()) for run in runs] == [
        ([0.1, 0.01], 0, 2),
        ([0.1, 0.01], 5, 2),
        ([0.02], 0, 2),
        ([0.02], 5, 2),
    ]
    values = ",".join(map(str, range(1, 150)))
    with pytest.raises(InputError, match="at most 10,000"):
        parse_grid("simreg", [("seed", values), ("alpha", values)], [])
