import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import ogb
import polars as pl
import pooch.core
import pytest

from deepergnn.data import catalogue
from deepergnn.data.download import RETRIES
from deepergnn.errors import InputError
from tests import samples
from tests.samples import read, write_zip


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Gives each of `server.answers` in turn, on loopback: (status, body, declared length)."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            status, body, length = server.answers[min(len(server.paths), len(server.answers) - 1)]
            server.paths.append(self.path)
            self.send_response(status)
            if length is not None:
                self.send_header("Content-Length", str(length))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.paths, server.cache = [], tmp_path / "cache"
        monkeypatch.setenv("DEEPERGNN_MIRROR", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("DEEPERGNN_CACHE", str(server.cache))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(pooch.core.time, "sleep", lambda _: None)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def archive(tmp_path):
    return Path(write_zip(tmp_path / "source.zip", samples.tu_files())).read_bytes()


def kept(server):
    return [path.name for path in server.cache.rglob("*") if path.is_file()]


def test_a_download_is_retried_and_then_cached(server, archive):
    size = len(archive)
    server.answers = [(503, b"", 0), (200, archive[:200], size), (200, archive, size)]
    assert read("MUTAG").num_graphs == read("MUTAG").num_graphs == 12
    assert (server.paths, kept(server)) == (["/MUTAG.zip"] * 3, ["MUTAG.zip"])


def test_an_ogb_name_brings_its_metric(server, tmp_path):
    files = {f"arxiv/{k}.csv": samples.as_text(v) for k, v in samples.ogb_nodes().items()}
    server.answers = [(200, Path(write_zip(tmp_path / "a.zip", files)).read_bytes(), None)]
    dataset = read("ogbn-arxiv")
    assert (dataset.task, dataset.metric, server.paths) == ("node", "accuracy", ["/ogbn-arxiv.zip"])


@pytest.mark.parametrize("fault", ["cut short", "cut short unannounced", "a page", "flipped"])
def test_a_bad_download_leaves_nothing(server, archive, fault):
    server.answers = [
        {
            "cut short": (200, archive[:200], len(archive)),
            "cut short unannounced": (200, archive[:-30], None),
            "a page": (200, b"<html>Sign in</html>", None),
            "flipped": (200, archive[:60] + bytes([archive[60] ^ 255]) + archive[61:], None),
        }[fault]
    ]
    with pytest.raises(InputError, match=r"could not be downloaded.*nothing was kept"):
        read("tu:Other")
    assert (len(server.paths), kept(server)) == (1 + RETRIES, [])


def test_a_missing_set_is_not_retried_and_a_misspelt_one_not_requested(server):
    server.answers = [(404, b"", 0)]
    with pytest.raises(InputError, match="answered 404"):
        read("tu:Other")
    with pytest.raises(InputError, match="Did you mean 'ogbn-arxiv'"):
        read("ogbn-arxv")
    assert server.paths == ["/Other.zip"]


def test_the_catalogue_agrees_with_the_ogb_package():
    facts = {}
    for path in Path(ogb.__file__).parent.glob("*proppred/master.csv"):
        keys, *columns = pl.read_csv(path, infer_schema=False)
        facts |= {column.name: dict(zip(keys, column, strict=True)) for column in columns}
    for name, benchmark in catalogue.OGB.items():
        assert catalogue.public_address(name)[1] == facts[name]["url"].replace("http:", "https:")
        assert benchmark.metric == facts[name]["eval metric"].replace("acc", "accuracy")
