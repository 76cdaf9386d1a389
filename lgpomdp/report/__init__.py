"""The ``fit`` and ``predict`` commands: from log files to a model, CSV tables and a report."""
