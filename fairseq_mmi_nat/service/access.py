"""Who can reach the service: its address and its key."""

import ipaddress
import os
import re
import socket
from pathlib import Path

from fairseq_mmi_nat.common.files import read_lines
from fairseq_mmi_nat.errors import UserError

KEY_VARIABLE = "MMI_NAT_API_KEY"
LAST_PORT = 65535


def read_key(path: Path | None) -> str | None:
    """The key in the file, or else in the environment. A blank one is a mistake, not "no key"."""
    key = "\n".join(read_lines(path)) if path else os.environ.get(KEY_VARIABLE)
    if key is not None and not re.fullmatch("[!-~]+", key := key.strip()):
        raise UserError(
            f"{path or KEY_VARIABLE} holds no API key: give one word of ASCII characters"
        )
    return key


def is_loopback(host: str) -> bool:
    """No name is looked up, since whoever owns one decides where it leads."""
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def listen(host: str, port: int, key: str | None) -> socket.socket:
    """Open the port. Callers wait on it until the server starts to answer."""
    if port > LAST_PORT:
        raise UserError(f"--port {port}: give one from 0 to {LAST_PORT}")
    if not (key or is_loopback(host)):
        raise UserError(
            f"--host {host} is not a loopback address, so it needs an API key: "
            f"set {KEY_VARIABLE}, or give --api-key-file"
        )
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except (OSError, TypeError) as error:  # the latter is for a name that cannot be encoded
        cause = (getattr(error, "strerror", None) or str(error)).partition(" (")[0].lower()
        raise UserError(
            f"cannot listen on {host}, port {port} ({cause}): give another --port or --host"
        ) from error
    # asyncio sets this only on its own sockets. Without it each body waits 40 ms after its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def url_of(listener: socket.socket) -> str:
    host, port, *_ = listener.getsockname()
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
