"""The commit of a copy of the project. ``hatch_build.py`` runs this file without the package."""

import shutil
import subprocess
from pathlib import Path


def read_commit(root: Path) -> str:
    """Read a distribution's ``COMMIT`` file, or run ``git describe`` in a checkout."""
    if (root / "COMMIT").exists():
        return (root / "COMMIT").read_text().strip()
    if not ((root / ".git").exists() and shutil.which("git")):
        return "unknown"
    command = ["git", "describe", "--always", "--dirty", "--abbrev=12", "--exclude=*"]
    process = subprocess.run(command, cwd=root, capture_output=True, text=True)
    return process.stdout.strip() or "unknown"
