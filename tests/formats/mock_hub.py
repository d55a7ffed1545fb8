"""A small stand-in for the Hub on this machine, with one repository, some/model, and faults on request."""

import hashlib
import http.server
import json
import shutil
import threading
from urllib.parse import parse_qs, unquote, urlsplit

import huggingface_hub
import pytest
from huggingface_hub import constants

from ggml_cy.formats.hub import client as requests

PAGE_SIZE = 3
SILENCE = "silence"


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        hub, address = self.server, urlsplit(self.path)
        is_listing = address.path.startswith("/api/models/some/model/tree/")
        if not (is_listing or address.path.startswith("/some/model/resolve/")):
            return self.reply(401, {"X-Error-Code": "RepoNotFound"})
        revision, _, name = address.path.split("/tree/" if is_listing else "/resolve/")[1].partition("/")
        revision, name = unquote(revision), "listing" if is_listing else unquote(name)
        hub.asked.append(name)

        fault = hub.faults.get(name, hub.faults.get("*"))
        if isinstance(fault, list):  # one for each request, until they run out
            fault = fault.pop(0) if fault else None
        if fault == SILENCE:
            return hub.is_closing.wait()
        if fault:
            return self.reply(*fault)
        commit = hub.branches.get(revision, revision)
        if not (folder := hub.commits.get(commit)):
            return self.reply(404, {"X-Error-Code": "RevisionNotFound"})
        if is_listing:
            return self.list(folder, address)
        if (folder / name).is_file():
            return self.reply(200, {"X-Repo-Commit": commit}, (folder / name).read_bytes())
        return self.reply(404, {} if hub.is_mirror else {"X-Repo-Commit": commit, "X-Error-Code": "EntryNotFound"})

    do_HEAD = do_GET

    def list(self, folder, address):
        if self.server.is_mirror:
            return self.reply(404, {})
        names = sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())
        start = int(parse_qs(address.query).get("cursor", [0])[0])
        end = start + PAGE_SIZE
        entries = [{"type": "file", "path": name, "size": 1, "oid": "0"} for name in names[start:end]]
        link = {"Link": f'<{self.server.url}{address.path}?cursor={end}>; rel="next"'} if end < len(names) else {}
        return self.reply(200, link, json.dumps(entries).encode())

    def reply(self, status, headers, body=b""):
        self.send_response(status)
        for name, value in {"ETag": hashlib.sha1(body).hexdigest(), "Content-Length": len(body), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


class MockHub(http.server.ThreadingHTTPServer):
    """`faults` maps a file's name, "listing" or "*" to a status and headers, or to SILENCE.

    A mirror does not list files, and answers with a bare 404 for those that it lacks.
    """

    def __init__(self, scratch):
        super().__init__(("127.0.0.1", 0), Handler)
        self.scratch, self.url = scratch, f"http://127.0.0.1:{self.server_port}"
        self.commits, self.branches, self.faults, self.asked = {}, {}, {}, []
        self.is_mirror, self.is_closing = False, threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.01,)).start()

    def publish(self, files, branch="main"):
        """Makes a commit from a folder, or from a dict of names and files, and gives the commit's folder."""
        commit = hashlib.sha1(bytes([len(self.commits)])).hexdigest()
        folder = self.commits[commit] = self.scratch / commit
        self.branches[branch] = commit
        if not isinstance(files, dict):
            return shutil.copytree(files, folder)
        for name, file in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(file.read_bytes() if file else b"not to be used")
        return folder

    def close(self):
        self.is_closing.set()
        self.shutdown()
        self.server_close()


@pytest.fixture(name="hub")
def hub_fixture(tmp_path, monkeypatch):
    hub = MockHub(tmp_path / "commits")
    monkeypatch.setenv("GGML_CY_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, hub.url)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "ENDPOINT", hub.url)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "downloads"))
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 30)
    monkeypatch.setattr(requests, "PAUSES", (0, 0))
    huggingface_hub.close_session()
    yield hub
    huggingface_hub.close_session()
    hub.close()


def cut_off(hub, how="offline"):
    """The fixture puts the library's settings back."""
    if how == "offline":
        constants.HF_HUB_OFFLINE = True
    elif how == SILENCE:
        hub.faults["*"], constants.HF_HUB_ETAG_TIMEOUT = SILENCE, 0.05
    else:
        hub.faults["*"] = (how, {"Retry-After": "86400"})


def reconnect(hub):
    hub.faults.clear()
    constants.HF_HUB_OFFLINE, constants.HF_HUB_ETAG_TIMEOUT = False, 30
