"""A loopback stand-in for OSF, OpenNeuro and a plain file host, which pages, fails and truncates on request.

with serving(monkeypatch) as host:
    host.openneuro["ds000001", "1.0.0"] = {"sub-01/eeg/a.tsv": b"..."}
    url = host.put("images.tar.gz", b"...")
"""

import hashlib
import json
import random
import re
import threading
from collections import defaultdict
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, quote, unquote, urlencode, urlsplit


class Host(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.osf = {}  # project -> {path: content}
        self.openneuro = {}  # (dataset, tag) -> {path: content}
        self.files = {}
        # Part of a path -> what goes wrong on its next requests, in order:
        # a status, "truncate", "corrupt", "ignore range", "html" or "short page".
        self.faults = defaultdict(list)
        self.stated_sizes = {}  # path -> the size that OpenNeuro lists, to stand for a huge file
        self.requests = []  # (path, Range header)

    def put(self, name, content):
        self.files[f"/files/{name}"] = content
        return f"{self.url}/files/{quote(name)}"

    def downloads(self):
        return [(path, part) for path, part in self.requests if path.startswith("/files/")]


@contextmanager
def serving(monkeypatch):
    """Start a host, go online, and point both services at it."""
    with Host() as host:
        threading.Thread(target=host.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("TRUTHGAP_OSF_API", f"{host.url}/v2")
        monkeypatch.setenv("TRUTHGAP_OPENNEURO_API", f"{host.url}/crn/graphql")
        monkeypatch.setenv("TRUTHGAP_OFFLINE", "0")
        try:
            yield host
        finally:
            host.shutdown()


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        address = urlsplit(self.path)
        path, host = unquote(address.path), self.server
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        host.requests.append((path, self.headers.get("Range")))
        fault = next((faults.pop(0) for part, faults in host.faults.items() if part in path and faults), None)
        listing = re.fullmatch(r"/v2/nodes/(\w+)/files/osfstorage/(.*)", path)
        if isinstance(fault, int):
            self._send(fault, b"", {"Retry-After": "0"})
        elif fault == "html":
            self._send(200, b"<html>Down for maintenance</html>")
        elif path == "/crn/graphql":
            self._snapshot(json.loads(body)["query"])
        elif listing and listing[1] in host.osf:
            self._osf_page(listing[1], listing[2], dict(parse_qsl(address.query)), fault)
        elif path.startswith("/download/"):  # OSF hands a download on to its storage
            self._send(302, b"", {"Location": f"{host.url}/files/{quote(path.removeprefix('/download/'))}"})
        elif path in host.files:
            self._file(host.files[path], fault)
        else:
            self._send(404, b'{"errors": [{"detail": "Not found."}]}')

    do_POST = do_GET

    def _send(self, status, body, headers=None, keep=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body[:keep])

    def _file(self, content, fault):
        headers = {"ETag": f'"{hashlib.md5(content).hexdigest()}"'}
        asked = re.fullmatch(r"bytes=(\d+)-", self.headers.get("Range", ""))
        start = int(asked[1]) if asked and fault != "ignore range" else 0
        if start and start >= len(content):
            return self._send(416, b"")
        if start:
            headers["Content-Range"] = f"bytes {start}-{len(content) - 1}/{len(content)}"
        body = bytes(len(content) - start) if fault == "corrupt" else content[start:]
        return self._send(206 if start else 200, body, headers, len(body) // 2 if fault == "truncate" else None)

    def _osf_page(self, project, folder, query, fault):
        host = self.server
        base = f"{host.url}/v2/nodes/{project}/files/osfstorage/"
        inside = (path.removeprefix(folder) for path in host.osf[project] if path.startswith(folder))
        names = sorted({"".join(rest.partition("/")[:2]) for rest in inside})
        page, size = int(query.get("page", 1)), min(int(query.get("page[size]", 10)), 100)
        if "sort" not in query:
            random.Random(page).shuffle(names)
        entries = []
        for name in names[(page - 1) * size : page * size - (fault == "short page")]:
            path = folder + name
            entry = {"id": path, "attributes": {"name": name.rstrip("/"), "materialized_path": f"/{path}"}}
            if name.endswith("/"):
                entry["attributes"] |= {"kind": "folder", "size": None}
                entry["relationships"] = {"files": {"links": {"related": {"href": base + quote(path)}}}}
            else:
                content = host.osf[project][path]
                host.put(f"{project}/{path}", content)
                hashes = {kind: hashlib.new(kind, content).hexdigest() for kind in ("md5", "sha256")}
                entry["attributes"] |= {"kind": "file", "size": len(content), "extra": {"hashes": hashes}}
                entry["links"] = {"download": f"{host.url}/download/{project}/{quote(path)}"}
            entries.append(entry)
        following = f"{base}{quote(folder)}?{urlencode(query | {'page': page + 1})}"
        links = {"next": following if page * size < len(names) else None, "meta": {"total": len(names)}}
        self._send(200, json.dumps({"data": entries, "links": links}).encode())

    def _snapshot(self, query):
        host = self.server
        key = re.search(r'snapshot\(datasetId: "(\w+)", tag: "([\w.]+)"\)', query).groups()
        if key not in host.openneuro:
            return self._send(200, b'{"errors": [{"message": "Not Found"}], "data": {"snapshot": null}}')
        files = [
            {
                "id": hashlib.sha1(path.encode()).hexdigest(),
                "filename": path,
                "size": host.stated_sizes.get(path, len(content)),
                "urls": [host.put(f"{key[0]}/{path}", content)],
            }
            for path, content in host.openneuro[key].items()
            if "recursive: true" in query or "/" not in path
        ]
        return self._send(200, json.dumps({"data": {"snapshot": {"id": ":".join(key), "files": files}}}).encode())
