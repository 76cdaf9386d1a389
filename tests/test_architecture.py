"""Imports follow the layers on the contributors' page, and no modules import each other."""

import annotationlib
import ast
import graphlib
import importlib.util
import inspect
import re
import shutil
from pathlib import Path

import pytest

import lgpomdp
from lgpomdp.publish import sources
from lgpomdp.publish.sphinx import listings

PACKAGE = Path(lgpomdp.__file__).parent
# Each may import only from those before it.
LAYERS = """
    _typing errors verdict metrics _numerics _storage data tables kalman functional linear
    nonlinear evaluation plots learn density planning loading systems symbolic experiments report
    publish cli __init__ __main__
""".split()  # noqa: SIM905
MAX_TOP_LEVEL_FILES = 8


def build_import_graph(package):
    """Map each module to those that it imports anywhere: lazily and inside functions too."""
    paths = {
        ".".join(path.relative_to(package.parent).with_suffix("").parts): path
        for path in package.rglob("*.py")
    }

    def resolve_module(name):
        return next((module for module in (name, f"{name}.__init__") if module in paths), None)

    graph = {}
    for module, path in paths.items():
        targets = set()
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                targets |= {resolve_module(alias.name) for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                relative_name = "." * node.level + (node.module or "")
                base = importlib.util.resolve_name(relative_name, module.rpartition(".")[0])
                targets |= {
                    resolve_module(f"{base}.{alias.name}") or resolve_module(base)
                    for alias in node.names
                }
        graph[module] = targets - {None}
    return graph


def find_layer_violations(graph):
    def get_layer(module):
        return LAYERS.index(module.split(".")[1])

    return [
        (module, target)
        for module, targets in graph.items()
        for target in targets
        if get_layer(target) > get_layer(module)
    ]


def find_cycle(graph):
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        return set(error.args[1])
    return set()


def test_imports_follow_the_layers():
    assert find_layer_violations(build_import_graph(PACKAGE)) == []


def test_modules_have_no_import_cycle():
    assert find_cycle(build_import_graph(PACKAGE)) == set()


def build_graph_with_statement(directory, statement):
    """The import graph of a copy of the package with ``statement`` added to kalman/step.py."""
    package = Path(shutil.copytree(PACKAGE, directory / "lgpomdp"))
    with (package / "kalman/step.py").open("a") as file:
        file.write(f"\n{statement}\n")
    return build_import_graph(package)


@pytest.mark.parametrize(
    "statement",
    [
        "from .scan import filter_batch",
        "lazy from . import scan",
        "def deferred():\n    import lgpomdp.kalman.scan",
        "if TYPE_CHECKING:\n    from lgpomdp.kalman.scan import ScanOutputs",
    ],
)
def test_a_planted_cycle_is_found(tmp_path, statement):
    graph = build_graph_with_statement(tmp_path, statement)
    assert find_cycle(graph) == {"lgpomdp.kalman.step", "lgpomdp.kalman.scan"}


def test_a_planted_layer_violation_is_found(tmp_path):
    graph = build_graph_with_statement(tmp_path, "lazy from ..plots import data")
    assert find_layer_violations(graph) == [("lgpomdp.kalman.step", "lgpomdp.plots.data")]


def test_few_files_are_at_the_top_level():
    assert sum(path.is_file() for path in PACKAGE.iterdir()) <= MAX_TOP_LEVEL_FILES


def test_the_diagram_shows_every_layer():
    labels = re.findall(r">([\w.]+)/?<", (sources.BOOK / "_static/layers.svg").read_text())
    assert set(LAYERS) - set(labels) == {"__init__", "__main__"}


def test_every_link_to_code_resolves():
    pages = "".join(page.read_text() for page in sources.BOOK.glob("*.md"))
    targets = re.findall(r"\{source\}`(?:[^`<]*<)?([^`>]+)>?`", pages)
    assert targets
    assert [target for target in targets if not listings.resolve_target(target)] == []


def test_every_public_name_loads_and_is_in_the_reference():
    reference = (PACKAGE.parent / "book/api.md").read_text()
    names = set(re.findall(r"\.\. auto\w+:: (?:lgpomdp\.)?(\w+)", reference))
    assert names - {"density", "planning"} == set(lgpomdp.__all__)  # these hold returned types
    assert all(getattr(lgpomdp, name).__doc__ for name in lgpomdp.__all__)


def list_public_functions():
    for module in (lgpomdp, lgpomdp.functional):
        for name in module.__all__:
            value = getattr(module, name)
            members = inspect.getmembers(value) if inspect.isclass(value) else [(name, value)]
            for member_name, member in members:
                is_documented = inspect.isfunction(member) and member.__doc__
                if is_documented and not member_name.startswith("_"):
                    yield member


def test_public_functions_document_their_parameters_and_return_value():
    omissions = []
    for function in list_public_functions():
        signature = inspect.signature(function, annotation_format=annotationlib.Format.STRING)
        fields = [f":param {name}:" for name in signature.parameters if name != "self"]
        if signature.return_annotation != "None":
            fields.append(":returns:")
        omissions += [(function.__qualname__, f) for f in fields if f not in function.__doc__]
    assert omissions == []
