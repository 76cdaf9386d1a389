"""Export an executed notebook for Jupyter, which renders Markdown but not MyST."""

import copy
import functools
import re

import nbformat
import pybtex.database
from nbformat import NotebookNode

from .. import addresses, claims, sources
from ..results import ChapterResults, read_published_results
from .notebook import find_glued_outputs

DIRECTIVE_PATTERN = re.compile(
    r"^(`{3,})\{([\w:-]+)\} *(.*)\n((?::[\w-]+:.*\n)*)((?s:.*?))^\1$", re.MULTILINE
)
ROLE_PATTERN = re.compile(r"\{([\w:]+)\}`([^`]*?)(?:\s+<([^`<>]*)>)?`")
COMMENT_OR_LABEL_PATTERN = re.compile(r"^(% .*|\(\S+\)=|:{3,}(\{dropdown\})?)(?=$| )", re.MULTILINE)
PAGE_LINK_PATTERN = re.compile(r"\[([^\[\]]*)\]\(([\w-]+)\.md(?:#([\w-]+))?\)")
SECTION_LINK_PATTERN = re.compile(r"\[([^\[\]]*)\]\(#?([\w-]+)\)")
SPAN_PATTERN = re.compile(r"\[(\{ref\}`[^`]*`)\]\{[^{}]*\}")
EQUATION_LABEL_PATTERN = re.compile(r"\$\$ \(([\w-]+)\)$", re.MULTILINE)
STATEMENT_PATTERN = re.compile(r"\{prf:(\w+)\} *(.*)\n:label: (\S+)")
STATIC_TEXT_NOTICE = (
    "\n\n> The numbers in this notebook's text are those of its stored outputs. Running the cells "
    "here does not update them; `lgpomdp rerun {}` does."
)


@functools.cache
def _read_bibliography() -> pybtex.database.BibliographyData:
    return pybtex.database.parse_file(sources.BOOK / "references.bib")


def _format_citation(key: str, *, is_textual: bool) -> str:
    entry = _read_bibliography().entries[key]
    names = [" ".join(person.last_names) for person in entry.persons["author"]]
    authors = f"{names[0]} et al." if len(names) > 2 else " and ".join(names)
    year = entry.fields["year"]
    return f"{authors} ({year})" if is_textual else f"({authors}, {year})"


def _format_reference(key: str) -> str:
    fields = _read_bibliography().entries[key].fields
    venue = next(
        fields[name] for name in ("journal", "booktitle", "howpublished") if name in fields
    )
    text = f"- {_format_citation(key, is_textual=True)}. {fields['title']}. *{venue}*."
    return re.sub(r"[{}]", "", text)


def _format_link(text: str, page: str, anchor: str = "") -> str:
    """A link into the published site. Without its address, the page is named."""
    url = addresses.get_page_url(page, anchor)
    return f"[{text}]({url})" if url else f"{text} (see the page `{page}`)"


def _find_label_page(label: str) -> str | None:
    if label.startswith("claim-"):
        return claims.CLAIMS[label.removeprefix("claim-")].chapter
    paths = sorted(sources.BOOK.glob("*.md"))
    return next((path.stem for path in paths if f"({label})=" in path.read_text()), None)


class _MarkdownConverter:
    """Replaces one chapter's directives, roles and links by plain Markdown.

    :ivar cited_keys: The keys of the citations that it has met.
    """

    def __init__(
        self, text: str, results: ChapterResults, get_results: claims.ResultsLookup
    ) -> None:
        self.results = results
        self.get_results = get_results
        self.cited_keys: set[str] = set()
        labels = EQUATION_LABEL_PATTERN.findall(text)
        self.equation_numbers = {label: number for number, label in enumerate(labels, start=1)}
        self.statement_names = {
            label: f"“{title}”" if title else f"the {kind}"
            for kind, title, label in STATEMENT_PATTERN.findall(text)
        }

    def _replace_directive(self, match: re.Match[str]) -> str:
        _, directive, argument, _, body = match.groups()
        match directive:
            case "claim":
                return claims.format_claim(argument, self.results)
            case "claims":
                return claims.format_claims_table(argument, self.get_results)
            case "verdicts":
                return claims.format_verdicts_table()
            case "findings":
                return claims.format_findings(body, self.get_results)
            case "glue:math":
                return "*(The equation is in the output of the cell above.)*"
        title = directive.removeprefix("prf:").capitalize()
        heading = f"**{title}.** {argument}\n\n" if directive.startswith("prf:") else ""
        return heading + DIRECTIVE_PATTERN.sub(self._replace_directive, body)

    def _link_label(self, text: str, label: str) -> str:
        page = _find_label_page(label)
        return _format_link(text, page, label) if page and page != self.results["chapter"] else text

    def _replace_role(self, match: re.Match[str]) -> str:
        role, text, target = match.groups()
        match role:
            case "glue:text":
                return self.results["numbers"][text]["text"]
            case "cite:p" | "cite:t":
                self.cited_keys.add(text)
                return _format_citation(text, is_textual=role == "cite:t")
            case "eq":
                return f"({self.equation_numbers.get(text, text)})"
            case "numref":
                return f"the figure `{text.rpartition('-')[2]}`"
            case "prf:ref":
                return self.statement_names.get(text, text)
            case "ref":
                return self._link_label(text, target or text)
        return text if target or role == "term" else f"`{text.removeprefix('~')}`"

    def convert_text(self, text: str) -> str:
        """Convert the text of one Markdown cell."""
        text = DIRECTIVE_PATTERN.sub(self._replace_directive, text)
        text = SPAN_PATTERN.sub(r"\1", text)
        text = SECTION_LINK_PATTERN.sub(lambda match: self._link_label(*match.groups()), text)
        text = PAGE_LINK_PATTERN.sub(lambda match: _format_link(*match.groups("")), text)
        text = ROLE_PATTERN.sub(self._replace_role, text)
        text = EQUATION_LABEL_PATTERN.sub(
            lambda match: f"\\tag{{{self.equation_numbers[match[1]]}}}\n$$", text
        )
        return COMMENT_OR_LABEL_PATTERN.sub("", text)


def _is_hidden(output: NotebookNode) -> bool:
    return bool(output.get("metadata", {}).get("scrapbook", {}).get("mime_prefix"))


def export_notebook(
    notebook: NotebookNode,
    results: ChapterResults,
    get_results: claims.ResultsLookup = read_published_results,
) -> NotebookNode:
    """Return a copy of ``notebook`` with the page's numbers, claims, citations and links.

    :param get_results: Gives the results of other chapters, which the first page quotes.
    """
    notebook = copy.deepcopy(notebook)
    for _, _, output in find_glued_outputs(notebook):
        del output.metadata["lgpomdp"]
    prose = "\n".join(cell.source for cell in notebook.cells if cell.cell_type == "markdown")
    converter = _MarkdownConverter(prose, results, get_results)
    for cell in notebook.cells:
        cell.metadata.pop("papermill", None)
        if cell.cell_type == "markdown":
            cell.source = converter.convert_text(cell.source)
        else:
            cell.outputs = [output for output in cell.outputs if not _is_hidden(output)]
    notebook.cells[0].source += STATIC_TEXT_NOTICE.format(results["chapter"])
    if converter.cited_keys:
        references = "\n".join(map(_format_reference, sorted(converter.cited_keys)))
        notebook.cells.append(nbformat.v4.new_markdown_cell(f"## References\n\n{references}"))
    return notebook
