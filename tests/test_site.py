"""The built book in a real browser, with the network blocked."""

import functools
import re
import unicodedata
from urllib.parse import unquote, urlparse

import nbformat
import pandas as pd
import pypdf
import pytest
import yaml
from built_site import SITE, SUB_PATH
from drawings import list_csv_faults

from lgpomdp.publish import sources
from lgpomdp.publish.claims import CLAIMS
from lgpomdp.publish.runs.notebook import find_glued_outputs
from lgpomdp.publish.sphinx.pdf import build_pdf

pytestmark = pytest.mark.site
PARTS = yaml.safe_load((sources.ROOT / "_toc.yml").read_bytes())["parts"]
PAGES = ["index", *(chapter["file"] for part in PARTS for chapter in part["chapters"])]
CHARTS = [
    f"{name}-{chart}"
    for name in sources.list_chapters()
    for chart in re.findall(r'add_chart\("(\w+)"', sources.read_chapter(name))
]
UNMARKED_OVERFLOW_SCRIPT = """() => [...document.querySelectorAll("article *")].filter(box =>
    box.matches(":has(> table), mjx-container[display]")
    && box.scrollWidth > box.clientWidth + 2 && !box.matches(".has-overflow"))"""
MAX_TRANSPARENT_ALPHA = 0.2
MIN_RGB_DIFFERENCE = 380


@functools.cache
def read_anchors(path):
    return set(re.findall(r'\bid="([^"]+)"', path.read_text()))


def is_valid_link(url):
    path = SITE / unquote(urlparse(url).path).removeprefix(SUB_PATH)  # absolute if outside it
    anchor = unquote(urlparse(url).fragment)
    return path.is_file() and (not anchor or anchor in read_anchors(path))


def parse_rgba(css_colour):
    return [float(channel) for channel in re.findall(r"[\d.]+", css_colour)]


class TestInABrowser:
    @pytest.mark.parametrize("width", [390, 1280])
    @pytest.mark.parametrize("name", PAGES)
    def test_a_page_renders(self, open_page, name, width):
        page = open_page(f"{name}.html", width=width)
        assert (
            page.locator("article .math").count()
            == page.locator("article .math mjx-container").count()
        )
        assert page.locator("mjx-merror, mjx-mtext[style*=red]").count() == 0
        images = page.eval_on_selector_all(
            "article img", "all => all.map(i => [i.naturalWidth, i.alt])"
        )
        assert all(size > 0 and len(alt) > 20 and ".png" not in alt for size, alt in images)
        links = page.eval_on_selector_all("a[href]", "all => all.map(a => a.href)")
        assert [url for url in links if "//127.0.0.1" in url and not is_valid_link(url)] == []
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        page.eval_on_selector_all("details.sd-dropdown", "all => all.forEach(d => d.open = true)")
        page.wait_for_function(f"({UNMARKED_OVERFLOW_SCRIPT})().length == 0")
        # Only SymPy's output cannot be broken into lines, and only a phone is too narrow for it.
        equations = "div.math:not(.pasted-math)" if width < 1000 else "div.math"
        cut_equations = page.locator(f"{equations}:has(.has-overflow)").all()
        assert [equation.get_attribute("id") for equation in cut_equations] == []
        assert page.errors == []

    @pytest.mark.parametrize("name", PAGES)
    def test_a_page_fits_a_narrow_phone(self, open_page, name):
        page = open_page(f"{name}.html", width=360)
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        assert page.errors == []

    @pytest.mark.parametrize("name", CHARTS)
    def test_a_chart_responds_to_its_control(self, open_page, name):
        page = open_page(f"{name.partition('-')[0]}.html", width=390)
        page.wait_for_selector(f"#{name}.is-interactive")
        figure = page.locator(f"#{name}")
        assert not figure.locator("img").is_visible()
        drawing = figure.locator("svg").inner_html()
        if figure.locator("select").count():
            figure.locator("select").first.select_option(index=1)
        else:
            figure.locator("input").press("Home")
            figure.locator("input").press("ArrowRight")
        page.wait_for_function(
            "([name, old]) => document.querySelector(`#${name} svg`).innerHTML != old",
            arg=[name, drawing],
        )
        assert figure.locator("svg").bounding_box()["width"] <= 390
        assert page.errors == []

    def test_a_figure_opens_at_full_size(self, open_page):
        page = open_page("model.html", width=390)
        page.locator("#model-run img").click()
        page.wait_for_url("**/data/model-run.png")

    def test_the_contents_drawer_closes_at_a_section(self, open_page):
        page = open_page("model.html", width=390)
        page.locator("button.secondary-toggle:visible").first.click()
        link = page.locator("dialog[open] a[href='#the-vehicle']")
        link.click()
        link.wait_for(state="hidden")

    def test_a_term_is_linked_once_at_its_first_use(self, open_page):
        links = open_page("pursuit.html").locator("article a[href$='#term-atom']")
        assert links.all_inner_texts() == ["atoms"]

    def test_a_claim_has_a_command_to_copy(self, open_page):
        box = open_page("similarity.html").locator("#claim-theorem-1")
        assert box.locator("pre").inner_text().startswith(".venv/bin/lgpomdp rerun similarity")
        assert box.locator("button.copybtn").count() == 1

    def test_maths_is_typeset(self, open_page):
        assert open_page("model.html").locator("mjx-container[display=true]").count() >= 5

    def test_search_finds_a_term(self, open_page):
        page = open_page("search.html?q=Riccati")
        page.wait_for_selector("#search-results a[href*='model.html']")
        assert page.errors == []

    def test_the_phone_menu_opens(self, open_page):
        page = open_page("index.html", width=360)
        page.locator("button.primary-toggle:visible").first.click()
        page.locator("a[href='simreg.html']:visible", has_text="experiments").first.click()
        page.wait_for_url("**/simreg.html")

    @pytest.mark.parametrize("scheme", ["light", "dark"])
    def test_text_contrasts_with_its_background(self, open_page, scheme):
        page = open_page("similarity.html", scheme=scheme)
        assert page.evaluate("document.documentElement.dataset.theme") == scheme
        colours = page.eval_on_selector_all(
            "div.proof, div.claim",
            "all => all.map(box => [getComputedStyle(box.querySelector('section, p:last-of-type'))"
            ".color, getComputedStyle(box).backgroundColor])",
        )
        assert colours
        for text_colour, background_colour in colours:
            text = parse_rgba(text_colour)
            background = parse_rgba(background_colour)
            is_transparent = len(background) == 4 and background[3] < MAX_TRANSPARENT_ALPHA
            assert is_transparent or abs(sum(text[:3]) - sum(background[:3])) > MIN_RGB_DIFFERENCE

    def test_every_claim_is_linked_from_the_index(self, open_page):
        links = open_page("index.html").eval_on_selector_all(
            ".verdict a", "all => all.map(a => a.href)"
        )
        expected = [f"{claim.chapter}.html#claim-{key}" for key, claim in CLAIMS.items()]
        assert [link.rsplit("/", 1)[1] for link in links] == expected

    def test_a_figure_links_to_its_collapsed_code(self, open_page):
        page = open_page("model.html")
        page.locator("#model-run").get_by_role("link", name="Code").click()
        page.wait_for_selector("#code-model-run >> visible=true")
        assert 'page.add_figure("run"' in page.inner_text("#code-model-run")


def test_each_csv_file_has_the_names_and_values_of_its_figure():
    drawn_series = {
        output.metadata.lgpomdp.figure_data: output.metadata.lgpomdp.get("drawn_series", [])
        for path in SITE.parent.glob("executed/*/executed/*/base.ipynb")
        for *_, output in find_glued_outputs(nbformat.read(path, 4))
        if "figure_data" in output.metadata.lgpomdp
    }
    assert any(drawn_series.values())
    texts = {path.name: path.read_text() for path in SITE.glob("data/*.csv")}
    faults = {name: list_csv_faults(text, drawn_series[text]) for name, text in texts.items()}
    assert {name: entries for name, entries in faults.items() if entries} == {}


def test_a_csv_file_has_categories_and_not_their_drawing_positions():
    assert "rate: 0.001" in set(pd.read_csv(SITE / "data/ablation-changes.csv").change)
    assert set(pd.read_csv(SITE / "data/pursuit-race.csv").part) == {"pursuit", "dense"}


@pytest.mark.parametrize("name", sources.list_chapters())
def test_a_downloaded_notebook_has_its_claims_and_no_myst_or_relative_link(name):
    cells = nbformat.read(SITE / f"_sources/{name}.ipynb", 4).cells
    prose = "\n".join(cell.source for cell in cells if cell.cell_type == "markdown")
    for claim in CLAIMS.values():
        assert (claim.statement in prose) == (name in ("index", claim.chapter))
    assert re.findall(r"\{[\w:]+\}`|```\{|\]\((?!http)[^)]*\)|yang2022|dai2009", prose) == []
    assert ("## References" in prose) == ("{cite:" in sources.read_chapter(name))


def normalise_text(text):
    return re.sub(r"\W", "", unicodedata.normalize("NFKC", text))


def test_the_pdf_has_every_chapter_with_maths_and_figures(tmp_path):
    pdf = pypdf.PdfReader(build_pdf(tmp_path))
    pages = [page.extract_text() for page in pdf.pages]
    text = normalise_text("".join(pages))
    for name in PAGES[1:]:
        title = re.search(r"^# (.*)", (sources.BOOK / f"{name}.md").read_text(), re.MULTILINE)
        title_text = normalise_text(title[1])
        entries = map(normalise_text, pages[0].splitlines())
        (page_number,) = [
            match[1] for line in entries if (match := re.fullmatch(rf"\d*{title_text}(\d+)", line))
        ]
        assert re.match(rf"\d*{title_text}", normalise_text(pages[int(page_number) - 1]))
    chapters = "".join(map(sources.read_chapter, sources.list_chapters()))
    solutions = re.findall(r"Hide the solution}\n(.+)", chapters)
    assert solutions
    assert [line for line in solutions if normalise_text(line) not in text] == []
    links = [
        annotation.get_object().get("/A", {})
        for page in pdf.pages
        for annotation in page.annotations or []
    ]
    assert [link for link in links if link.get("/URI", "").startswith("file:")] == []
    assert not re.search(r"\\(begin|frac|tilde|Sigma)", "".join(pages))
    assert sum(len(page.images) for page in pdf.pages) >= len(list(SITE.glob("data/*.png")))
    assert pdf.outline
