"""Link each term of the glossary at its first use in a page's prose."""

import re

from docutils import nodes
from sphinx import addnodes
from sphinx.application import Sphinx

GLOSSARY_PAGE = "glossary"
GLOSSARY_PATTERN = re.compile(r"^```\{glossary\}\n(.*?)^```", re.MULTILINE | re.DOTALL)
TERM_PATTERN = re.compile(r"^\w.*", re.MULTILINE)  # a definition is indented


def _read_terms(app: Sphinx) -> list[str]:
    """The terms, longest first, so that one that contains another is linked whole."""
    text = (app.srcdir / f"{GLOSSARY_PAGE}.md").read_text()
    terms = TERM_PATTERN.findall("".join(GLOSSARY_PATTERN.findall(text)))
    return sorted(terms, key=len, reverse=True)


def _is_prose(node: nodes.Node) -> bool:
    """Whether ``node`` is text outside headings, code, mathematics and links."""
    if not isinstance(node, nodes.Text):
        return False
    parent = node.parent
    while isinstance(parent, nodes.emphasis | nodes.strong):
        parent = parent.parent
    return isinstance(parent, nodes.paragraph | nodes.caption)


def _link_first_use(doctree: nodes.document, page_name: str, term: str) -> None:
    words = r"\s+".join(map(re.escape, term.split()))
    pattern = re.compile(rf"(?<![\w-]){words}s?(?![\w-])", re.IGNORECASE)
    for node in doctree.findall(_is_prose):
        if match := pattern.search(text := node.astext()):
            link = addnodes.pending_xref(
                "",
                nodes.inline("", match[0], classes=["std-term"]),
                refdomain="std",
                reftype="term",
                reftarget=term,
                refdoc=page_name,
                refwarn=True,
            )
            before, after = nodes.Text(text[: match.start()]), nodes.Text(text[match.end() :])
            node.parent.replace(node, [before, link, after])
            return


def _link_terms(app: Sphinx, doctree: nodes.document) -> None:
    """A term that the page links itself, with the ``term`` role, is left as it is."""
    page_name = app.env.docname
    references = [n for n in doctree.findall(addnodes.pending_xref) if n["reftype"] == "term"]
    if GLOSSARY_PAGE not in app.env.found_docs:  # a rerun has only one page
        for reference in references:
            reference.replace_self(nodes.Text(reference.astext()))
    elif page_name != GLOSSARY_PAGE:
        linked_terms = {reference["reftarget"].lower() for reference in references}
        for term in _read_terms(app):
            if term.lower() not in linked_terms:
                _link_first_use(doctree, page_name, term)


def register_glossary(app: Sphinx) -> None:
    app.connect("doctree-read", _link_terms)
