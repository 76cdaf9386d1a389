"""Read users' tabular files into validated sequences, and write results as CSV."""

from .limits import MAX_BYTES, MAX_STEPS, MAX_VALUES
from .log import Log, read_log
from .options import Reading
from .writing import write_table

__all__ = ["MAX_BYTES", "MAX_STEPS", "MAX_VALUES", "Log", "Reading", "read_log", "write_table"]
