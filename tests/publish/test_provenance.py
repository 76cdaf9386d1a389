"""The hash of the library covers every module and template."""

import pytest

from lgpomdp.publish import provenance, sources


@pytest.fixture
def package(tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "PACKAGE", tmp_path)
    return tmp_path


@pytest.mark.parametrize(
    "relative_path",
    ["_typing.py", "_numerics/loops.py", "learn/priors/file.py", "learn/summary.html.jinja"],
)
def test_editing_a_file_changes_the_library_hash(package, relative_path):
    path = package / relative_path
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("1")
    original_hash = provenance.hash_library()
    path.write_text("2")
    assert provenance.hash_library() != original_hash


def test_moving_a_module_to_another_package_changes_the_library_hash(package):
    (package / "black_box").mkdir()
    (package / "black_box/fit.py").touch()
    original_hash = provenance.hash_library()
    (package / "black_box").rename(package / "grey_box")
    assert provenance.hash_library() != original_hash
