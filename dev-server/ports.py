"""Loopback ports: finding a free one, and checking a chosen one."""

import errno
import os
import socket

from .errors import StackError

LOOPBACK = "127.0.0.1"


def free_port() -> int:
    """Return a port for a server that is about to start."""
    # Closing the accepted side first leaves the port in TIME_WAIT. A server can still bind it, but
    # the kernel won't offer it to another process that asks for a free port meanwhile.
    with socket.create_server((LOOPBACK, 0)) as listener:
        port: int = listener.getsockname()[1]
        with socket.create_connection((LOOPBACK, port)):
            listener.accept()[0].close()
    return port


def require_free(port: int, advice: str) -> None:
    """Raise `StackError`, ending in `advice`, unless a server could listen on `port`."""
    try:
        socket.create_server((LOOPBACK, port)).close()
    except OSError as error:
        problem = "is in use" if error.errno == errno.EADDRINUSE else f"can't be used ({os.strerror(error.errno or 0)})"
        raise StackError(f"Port {port} {problem}. {advice}") from None


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((LOOPBACK, port)) == 0
