"""The socket that the web app or the reward server listens on, and its address."""

import errno
import socket

from curation_pipeline.errors import ConfigError

_ANY_FREE_PORT = 0
_PORT_IS_TAKEN = (errno.EADDRINUSE, errno.EACCES)  # the second for the ranges of ports that Windows reserves
_EVERY_INTERFACE = ("0.0.0.0", "::")


def open_listener(host: str, port: int, *, or_any_port: bool = False) -> socket.socket:
    """Returns a TCP socket that listens at this address. With `or_any_port`, a free port replaces one that is taken.

    Raises:
        ConfigError: The address cannot be used.
    """
    family = socket.AF_INET6 if _is_ipv6(host) else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        if or_any_port and error.errno in _PORT_IS_TAKEN:
            return open_listener(host, _ANY_FREE_PORT)
        raise ConfigError(f"Cannot listen: {error.strerror}. Choose another --port or --host.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or each reply waits 40 ms for an acknowledgement
    return listener


def server_url(host: str, listener: socket.socket) -> str:
    """Returns the URL at which clients reach the listener. One that listens everywhere goes by the machine's name."""
    if host in _EVERY_INTERFACE:
        name = socket.gethostname()
    elif _is_ipv6(host):
        name = f"[{host}]"
    else:
        name = host
    port = listener.getsockname()[1]
    return f"http://{name}:{port}/"


def _is_ipv6(host: str) -> bool:
    return ":" in host
