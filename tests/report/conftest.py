import shutil

import pytest
from report.helpers import COLUMNS, run_command


@pytest.fixture(scope="session")
def sample_directory(tmp_path_factory):
    """The sample logs, and their fit with the sample prior in ``out``."""
    directory = tmp_path_factory.mktemp("oven")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(directory)
        run_command("data sample --out .")
        process = run_command(f"fit mon.csv tue.csv {COLUMNS} --prior oven.toml --out out")
        assert process.exit_code == 0
    return directory


@pytest.fixture(autouse=True)
def working_directory(sample_directory, tmp_path, monkeypatch):
    """Run each test in its own copy of ``sample_directory``."""
    monkeypatch.chdir(shutil.copytree(sample_directory, tmp_path / "work"))
