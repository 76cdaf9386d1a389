"""The wheel, used outside the checkout, and the project's metadata files."""

import os
import re
import shutil
import subprocess
import sys
import tomllib
import zipfile

import pytest
import yaml
from projects import Project

from lgpomdp.publish import provenance, revision, sources

ROOT = sources.ROOT


def run_python(*arguments, cwd, **environment):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(
        command, cwd=cwd, env=os.environ | environment, capture_output=True, text=True
    )


def test_a_wheel_contains_the_library_and_the_book_and_reruns_a_chapter(tmp_path):
    build = run_python("-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path, cwd=ROOT)
    assert build.returncode == 0, build.stderr
    (wheel,) = tmp_path.glob("*.whl")
    zipfile.ZipFile(wheel).extractall(tmp_path / "site")
    bundled_project = tmp_path / "site/lgpomdp/_project"
    assert (bundled_project / "book/published.json").is_file()
    script = "from lgpomdp.publish import provenance; print(provenance.hash_library())"
    process = run_python("-c", script, cwd=tmp_path / "site", PYTHONPATH="")
    assert process.stdout.strip() == provenance.hash_library(), process.stderr
    (bundled_project / "COMMIT").write_text("from-the-wheel")
    arguments = ("-m", "lgpomdp", "rerun", "model", "-p", "systems", 10, "--out", "out")
    process = run_python(*arguments, cwd=tmp_path, PYTHONPATH=str(tmp_path / "site"))
    assert process.returncode == 0, process.stderr
    assert "commit from-the-wheel" in (tmp_path / "out/model.html").read_text()


@pytest.mark.parametrize("target", ["wheel", "sdist"])
@pytest.mark.parametrize("ignore_file", [".gitignore", "book/.gitignore", ".git/info/exclude"])
def test_a_distribution_omits_the_files_that_git_ignores(target, ignore_file, tmp_path):
    root = Project.create(tmp_path / "project").root
    for name in ("pyproject.toml", "hatch_build.py", "README.md"):
        shutil.copy(ROOT / name, root)
    if ignore_file != ".gitignore":
        subprocess.run(["git", "init", "--quiet"], cwd=root, check=True)
    (root / ignore_file).parent.mkdir(exist_ok=True)
    (root / ignore_file).write_text("*.log\n")
    (root / "book/plant.log").write_text("private")
    build = run_python("-m", "hatchling", "build", "-t", target, "-d", tmp_path / "dist", cwd=root)
    assert build.returncode == 0, build.stderr
    (archive,) = (tmp_path / "dist").iterdir()
    shutil.unpack_archive(archive, tmp_path / "files", "zip" if target == "wheel" else "gztar")
    assert list(tmp_path.glob("files/**/book/index.md"))
    assert not list(tmp_path.glob("files/**/plant.log"))


def test_make_rejects_an_older_python_in_one_line(tmp_path):
    for name in ("Makefile", "requirements.txt", "pyproject.toml"):
        shutil.copy(ROOT / name, tmp_path)
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.version_info = (3, 14, 0)")
    command = ["make", "--no-print-directory", f"PYTHON=PYTHONPATH=. {sys.executable}", "test"]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    (line,) = (process.stdout + process.stderr).splitlines()
    assert "needs Python 3.15" in line
    assert not (tmp_path / ".venv").exists()


@pytest.mark.parametrize("module", ["lgpomdp", "lgpomdp.cli"])
def test_an_import_loads_no_large_library(module, tmp_path):
    loaded_modules = run_python(
        "-c", f"import sys, {module}; print(*sys.modules)", cwd=tmp_path
    ).stdout.split()
    assert module in loaded_modules
    assert not {"jax", "numpy", "pandas", "sympy", "matplotlib", "sphinx"} & set(loaded_modules)


@pytest.mark.parametrize(
    "command", ["book --out o", "pdf --out o", "rerun model --out o", "verify"]
)
def test_without_the_extra_a_command_names_it(command, tmp_path):
    script = "import sys; sys.modules['papermill'] = None; from lgpomdp.cli import main; main()"
    process = run_python("-c", script, *command.split(), cwd=tmp_path)
    assert process.returncode == 1
    assert 'pip install ".[book]"' in process.stderr
    assert "Traceback" not in process.stderr


def test_a_checkout_that_git_cannot_read_has_an_unknown_commit(tmp_path, monkeypatch):
    (tmp_path / ".git").write_text("gitdir: nowhere")
    assert revision.read_commit(tmp_path) == "unknown"
    monkeypatch.setenv("PATH", "")
    assert revision.read_commit(tmp_path) == "unknown"


def test_the_citation_has_the_package_version():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert yaml.safe_load((ROOT / "CITATION.cff").read_bytes())["version"] == project["version"]


def test_the_readme_example_identifies_its_system(tmp_path, monkeypatch):
    readme = (ROOT / "README.md").read_text()
    (example,) = re.findall(r"```python\n(.*?)```", readme, re.DOTALL)
    namespace = {}
    monkeypatch.chdir(tmp_path)
    exec(example, namespace)
    assert namespace["result"].converged
    assert namespace["result"].model.poles == pytest.approx(namespace["truth"].poles, abs=0.03)
    assert (tmp_path / "model.json").is_file()
