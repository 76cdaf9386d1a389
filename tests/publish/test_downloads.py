"""The files that a reader downloads: a figure's CSV file and a chapter's notebook."""

import io

import nbformat
import pandas as pd
import pytest
from drawings import list_csv_faults

from lgpomdp.metrics import Interval
from lgpomdp.publish import verdicts
from lgpomdp.publish.figure_data import format_csv
from lgpomdp.publish.runs.export import export_notebook

RESULTS = {
    "chapter": "model",
    "changed": {"seed": 3},
    "numbers": {"rho": {"text": "0.9"}},
    "claims": {"riccati-limit": {"verdict": "holds", "evidence": "It is 2 [1, 3]."}},
}


def export_text(text):
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_markdown_cell(text)])
    return "\n".join(cell.source for cell in export_notebook(notebook, RESULTS).cells)


def test_csv_has_named_indexes_intervals_and_parts():
    rates = pd.Index([0.001, 0.03], name="rate")
    gaps = pd.Series([Interval(2, 1, 4), Interval(6, 5, 7)], rates, name="gap")
    table = pd.read_csv(io.StringIO(format_csv({"MLE": gaps, "SimReg": gaps[:1]})))
    assert table.to_dict("list") == {
        "part": ["MLE", "MLE", "SimReg"],
        "rate": [0.001, 0.03, 0.001],
        "gap": [2, 6, 2],
        "gap, 95% low": [1, 5, 1],
        "gap, 95% high": [4, 7, 4],
    }


def test_the_csv_check_finds_a_missing_name_and_wrong_values():
    drawn_series = [{"label": "pursuit", "x": [1.0], "y": [0.5]}]
    assert list_csv_faults("atoms,pursuit\n6,0.5\n", drawn_series) == []
    assert len(list_csv_faults("atoms,0\n6,0.7\n", drawn_series)) == 3


def test_notebook_has_citations_and_numbered_equations():
    text = export_text("{cite:t}`yang2022`, {cite:p}`dai2009`\n\n$$\na\n$$ (first)\n\n{eq}`first`")
    assert "Yang et al. (2022), (Dai and Milenkovic, 2009)" in text
    assert "a\n\\tag{1}\n$$\n\n(1)" in text
    assert "Subspace Pursuit for Compressive Sensing" in text


@pytest.mark.parametrize("site_url", ["", "https://example.org/book"])
def test_notebook_links_to_the_site_if_its_address_is_known(site_url, monkeypatch):
    monkeypatch.setenv("LGPOMDP_SITE_URL", site_url)
    text = export_text("[next](likelihood.md)\n\n```{claim} riccati-limit\n```")
    assert ("[next](https://example.org/book/likelihood.html)" in text) == bool(site_url)
    assert ("example.org/book/model.html#claim-riccati-limit" in text) == bool(site_url)
    assert ".md" not in text
    assert "95% confidence intervals" in text
    assert ".venv/bin/lgpomdp rerun model -p seed 3 --out" in text


def test_too_few_seeds_select_the_inconclusive_wording():
    arguments = Interval(2, 1, 3), 0, "below", "above", "unclear"
    assert verdicts.select_wording(*arguments, seeds=verdicts.MIN_SEED_COUNT) == "above"
    assert verdicts.select_wording(*arguments, seeds=2) == "unclear"
