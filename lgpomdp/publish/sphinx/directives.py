"""Directives that render claims, parameters and provenance from the results of a build."""

import yaml
from docutils import nodes
from sphinx.application import Sphinx
from sphinx.util.docutils import SphinxDirective

from .. import addresses, provenance, sources
from ..claims import (
    format_claim,
    format_claims_table,
    format_findings,
    format_verdicts_table,
    get_css_class,
)
from ..markdown import format_table
from ..runs.parameters import read_parameters
from .state import get_build_state


class ClaimBox(SphinxDirective):
    """``{claim} IDENTIFIER``: one claim and its verdict, with a permanent anchor."""

    required_arguments = 1

    def run(self) -> list[nodes.Node]:
        identifier = self.arguments[0]
        results = get_build_state(self.env.app).get_results(self.env.docname)
        anchor = f"claim-{identifier}"
        css_class = get_css_class(results["claims"][identifier]["verdict"])
        box = nodes.admonition(ids=[anchor], names=[anchor], classes=["claim", css_class])
        box += nodes.title("", "Claim: ", nodes.reference(text=identifier, refid=anchor))
        box += self.parse_text_to_nodes(format_claim(identifier, results))
        self.state.document.note_explicit_target(box)
        return [box]


class MarkdownDirective(SphinxDirective):
    """A directive whose content is generated as Markdown."""

    def render_markdown(self) -> str:
        raise NotImplementedError

    def run(self) -> list[nodes.Node]:
        return self.parse_text_to_nodes(self.render_markdown())


class ClaimsTable(MarkdownDirective):
    """``{claims} SOURCE``: every claim of the paper or of the poster, with its verdict."""

    required_arguments = 1

    def render_markdown(self) -> str:
        state = get_build_state(self.env.app)
        return format_claims_table(self.arguments[0], state.get_results)


class VerdictsTable(MarkdownDirective):
    """``{verdicts}``: the definition of each verdict."""

    def render_markdown(self) -> str:
        return format_verdicts_table()


class Findings(MarkdownDirective):
    """``{findings}``: a paragraph whose fields, as in ``{CHAPTER/NAME}``, are chapters' results."""

    has_content = True

    def render_markdown(self) -> str:
        return format_findings("\n".join(self.content), get_build_state(self.env.app).get_results)


class ParametersTable(MarkdownDirective):
    """``{parameters}``: a collapsed table of parameters for each chapter that has any."""

    def render_markdown(self) -> str:
        text = ""
        for chapter in sources.list_chapters():
            rows = [
                (f"`{name}`", f"`{default}`", allowed_values, description)
                for name, default, allowed_values, description in read_parameters(chapter).values()
            ]
            if rows:
                table = format_table(("Name", "Default", "Allowed", "Meaning"), rows)
                text += f"```{{dropdown}} {chapter}\n{table}```\n\n"
        return text


class ProvenanceTables(MarkdownDirective):
    """``{provenance}``: the commit, package versions and seeds of this build."""

    def render_markdown(self) -> str:
        state = get_build_state(self.env.app)
        versions = {"commit": provenance.get_commit()} | provenance.get_versions()
        seed_rows = []
        for chapter in sources.list_chapters():
            parameters = state.get_results(chapter)["parameters"]
            if "seed" in parameters:
                seed_rows.append((chapter, parameters["seed"], parameters.get("seeds", "")))
        version_table = format_table(("Built with", "Version"), versions.items())
        seed_table = format_table(("Chapter", "`seed`", "`seeds`"), seed_rows)
        return f"{version_table}\n{seed_table}"


class Citation(MarkdownDirective):
    """``{citation}``: BibTeX for this build, from ``CITATION.cff``."""

    def render_markdown(self) -> str:
        citation = yaml.safe_load((sources.ROOT / "CITATION.cff").read_bytes())
        fields = {
            "author": " and ".join(f"{{{author['name']}}}" for author in citation["authors"]),
            "title": f"{{{citation['title']}}}",
            "year": citation["date-released"].year,
            "note": f"Version {citation['version']}, commit {provenance.get_commit()}",
            "url": addresses.get_site_url() or addresses.get_repository_url(),
        }
        lines = "".join(f"  {name} = {{{value}}},\n" for name, value in fields.items() if value)
        return f"```bibtex\n@misc{{lgpomdp,\n{lines}}}\n```"


def register_directives(app: Sphinx) -> None:
    app.add_directive("claim", ClaimBox)
    app.add_directive("claims", ClaimsTable)
    app.add_directive("findings", Findings)
    app.add_directive("verdicts", VerdictsTable)
    app.add_directive("parameters", ParametersTable)
    app.add_directive("citation", Citation)
    app.add_directive("provenance", ProvenanceTables)
