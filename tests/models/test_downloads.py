"""An encoder is downloaded once, from a stand-in for the hub, and nothing else is asked."""

import hashlib
import json
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import huggingface_hub
import pytest
from huggingface_hub import constants

from fairseq_mmi_nat.models.pretrained import PretrainedEncoder, find_encoder

import desk

NAME, COMMIT = "some/model", "a" * 40


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append((self.path, self.headers["User-Agent"]))
        files = {path.name: path.read_bytes() for path in self.server.folder.iterdir()}
        if "/resolve/" in self.path:
            body = files[self.path.rpartition("/")[2]]
        elif "/tree/" in self.path:
            listed = [{"path": name, "size": len(x), "oid": name} for name, x in files.items()]
            body = json.dumps([entry | {"type": "file"} for entry in listed]).encode()
        else:
            siblings = [{"rfilename": name} for name in files]
            body = json.dumps({"id": NAME, "sha": COMMIT, "siblings": siblings}).encode()
        self.send_response(200)
        self.send_header("Content-Length", len(body))
        self.send_header("ETag", hashlib.sha256(body).hexdigest())
        self.send_header("X-Repo-Commit", COMMIT)
        self.end_headers()
        self.wfile.write(body if self.command == "GET" else b"")

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """A server whose `asked` lists its requests. Any other address is refused."""
    refused, resolve = [], socket.getaddrinfo

    def only_the_hub(host, port, *args, **kwargs):
        if (host, port) != server.server_address:
            refused.append(host)
            raise OSError("refused")
        return resolve(host, port, *args, **kwargs)

    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.asked, server.folder = [], desk.write_encoder(tmp_path / "bert")
        address = f"http://127.0.0.1:{server.server_port}"
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, address)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setattr(socket, "getaddrinfo", only_the_hub)
        monkeypatch.setenv("no_proxy", "*")
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()
    huggingface_hub.close_session()
    assert not refused


def test_only_the_first_use_of_a_name_asks_the_hub(hub):
    local = PretrainedEncoder.named(str(hub.folder), False, 64)
    PretrainedEncoder(local.description, False)(["as a checkpoint holds it"])
    assert not hub.asked
    find_encoder(NAME)
    assert hub.asked and all(NAME in path and "torch" not in agent for path, agent in hub.asked)
    hub.asked.clear()
    assert PretrainedEncoder.named(NAME, False, 64).digest() == local.digest()
    assert not hub.asked


@pytest.mark.parametrize("lost", ["config.json", "model.safetensors", "tokenizer.json"])
def test_a_part_in_the_cache_is_completed(hub, lost):
    for path in hub.folder.iterdir():  # one by one, as other programs fetch them
        if path.name != lost:
            huggingface_hub.hf_hub_download(NAME, path.name)
    assert (find_encoder(NAME) / lost).read_bytes() == (hub.folder / lost).read_bytes()
