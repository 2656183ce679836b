import hashlib
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

import dglke_sub as ks
from dglke_sub.datasets.download import DATASETS

from support.data import write_rows


@pytest.fixture
def mirror_server(tmp_path, monkeypatch):
    """A loopback server with a mock of WN18RR."""
    files = [
        write_rows(tmp_path / "site/WN18RR" / f"{s}.txt", [("a", s, "b")])
        for s in ("train", "valid", "test")
    ]
    server = ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path / "site")
    )
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    monkeypatch.setenv("DGLKE_SUB_MIRROR", f"http://127.0.0.1:{server.server_port}")
    monkeypatch.setenv("DGLKE_SUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setitem(
        DATASETS, "WN18RR", ("", *(hashlib.md5(f.read_bytes()).hexdigest() for f in files))
    )
    yield files
    server.shutdown()
    server.server_close()


def test_downloads_once_and_repairs_the_cache(mirror_server, tmp_path):
    assert ks.load("wn18rr").get_named_triples("test") == [("a", "test", "b")]
    (tmp_path / "cache/WN18RR/test.txt").write_text("damaged")
    mirror_server[0].unlink()
    assert ks.load("WN18RR").get_named_triples("test") == [("a", "test", "b")]


def test_download_discards_file_with_wrong_checksum(mirror_server, tmp_path, monkeypatch):
    mirror_server[0].write_text("x\ty\tz\n")
    with pytest.raises(ks.InputError, match="checksum"):
        ks.load("WN18RR")
    monkeypatch.setitem(DATASETS, "WN18RR", ("", 2, 1, 1))
    with pytest.raises(ks.InputError, match="lacks its 2 triples"):
        ks.load("WN18RR")
    assert not list((tmp_path / "cache/WN18RR").iterdir())


def test_download_error_names_remedy(mirror_server):
    with pytest.raises(ks.InputError, match=r"cannot download .* pass a directory"):
        ks.load("YAGO3-10")


def test_checksums_are_those_of_the_public_files(test_data_directory):
    for name in ("WN18RR", "CoDEx-S"):
        files = [
            test_data_directory / "data" / name / f"{split}.txt"
            for split in ("train", "valid", "test")
        ]
        assert (
            tuple(hashlib.md5(file.read_bytes()).hexdigest() for file in files)
            == DATASETS[name][1:]
        )
