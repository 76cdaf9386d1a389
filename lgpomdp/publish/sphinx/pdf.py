"""The book as one PDF, printed by a system Chromium from the single-page HTML."""

import io
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pypdf
from playwright.sync_api import Browser, Page, sync_playwright
from playwright.sync_api import Error as PlaywrightError

from ..._storage.staging import stage_directory
from ...errors import InputError
from .build import open_site

BROWSER_EXECUTABLES = ("chromium", "chromium-browser", "google-chrome", "chrome", "msedge")
BROWSER_CHANNELS = ("chrome", "msedge")  # Playwright knows their install directories on each system
PAGE_LOAD_TIMEOUT_MS = 300_000
FOOTER_TEMPLATE = (
    '<div class="pageNumber" style="width: 100%; text-align: center; font-size: 9px"></div>'
)
PREPARE_PRINT_SCRIPT = """() => {
  for (const details of document.querySelectorAll(".tag_hide-cell details, details.sd-dropdown"))
    details.open = true;
  for (const link of document.querySelectorAll("a[href]"))
    if (link.protocol == "file:" && link.pathname != location.pathname)
      link.removeAttribute("href");
  // A chapter's anchor precedes its page break, and would get the previous page's number.
  for (const anchor of document.querySelectorAll("span[id^=document-]"))
    anchor.nextElementSibling.querySelector("h1, h2").prepend(anchor);
}"""
NUMBER_CONTENTS_SCRIPT = """pageNumbers => {
  for (const link of document.querySelectorAll("#jb-print-toc a"))
    link.dataset.page = pageNumbers[link.hash.slice(1)];
}"""


def _list_launch_options() -> dict[str, dict[str, Any]]:
    """Playwright's arguments for each browser to try, by its name in error messages."""
    if name := os.environ.get("LGPOMDP_BROWSER"):
        return {name: {"executable_path": shutil.which(name) or name}}
    paths = filter(None, map(shutil.which, BROWSER_EXECUTABLES))
    options_by_path = {path: {"executable_path": path} for path in paths}
    return options_by_path | {channel: {"channel": channel} for channel in BROWSER_CHANNELS}


@contextmanager
def launch_browser() -> Iterator[Browser]:
    """Yield the first headless browser that launches."""
    with sync_playwright() as playwright:
        failures = []
        for name, options in _list_launch_options().items():
            try:
                browser = playwright.chromium.launch(**options)
            except PlaywrightError as error:
                failures.append(f"  {name}: {error.message.splitlines()[0]}")
            else:
                yield browser
                return
    raise InputError(
        "No browser could be launched. Install Chromium, Chrome or Edge, or set LGPOMDP_BROWSER "
        "to the path of its executable.\n" + "\n".join(failures)
    )


def _print_page(page: Page, *, is_draft: bool = False) -> bytes:
    return page.pdf(
        format="A4",
        scale=0.8,
        margin={"top": "16mm", "bottom": "18mm", "left": "16mm", "right": "16mm"},
        display_header_footer=True,
        header_template="<span></span>",
        footer_template=FOOTER_TEMPLATE,
        print_background=True,
        outline=not is_draft,
        tagged=not is_draft,
    )


def _find_page_numbers(page: Page) -> dict[str, int]:
    """The page number of each anchor, from a draft PDF: Chromium lacks CSS ``target-counter``."""
    reader = pypdf.PdfReader(io.BytesIO(_print_page(page, is_draft=True)))
    return {
        name.removeprefix("/"): (reader.get_destination_page_number(destination) or 0) + 1
        for name, destination in reader.named_destinations.items()
    }


def build_pdf(output_directory: Path) -> Path:
    """Write the book as a PDF in ``output_directory``, and return its path."""
    with launch_browser():
        pass  # fail before the build, which cannot run inside Playwright's event loop
    with (
        stage_directory(output_directory, "pdf") as staging_directory,
        open_site("singlehtml") as site_directory,
        launch_browser() as browser,
    ):
        page = browser.new_page(color_scheme="light")
        page.goto((site_directory / "index.html").as_uri(), timeout=PAGE_LOAD_TIMEOUT_MS)
        page.evaluate("MathJax.startup.promise.then(() => document.fonts.ready).then(() => 0)")
        page.evaluate(PREPARE_PRINT_SCRIPT)
        page.evaluate(NUMBER_CONTENTS_SCRIPT, _find_page_numbers(page))
        (staging_directory / "lgpomdp.pdf").write_bytes(_print_page(page))
    return output_directory / "lgpomdp.pdf"
