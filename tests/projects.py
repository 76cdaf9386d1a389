"""A copy of the project with a minimal book, which a test can edit and run commands in."""

import os
import shutil
import subprocess
import sys
import time

from lgpomdp.publish import sources

TIMEOUT = 600  # seconds
FRONT_MATTER = """---
jupytext: {text_representation: {extension: .md, format_name: myst}}
kernelspec: {name: python3, display_name: Python 3, language: python}
---
"""
INDEX = """# Start

{ref}`It <claim-theorem-1>`

```{eval-rst}
.. autofunction:: lgpomdp.solve_riccati
```
"""
# The library code that the chapter calls. It is added to the copy, for tests to modify.
LIBRARY_MODULE_PATH = "lgpomdp/_numerics/example.py"
LIBRARY_MODULE = """NOISE_VARIANCE = 1200


def compute_variance(pole):
    if pole >= 1:
        raise ValueError("pole must be stable")
    return NOISE_VARIANCE / (1 - pole**2)
"""
DATASETS_STUB = """import os


def is_available(name):
    return "NO_DATA" not in os.environ
"""
CHAPTER = """
# Minimal

```{code-cell}
:tags: [parameters]
pole = 0.5  # 0 to 2: the pole of the system
mode = "run"  # run or wait: whether to wait until the file RESUME_FILE exists
seed = 0  # 0 to 100: distinguishes runs
```

```{code-cell}
:tags: [remove-output]
import os
import pathlib
import time

import pandas as pd

from lgpomdp import plots
from lgpomdp._numerics.example import compute_variance
from lgpomdp.publish import page, verdicts

if mode == "wait":
    pathlib.Path(os.environ["RESUME_FILE"] + f".{os.getppid()}").touch()
    while not os.path.exists(os.environ["RESUME_FILE"]):
        time.sleep(0.05)

variance = compute_variance(pole)
page.add_number("variance", variance, ",.1f")
evidence = f"It is {variance:.0f}."
page.add_claim("theorem-1", verdicts.decide_exact(variance < 2000), evidence, reason=evidence)
figure, ax = plots.make_panels()
ax.plot([0, 1], [pole, variance], label="values")
page.add_figure("line", figure, pd.DataFrame({"values": [pole, variance]}))
```

The variance is {glue:text}`variance`. See [the start](index.md).
The code is {source}`_numerics.example.compute_variance`, in {source}`a file <_numerics.example>`.
See also {source}`_storage.documents.write_document` and {source}`cli.main`.

```{glue:figure} line
:name: similarity-line
:alt: A line

A caption.
```

```{claim} theorem-1
```

% needs revs
```{code-cell}
page.add_number("revs_count", 3);
```

There are {glue:text}`revs_count`.
% end
"""


def wait_until(get_value):
    """Poll ``get_value`` until it returns a true value, and return that value."""
    deadline = time.monotonic() + TIMEOUT
    while not (value := get_value()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return value


class Project:
    def __init__(self, root):
        self.root = root
        self.environment = os.environ | {"PYTHONPATH": str(root), "COLUMNS": "200"}

    @classmethod
    def create(cls, root):
        shutil.copytree(sources.PACKAGE, root / "lgpomdp")
        shutil.copytree(
            sources.BOOK, root / "book", ignore=shutil.ignore_patterns("*.md", "*.json")
        )
        shutil.copy(sources.ROOT / "_config.yml", root)
        (root / "_toc.yml").write_text("format: jb-book\nroot: index\nchapters: [file: similarity]")
        (root / "book/index.md").write_text(INDEX)
        (root / "book/similarity.md").write_text(FRONT_MATTER + CHAPTER)
        (root / LIBRARY_MODULE_PATH).write_text(LIBRARY_MODULE)
        (root / "lgpomdp/systems/datasets.py").write_text(DATASETS_STUB)
        return cls(root)

    def copy_to(self, root):
        shutil.copytree(self.root, root)
        return Project(root)

    def replace_text(self, relative_path, old_text, new_text):
        path = self.root / relative_path
        assert old_text in path.read_text()
        path.write_text(path.read_text().replace(old_text, new_text))

    def start_command(self, *arguments, program=("-m", "lgpomdp"), **environment):
        return subprocess.Popen(
            [sys.executable, *program, *map(str, arguments)],
            cwd=self.root,
            env=self.environment | environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def run_command(self, *arguments, exit_code=0, **environment):
        """Run ``lgpomdp``, assert its ``exit_code``, and return its stdout and stderr."""
        process = self.start_command(*arguments, **environment)
        output = process.communicate(timeout=TIMEOUT)[0]
        assert process.returncode == exit_code, output
        return output
