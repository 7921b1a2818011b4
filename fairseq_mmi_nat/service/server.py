"""The life of the server: warm up, answer, and finish what was accepted."""

import signal
import socket

import uvicorn
from fastapi import FastAPI

from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.replies import Model
from fairseq_mmi_nat.service import limits
from fairseq_mmi_nat.service.access import url_of
from fairseq_mmi_nat.service.app import Settings, make_app
from fairseq_mmi_nat.service.logs import logger, without_text
from fairseq_mmi_nat.service.warming import warm_up


def make_server(app: FastAPI) -> uvicorn.Server:
    config = uvicorn.Config(
        app,
        http="h11",  # which bounds the size of headers
        ws="none",
        lifespan="off",
        log_config=None,
        log_level="error",
        access_log=False,
        server_header=False,
        limit_concurrency=limits.CONNECTIONS,
    )
    return uvicorn.Server(config)


def serve(model: Model, listener: socket.socket, settings: Settings) -> None:
    """Answer on the listener until SIGTERM or Ctrl-C."""
    if model.options().source_orders:
        raise UserError("--source-orders is for the lines of one file: drop it, or use decode")
    server = make_server(make_app(model, settings))
    with without_text():
        logger.info("Warming up.")
        warm_up(model)
        # uvicorn raises the signal again when it is done, which would make a clean stop a failure.
        before = signal.signal(signal.SIGTERM, server.handle_exit)
        try:
            logger.info(f"Serving the model {settings.name!r} at {url_of(listener)}")
            server.run([listener])
        finally:
            signal.signal(signal.SIGTERM, before)
