"""Fetching, against a server on the loopback interface."""

import functools
import hashlib
import http.server
import threading

import pytest
from typer.testing import CliRunner

from lgpomdp.cli import app
from lgpomdp.errors import InputError
from lgpomdp.systems import datasets

CONTENT = b"t,y\n0,1\n"


@pytest.fixture
def mirror_url(tmp_path, monkeypatch):
    (tmp_path / "served/toy").mkdir(parents=True)
    (tmp_path / "served/toy/a.csv").write_bytes(CONTENT)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "served")
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        url = f"http://127.0.0.1:{server.server_port}"
        dataset = datasets.Dataset(
            f"{url}/toy/", {"a.csv": hashlib.sha256(CONTENT).hexdigest()}, "Example attribution"
        )
        monkeypatch.setattr(datasets, "DATASETS", {"toy": dataset})
        monkeypatch.setattr(
            datasets, "_get_cache_directory", lambda name: tmp_path / "cache" / name
        )
        monkeypatch.delenv("LGPOMDP_DATA", raising=False)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield url
        server.shutdown()


def test_fetch_fills_and_repairs_the_cache(mirror_url):
    assert not datasets.is_available("toy")
    with pytest.raises(InputError, match="lgpomdp data fetch"):
        datasets.get_files("toy")
    assert "Example attribution" in CliRunner().invoke(app, ["data", "fetch"]).output
    (path,) = datasets.get_files("toy")
    path.write_bytes(b"damaged")
    with pytest.raises(InputError, match="differs from the published"):
        datasets.get_files("toy")
    datasets.fetch_dataset("toy", mirror_url)
    assert path.read_bytes() == CONTENT


def test_a_corrupt_or_missing_download_is_not_stored(mirror_url, tmp_path):
    with pytest.raises(InputError, match="404"):
        datasets.fetch_dataset("toy", f"{mirror_url}/missing")
    (tmp_path / "served/toy/a.csv").write_bytes(b"changed")
    with pytest.raises(InputError, match="SHA256"):
        datasets.fetch_dataset("toy")
    assert not list((tmp_path / "cache/toy").iterdir())


def test_the_data_directory_variable_needs_no_download(mirror_url, tmp_path, monkeypatch):
    monkeypatch.setenv("LGPOMDP_DATA", str(tmp_path / "served"))
    assert datasets.get_files("toy") == [tmp_path / "served/toy/a.csv"]
    with pytest.raises(InputError, match="one of 'toy'"):
        datasets.fetch_dataset("other")
