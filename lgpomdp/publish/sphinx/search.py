"""Rank search results by term frequency.

Sphinx's index records only whether a page contains a term, so pages tie and are listed by title.
This module writes a weight for each term and page, and ``search-ranking.js`` adds it to the score.
"""

import functools
import json
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path

from docutils import nodes
from sphinx.application import Sphinx
from sphinx.search.en import SearchEnglish

WEIGHTS_FILE = "search-weights.js"
RANKING_SCRIPT = "search-ranking.js"
BM25_K1 = 1.2
# Below the usual 0.75, because a long page such as the reference has many topics, not more words
# about each.
BM25_B = 0.2
WEIGHT_DECIMALS = 3
NON_PROSE_NODES = (nodes.literal_block, nodes.math, nodes.math_block, nodes.raw, nodes.comment)


def _find_prose(node: nodes.Node) -> Iterator[str]:
    if isinstance(node, nodes.Text):
        yield node.astext()
    elif not isinstance(node, NON_PROSE_NODES):
        for child in node.children:
            yield from _find_prose(child)


def count_terms(doctree: nodes.Node) -> Counter[str]:
    """Count the stems of the words outside code blocks and mathematics, without stop words."""
    language = SearchEnglish({})
    stem_word = functools.cache(language.stem)
    words = language.split(" ".join(_find_prose(doctree)).lower())
    return Counter(stem_word(word) for word in words if language.word_filter(word))


def compute_weights(counts_by_page: Mapping[str, Counter[str]]) -> dict[str, dict[str, float]]:
    """Return BM25's term frequency factor, scaled to [0, 1), by term and then by page."""
    mean_length = statistics.fmean(counts.total() for counts in counts_by_page.values()) or 1.0
    weights: defaultdict[str, dict[str, float]] = defaultdict(dict)
    for page_name, counts in counts_by_page.items():
        saturation = BM25_K1 * (1 - BM25_B + BM25_B * counts.total() / mean_length)
        for term, count in counts.items():
            weights[term][page_name] = round(count / (count + saturation), WEIGHT_DECIMALS)
    return dict(weights)


def _write_weights(app: Sphinx, error: Exception | None) -> None:
    if error or app.builder.name != "html":
        return
    weights = compute_weights(
        {name: count_terms(app.env.get_doctree(name)) for name in sorted(app.env.found_docs)}
    )
    # A script, because a page that is opened from the file system cannot fetch JSON.
    entries = json.dumps(list(weights.items()), separators=(",", ":"))
    Path(app.outdir, "_static", WEIGHTS_FILE).write_text(
        f"const SEARCH_WEIGHTS = new Map({entries});\n"
    )


def _add_scripts(app: Sphinx, page_name: str, *_: object) -> None:
    """Deferred scripts run after Sphinx's ``searchtools.js``, and before its first query."""
    if page_name == "search":
        for name in (WEIGHTS_FILE, RANKING_SCRIPT):
            app.add_js_file(name, loading_method="defer")


def register_search(app: Sphinx) -> None:
    app.connect("html-page-context", _add_scripts)
    app.connect("build-finished", _write_weights)
