"""Keys, other sites' pages, the limits of a body and of the queue, and the log."""

import json
import logging
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest

from fairseq_mmi_nat.service import limits
from fairseq_mmi_nat.service.logs import without_text

from serving import JOB, JSON, KEY, PATIENCE, received, wait_until

BODY = json.dumps({"turns": [JOB]}).encode()


def test_with_a_key_only_the_pages_and_health_are_open(locked):
    paths = locked.get("/openapi.json").json["paths"]
    for path, (method,) in paths.items():
        expected = 200 if path == "/health" else 401
        assert locked.send(method.upper(), path).status == expected, path
    for given in ("", KEY, f"Basic {KEY}", f"Bearer {KEY}x", f"Bearer {KEY[:-1]}", "Bearer é"):
        assert locked.get("/v1/models", Authorization=given).error["code"] == "invalid_api_key"
    assert locked.get("/v1/models", Authorization=f"bearer {KEY}", Host="a.example").status == 200


def test_without_a_key_the_host_must_be_loopback(server):
    for host in ("localhost", "LOCALHOST:80", "127.0.0.1:1", "[::1]", "[::1]:8000"):
        assert server.get("/v1/models", Host=host).status == 200, host
    for host in ("a.example", "localhost.example", "127.0.0.1.example:80", "a@localhost", ""):
        assert server.get("/v1/models", Host=host).status == 403, host


def test_another_sites_page_can_post_nothing(server):
    for headers in ({}, {"Content-Type": "text/plain; application/json"}):
        assert server.send("POST", "/api/replies", BODY, headers).status == 415
    asking = {"Origin": "http://a.example", "Access-Control-Request-Method": "POST"}
    preflight = server.send("OPTIONS", "/api/replies", None, asking)
    assert preflight.status == 405 and "Access-Control-Allow-Origin" not in preflight.headers
    typed = {"Content-Type": "Application/JSON; charset=utf-8"}
    assert server.send("POST", "/api/replies", BODY, typed).status == 200


def test_an_unknown_path_points_to_the_docs(server):
    response = server.get("/v1/embeddings")
    assert response.status == 404 and "/docs" in response.error["message"]


def unfinished(server, headers, start=b""):
    """The response to a request whose body never ends."""
    with server.connect() as connection:
        connection.request("POST", "/api/replies", start, JSON | headers)
        return received(connection)


def test_a_large_body_is_refused_before_it_ends(server):
    full = BODY.ljust(limits.BODY_BYTES)
    assert server.send("POST", "/api/replies", iter([full[:9], full[9:]])).status == 200
    assert unfinished(server, {"Content-Length": len(full) + 1}).status == 413
    chunk = b"%x\r\n%b \r\n" % (len(full) + 1, full)
    assert (
        "262,144 bytes"
        in unfinished(server, {"Transfer-Encoding": "chunked"}, chunk).error["message"]
    )


def test_a_stalled_body_is_given_up(server, monkeypatch):
    monkeypatch.setattr(limits, "BODY_SECONDS", 0.01)
    assert unfinished(server, {"Content-Length": 9}).status == 408


def test_a_full_queue_refuses_at_once_and_then_drains(server, model, monkeypatch):
    free, replies = threading.Event(), model.replies
    monkeypatch.setattr(model, "replies", lambda x: free.wait(PATIENCE) and replies(x))
    monkeypatch.setattr(limits, "QUEUE", 3)
    with ThreadPoolExecutor(3) as pool:
        waiting = [pool.submit(server.post, "/api/replies", turns=[JOB]) for _ in range(3)]
        try:
            wait_until(lambda: server.app.state.worker.accepted == 3)
            refused = server.post("/api/replies", turns=[JOB])
            assert (refused.status, refused.headers["Retry-After"]) == (429, "1")
            assert server.get("/health").json == {"status": "ok"}
        finally:
            free.set()
    assert [future.result().status for future in waiting] == [200] * 3
    assert server.post("/api/replies", turns=[JOB]).status == 200


@pytest.mark.filterwarnings("default")
def test_a_failure_is_logged_by_its_place_without_the_text(server, model, monkeypatch, caplog):
    def fail(requests):
        warnings.warn(str(requests), stacklevel=1)
        try:
            raise KeyError(requests)
        except KeyError as error:
            logging.getLogger("another").exception("%s", requests)
            raise ValueError(requests) from error

    monkeypatch.setattr(model, "replies", fail)
    with without_text():
        response = server.post("/api/replies", turns=[JOB])
    assert response.status == 500 and JOB not in response.error["message"] + caplog.text
    assert all(word in caplog.text for word in ("ValueError", "in fail", "another", "py.warnings"))
