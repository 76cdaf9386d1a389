"""Versioned JSON documents."""

import json
from pathlib import Path

from pydantic import BaseModel, ConfigDict, ValidationError

from .._typing import PathLike
from ..errors import FileFormatError
from .atomic import write_atomically


class Record(BaseModel):
    """A part of a document. Unknown keys and non-finite numbers are validation errors."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class Document(Record):
    """A saved object. Subclasses set the defaults of ``format`` and ``version``."""

    format: str
    version: int


def write_document(path: PathLike, document: Document) -> None:
    """Write ``document`` to ``path`` atomically. Floats round-trip exactly."""
    path = Path(path).resolve()
    with write_atomically(path.parent) as staging_directory:
        text = document.model_dump_json(indent=1) + "\n"
        (staging_directory / path.name).write_bytes(text.encode())


def describe_validation_error(error: ValidationError) -> str:
    """Format the first of pydantic's errors as one line."""
    first_error = error.errors()[0]
    location = ".".join(map(str, first_error["loc"]))
    return f"{location}: {first_error['msg']}" if location else first_error["msg"]


def read_document[T: Document](path: PathLike, *schemas: type[T]) -> T:
    """Read ``path`` with the one of ``schemas`` that has the file's ``format``.

    :raises FileFormatError: If the file is damaged, or has another format or a newer version.
    """
    try:
        content = json.loads(Path(path).read_bytes())
    except ValueError as cause:
        raise FileFormatError(f"{path} is damaged or is not JSON: {cause}") from None
    schema_by_format = {schema.model_fields["format"].default: schema for schema in schemas}
    schema = schema_by_format.get(str(content.get("format"))) if isinstance(content, dict) else None
    if schema is None:
        raise FileFormatError(f"{path} is not a saved {' or '.join(schema_by_format)} file.")
    version = content.get("version")
    max_version = schema.model_fields["version"].default
    if not isinstance(version, int) or version < 1:
        raise FileFormatError(f"{path} is damaged: it has no valid format version.")
    if version > max_version:
        raise FileFormatError(
            f"{path} has format version {version}, newer than version {max_version}, which this "
            "release reads. Upgrade lgpomdp to open it."
        )
    try:
        return schema.model_validate(content)
    except ValidationError as cause:
        raise FileFormatError(f"{path} is damaged: {describe_validation_error(cause)}") from None
