"""The ranking and the excerpts of the site's search."""

import re
from collections import Counter
from urllib.parse import quote

import pytest
from docutils import nodes

from lgpomdp.publish.sphinx.search import compute_weights, count_terms


def test_only_prose_is_counted():
    section = nodes.section(
        "",
        nodes.paragraph("", "The Missing values are missed ", nodes.math("", "missing")),
        nodes.literal_block("", "missing = 1"),
    )
    assert count_terms(section) == {"miss": 2, "valu": 1}


def test_a_weight_rises_with_the_count_and_falls_with_the_page_length():
    weights = compute_weights(
        {
            "frequent": Counter(gap=5, other=95),
            "rare": Counter(gap=1, other=99),
            "long": Counter(gap=1, other=999),
            "absent": Counter(other=100),
        }
    )["gap"]
    assert 1 > weights["frequent"] > weights["rare"] > weights["long"] > 0
    assert "absent" not in weights


def run_search(open_page, query):
    """Return the search page, once every result has its description or its excerpt."""
    page = open_page(f"search.html?q={quote(query)}")
    page.wait_for_selector(".search-summary:has-text('Search finished')")
    page.wait_for_function(
        "[...document.querySelectorAll('ul.search > li')].every(item => item.children.length > 1)"
    )
    assert page.errors == []
    return page


def get_result_links(page):
    return [link.get_attribute("href") for link in page.locator("ul.search > li > a").all()]


@pytest.mark.site
class TestInABrowser:
    def test_the_pages_that_explain_a_term_are_first(self, open_page):
        links = get_result_links(run_search(open_page, "missing"))
        page_names = list(dict.fromkeys(link.partition("#")[0] for link in links))
        assert page_names[:2] == ["your-data.html", "api.html"]

    def test_an_excerpt_has_the_query_and_not_only_its_stem(self, open_page):
        excerpt = run_search(open_page, "delay").locator("p.context").first.inner_text()
        assert "delay" in excerpt.lower()

    def test_bibtex_finds_the_citing_page(self, open_page):
        assert get_result_links(run_search(open_page, "BibTeX"))[0].startswith("cite.html")

    def test_a_function_is_first_for_its_name(self, open_page):
        links = get_result_links(run_search(open_page, "forecast"))
        assert re.fullmatch(r"api\.html#lgpomdp\.(Result\.)?forecast", links[0])

    @pytest.mark.parametrize("query", ["Riccati", "likelihood", "covariance", "transition density"])
    def test_excerpts_have_no_latex(self, open_page, query):
        excerpts = run_search(open_page, query).locator("p.context").all_inner_texts()
        assert any(query.split()[-1].lower() in excerpt.lower() for excerpt in excerpts)
        assert [text for text in excerpts if re.search(r"\\[(\[a-zA-Z]|[_^]\{", text)] == []
