"""Show the type of each ``:ivar`` field in the reference. Autodoc does so only for parameters."""

import annotationlib
import inspect
import re

from sphinx.application import Sphinx

FIELD_PATTERN = re.compile(r":ivar (\w+):")


def list_field_types(record_class: type, docstring_lines: list[str]) -> list[str]:
    """Return a ``:vartype`` line for each annotated field that ``docstring_lines`` describe."""
    annotations: dict[str, str] = {}
    for base in reversed(inspect.getmro(record_class)):
        annotations |= annotationlib.get_annotations(base, format=annotationlib.Format.STRING)
    names = FIELD_PATTERN.findall("\n".join(docstring_lines))
    return [f":vartype {name}: ``{annotations[name]}``" for name in names if name in annotations]


def _add_field_types(
    app: Sphinx, kind: str, name: str, definition: object, options: object, lines: list[str]
) -> None:
    if isinstance(definition, type) and (type_lines := list_field_types(definition, lines)):
        index = next(index for index, line in enumerate(lines) if FIELD_PATTERN.match(line))
        lines[index:index] = type_lines


def register_field_types(app: Sphinx) -> None:
    app.connect("autodoc-process-docstring", _add_field_types)
