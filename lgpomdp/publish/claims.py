"""The claims of both sources, and their Markdown for the page and the notebook."""

import re
from collections.abc import Callable

from . import addresses, claims_paper, claims_poster
from .markdown import format_table
from .verdicts import VERDICTS
lazy from .results import ChapterResults, ParameterValues

CLAIMS = claims_paper.CLAIMS | claims_poster.CLAIMS
type ResultsLookup = Callable[[str], ChapterResults]  # by chapter
FIELD_PATTERN = re.compile(r"\{([\w-]+)/([\w-]+)\}")
INTERVAL_PATTERN = re.compile(r"\d%? \[")


def format_rerun_command(chapter: str, overrides: ParameterValues) -> str:
    """The ``lgpomdp rerun`` command that sets ``overrides``, without ``--out``."""
    arguments = ["lgpomdp rerun", chapter]
    for name, value in overrides.items():
        text = ",".join(map(str, value)) if isinstance(value, list) else str(value)
        arguments += ["-p", name, text]
    return " ".join(arguments)


def format_claim(identifier: str, results: ChapterResults) -> str:
    """Markdown with a claim's location, statement, verdict, evidence and rerun command."""
    claim = CLAIMS[identifier]
    entry = results["claims"][identifier]
    command = format_rerun_command(claim.chapter, results["changed"])
    has_interval = INTERVAL_PATTERN.search(entry["evidence"])
    interval_note = " Brackets hold 95% confidence intervals." if has_interval else ""
    url = addresses.get_page_url(claim.chapter, f"claim-{identifier}")
    return (
        f"**The {claim.source} ({claim.location}):** {claim.statement}\n\n"
        f"**Measured:** {claim.measurement}\n\n"
        f"**Verdict: {entry['verdict']}.** {entry['evidence']}{interval_note}\n\n"
        f"Cite it as `{identifier}`{f', at <{url}>' if url else ''}. "
        "To rerun it in a clone, after `make book`:\n\n"
        f"```sh\n.venv/bin/{command} --out runs/{claim.chapter}\n```"
    )


def get_css_class(verdict: str) -> str:
    """The class that gives ``verdict`` its colour."""
    return "verdict-" + verdict.replace(" ", "-")


def _format_verdict_link(identifier: str, results: ChapterResults) -> str:
    """A MyST reference to the claim ``identifier``, with its verdict as the link text."""
    return f"{{ref}}`{results['claims'][identifier]['verdict']} <claim-{identifier}>`"


def format_claims_table(source: str, get_results: ResultsLookup) -> str:
    """A MyST table of the claims of ``source``, each with its linked verdict and its reason."""
    rows = []
    for identifier, claim in CLAIMS.items():
        if claim.source == source:
            results = get_results(claim.chapter)
            entry = results["claims"][identifier]
            link = _format_verdict_link(identifier, results)
            badge = f"[{link}]{{.verdict .{get_css_class(entry['verdict'])}}}"
            rows.append((f"{claim.statement} ({claim.location})", f"{badge} {entry['reason']}"))
    return format_table(("Claim", "Verdict, and why"), rows)


def format_verdicts_table() -> str:
    """A table of the meaning of each verdict."""
    return format_table(("Verdict", "Meaning"), VERDICTS.items())


def format_findings(template: str, get_results: ResultsLookup) -> str:
    """Replace each ``{CHAPTER/NAME}`` by that chapter's published text, or verdict on a claim."""

    def replace_field(match: re.Match[str]) -> str:
        results = get_results(match[1])
        if match[2] in CLAIMS:
            return _format_verdict_link(match[2], results)
        return results["numbers"][match[2]]["text"]

    return FIELD_PATTERN.sub(replace_field, template)
