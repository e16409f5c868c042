"""OpenML, as a slow and flaky server on loopback that the real openml client can also read."""

import gzip
import hashlib
import io
import shutil
import socket
import threading
import time
from collections import defaultdict
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import openml
import pandas as pd
import pytest

from truthgap.base.errors import UserError
from truthgap.datasets import retry as patience
from truthgap.datasets.access import DataAccess
from truthgap.datasets.openml import load_openml
from truthgap.datasets.sources import load_all, resolve

ARFF = (
    "% Données\r\n@relation toy\n@attribute key real\n@attribute size real\n@attribute note string\n"
    "@attribute class {small,large,unused,lone}\n@data\n{0 99,3 lone}\n"
    + "".join(f"{{0 {n * n},1 {n % 5},2 'text {n}'{',3 large' * (n % 2)}}}\n" for n in range(30))
).encode()
FRAME = pd.DataFrame(
    {
        "key": [99.0, *(n * n for n in range(30))],
        "size": [0.0, *(n % 5 for n in range(30))],
        "class": pd.Categorical(["lone", *["small", "large"] * 15]),
    }
)
XML = '<oml:{0} xmlns:oml="http://openml.org/openml">{1}</oml:{0}>'


def document(root, **fields):
    elements = (f"<oml:{key}>{value}</oml:{key}>" for key, value in fields.items() if value is not None)
    return XML.format(root, "".join(elements)).encode()


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        server, headers = self.server, {}
        server.paths.append(self.path)
        fault = next((faults.pop(0) for part, faults in server.faults.items() if part in self.path and faults), None)
        status, body = 412, document("error", code=111, message="Unknown dataset")
        number = self.path.removeprefix("/api/v1/xml/data/")
        if fault == "slow":
            time.sleep(0.6)
        if fault == 107:
            body = document("error", code=107, message="Database connection error")
        elif isinstance(fault, int):
            status, body, headers = fault, b"<html><p>Maintenance", server.headers
        elif number.isdecimal() and int(number) < 100:
            status, body = 200, self.description(number)
        elif self.path == "/toy.arff":
            status, body = 200, server.arff.replace(b"99", b"98") if fault == "corrupt" else server.arff
            if "gzip" in self.headers["Accept-Encoding"] and fault is None:
                body, headers = gzip.compress(body), {"Content-Encoding": "gzip"}
        elif self.path == "/toy.pq":
            FRAME.to_parquet(content := io.BytesIO())
            status, body = 200, content.getvalue()
        with suppress(ConnectionError):
            self.send_response(status)
            for name, value in {"Content-Length": len(body), **headers}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body[:200] if fault == "truncated" else body)

    def description(self, number):
        fields = {
            "id": number,
            "name": f"toy{number}",
            "version": 2,
            "format": "Sparse_ARFF",
            "url": f"{self.server.url}/toy.arff",
            "parquet_url": f"{self.server.url}/toy.pq",
            "default_target_attribute": "class",
            "row_id_attribute": "key",
            "ignore_attribute": "note",
            "status": "active",
            "md5_checksum": hashlib.md5(self.server.arff).hexdigest(),
        }
        return document("data_set_description", **fields | self.server.described)


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(patience, "FIRST_WAIT", 0.001)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url, server.paths, server.arff = f"http://127.0.0.1:{server.server_port}", [], ARFF
        server.faults, server.described, server.headers = defaultdict(list), {}, {}
        monkeypatch.setattr(openml.config, "server", f"{server.url}/api/v1/xml")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def online(tmp_path):
    return DataAccess(None, tmp_path / "cache", offline=False)


def load_each(numbers, access):
    return load_all(resolve([f"openml:{number}" for number in numbers], Path()), access, None, print)


def test_the_client_understands_this_server_and_its_errors(server, tmp_path, monkeypatch):
    monkeypatch.setattr(openml.config, "_root_cache_directory", tmp_path)
    described = openml.datasets.get_dataset(7)
    assert (described.name, described.default_target_attribute) == ("toy7", "class")
    with pytest.raises(openml.exceptions.OpenMLServerNoResult):
        openml.datasets.get_dataset(100)
    assert openml._api_calls.DATABASE_CONNECTION_ERRCODE == 107


def test_a_sparse_dataset_is_downloaded_once_and_then_read_from_the_cache(server, online):
    dataset = load_openml(7, online, None)
    assert (dataset.source, dataset.feature_names) == ("openml:7 version 2", ["size"])
    assert (dataset.classes, dataset.features[:6, 0].tolist()) == (["large", "small"], [0, 1, 2, 3, 4, 0])
    assert load_openml(7, online, None).content_hash == dataset.content_hash
    assert server.paths == ["/api/v1/xml/data/7", "/toy.arff"]


@pytest.mark.parametrize("encoding", ["utf-8", "latin-1"])
def test_the_file_keeps_its_bytes_under_a_path_that_windows_allows(server, online, encoding):
    server.arff = ARFF.decode().encode(encoding)
    assert len(load_openml(7, online, None).true) == 30
    (cached,) = online.cache.rglob("dataset.arff")
    assert (cached.read_bytes(), ":" in str(cached.relative_to(online.cache))) == (server.arff, False)


@pytest.mark.parametrize("where", ["/data/7", "/toy.arff"])
@pytest.mark.parametrize("faults", [["slow", "slow"], [429, 500, 502, 503], [107, 107], ["truncated"]])
def test_a_passing_fault_is_outlasted(server, online, monkeypatch, where, faults):
    if "slow" in faults:
        monkeypatch.setattr(patience, "TIMEOUT", (10, 0.4))
    server.faults[where] = list(faults)
    assert len(load_openml(7, online, None).true) == 30
    assert (server.faults[where], "/toy.pq" in server.paths) == ([], False)


def test_waits_double_and_retry_after_is_waited_in_full_or_named(server, online, monkeypatch):
    waits = []
    monkeypatch.setattr(patience, "FIRST_WAIT", 1)
    monkeypatch.setattr(patience, "Event", lambda: type("Clock", (), {"wait": staticmethod(waits.append)}))
    server.faults["/data/7"] = [503, 503, 503]
    load_openml(7, online, None)
    server.faults["/data/8"], server.headers = [429], {"Retry-After": "300"}
    load_openml(8, online, None)
    assert waits == [1, 2, 4, 300]
    server.faults["/data/9"], server.headers = [429], {"Retry-After": "7200"}
    with pytest.raises(UserError, match="120 minutes"):
        load_openml(9, online, None)


@pytest.mark.parametrize("fault", [404, "corrupt", 503])
def test_parquet_stands_in_for_arff_and_gives_the_same_runs(server, online, fault):
    expected = load_openml(7, online, None).content_hash
    server.faults["/toy.arff"] = [fault] * 20
    dataset = load_openml(8, online, None)
    assert (dataset.content_hash, "Parquet" in dataset.notes[0]) == (expected, True)
    assert load_openml(8, DataAccess(None, online.cache, offline=True), None).content_hash == expected


def test_arff_stands_in_for_a_damaged_parquet_file(server, online):
    server.faults["/toy.arff"] = [404]
    load_openml(7, online, None)
    (cached,) = online.cache.rglob("dataset.parquet")
    cached.write_bytes(cached.read_bytes()[:-9])
    assert not any("Parquet" in note for note in load_openml(7, online, None).notes)


def test_a_failure_of_both_files_is_named_and_leaves_no_data_in_the_cache(server, online):
    server.faults |= {"/toy.arff": ["corrupt"] * 9, "/toy.pq": [404]}
    with pytest.raises(UserError, match=r"checksum.*404"):
        load_openml(7, online, None)
    assert not [*online.cache.rglob("*.arff"), *online.cache.rglob("*.parquet")]


def test_a_damaged_cache_is_fetched_again_and_a_damaged_mirror_is_refused(server, online, tmp_path):
    load_openml(7, online, None)
    (cached,) = online.cache.rglob("dataset.arff")
    cached.write_bytes(ARFF[:-40])
    shutil.copytree(cached.parent, tmp_path / "mirror/openml/org/openml/www/datasets/7")
    assert len(load_openml(7, online, None).true) == 30
    with pytest.raises(UserError, match="checksum"):
        load_openml(7, DataAccess(tmp_path / "mirror", online.cache, offline=False), None)


def test_datasets_that_fail_cost_only_themselves(server, online):
    server.faults |= {f"/data/{number}": [503] * 9 for number in range(11, 18)}
    datasets, failures = load_each([100, *range(11, 20)], online)
    assert [dataset.name for dataset in datasets] == ["toy18", "toy19"]
    assert ("Unknown dataset" in failures["openml:100"], "503" in failures["openml:17"]) == (True, True)


def test_offline_asks_nothing(server, online):
    with pytest.raises(patience.Unavailable, match="offline"):
        load_each([7, 8], DataAccess(None, online.cache, offline=True))
    assert server.paths == []


def test_a_silent_server_is_not_waited_for_thirty_times(online, monkeypatch):
    monkeypatch.setattr(patience, "TIMEOUT", (10, 0.02))
    monkeypatch.setattr(patience, "FIRST_WAIT", 0.001)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setattr(openml.config, "server", f"http://127.0.0.1:{silent.getsockname()[1]}/api/v1/xml")
        with pytest.raises(patience.Unavailable, match="26 more: OpenML does not answer"):
            load_each(range(30), online)
        silent.setblocking(False)
        asked = []
        with suppress(BlockingIOError):
            while True:
                with silent.accept()[0] as connection:
                    asked.append(int(connection.recv(100).split()[1].rpartition(b"/")[2]))
    assert asked == [*[0] * 6, *[1] * 6, 2, 2, 3, 3, 4, 4]


def test_a_deactivated_dataset_is_noted_and_a_missing_target_can_be_named(server, store, truthgap_cli, monkeypatch):
    monkeypatch.setenv("TRUTHGAP_OFFLINE", "0")
    server.described = {"status": "deactivated", "default_target_attribute": None}
    command = "sweep", "bundled", "--datasets", "openml:7", "--dry-run"
    status, _, err = truthgap_cli(*command)
    assert (status, "no default targets" in err, "--label" in err) == (2, True, True)
    status, _, err = truthgap_cli(*command, "--label", "class")
    assert (status, "deactivated" in err) == (0, True)
