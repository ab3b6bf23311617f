"""Let each worker listen on the same port. The kernel spreads new connections over them."""

import socket

from accelyard.model.errors import BadConfiguration

BACKLOG = 2048


class SharedPort:
    """Keeps a port for the workers.

    Each has a socket of its own, so while one is being replaced its share goes to the others.
    """

    def __init__(self, listener: socket.socket) -> None:
        """Take over from a socket that has the port to itself, and so has proved it to be free."""
        self._address, self._family = listener.getsockname(), listener.family
        is_v6 = self._family == socket.AF_INET6
        self._both = is_v6 and not listener.getsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY)
        listener.close()
        # It never listens. While it is bound, no other server can.
        self._keeper = self._bind()
        self._keeper.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, False)

    def listen(self) -> socket.socket:
        """Return a socket for this worker."""
        listener = self._bind()
        listener.listen(BACKLOG)
        self.close()  # Once its workers have stopped listening, a dead parent's port is free.
        return listener

    def close(self) -> None:
        self._keeper.close()

    def _bind(self) -> socket.socket:
        bound = socket.socket(self._family)
        bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, True)
        bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, True)
        if self._family == socket.AF_INET6:
            bound.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, not self._both)
        try:
            bound.bind(self._address)
        except OSError as error:
            bound.close()
            cause = f"The workers cannot share port {self._address[1]}: {error.strerror}."
            raise BadConfiguration(cause) from None
        return bound
