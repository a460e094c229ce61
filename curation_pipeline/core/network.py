"""The socket that the web app or the reward server listens on, and its address."""

import errno
import socket

from curation_pipeline.core.errors import ConfigError


def open_listener(host: str, port: int, *, or_any_port: bool = False) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        if or_any_port and error.errno == errno.EADDRINUSE:
            return open_listener(host, 0)
        raise ConfigError(f"Cannot listen: {error.strerror}. Choose another --port or --host.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or each reply waits 40 ms for an acknowledgement
    return listener


def server_url(host: str, listener: socket.socket) -> str:
    name = socket.gethostname() if host in ("0.0.0.0", "::") else f"[{host}]" if ":" in host else host
    return f"http://{name}:{listener.getsockname()[1]}/"
