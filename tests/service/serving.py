"""A server in a thread of this process, on a free port of loopback, and plain requests to it."""

import http.client
import json
import threading
import time
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from fairseq_mmi_nat.service.access import listen
from fairseq_mmi_nat.service.app import Settings, make_app
from fairseq_mmi_nat.service.server import make_server

PACKS = Path(__file__).parents[1] / "frozen/packs"
PATIENCE = 300  # seconds; only a hang takes this long
JOB = "I finally got the job!"
KEY = "open-sesame"
JSON = {"Content-Type": "application/json"}


class Response(NamedTuple):
    status: int
    headers: Any
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def error(self):
        return self.json["error"]


class Served(NamedTuple):
    port: int
    app: Any = None

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    def connect(self):
        return closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE))

    def send(self, method, path, body=None, headers=JSON):
        with self.connect() as connection:
            connection.request(method, path, body, headers)
            return received(connection)

    def get(self, path, **headers):
        return self.send("GET", path, None, headers)

    def post(self, path, **body):
        return self.send("POST", path, json.dumps(body))


def received(connection):
    response = connection.getresponse()
    return Response(response.status, response.headers, response.read())


@contextmanager
def serving(model, **settings):
    app = make_app(model, Settings("chat", "1", **settings))
    server = make_server(app)
    with listen("127.0.0.1", 0, None) as listener:
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            yield Served(listener.getsockname()[1], app)
        finally:
            server.should_exit = True
            thread.join(PATIENCE)


def wait_until(is_so):
    deadline = time.monotonic() + PATIENCE
    while not is_so():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def said(text, role="user"):
    return {"role": role, "content": text}
