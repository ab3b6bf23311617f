"""Short messages from one worker to another. They only save a wait, so one may be lost."""

import logging
import os
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import wait

LOG = logging.getLogger(__name__)
MAX_SIZE = 4096


class Inbox:
    """One worker's messages. The parent makes it, so it outlasts a worker that is replaced."""

    def __init__(self) -> None:
        self._sending, self._receiving = socket.socketpair(socket.AF_UNIX, socket.SOCK_DGRAM)
        self._sending.setblocking(False)

    def send(self, message: str) -> None:
        with suppress(BlockingIOError):  # The worker is away, and its inbox is full.
            self._sending.send(message.encode())

    def send_and_wait(self, message: str, seconds: float) -> None:
        """Wait up to `seconds` until the message has been acted on."""
        ended, its_end = socket.socketpair()
        with ended:
            with its_end, suppress(BlockingIOError):
                socket.send_fds(self._sending, [message.encode()], [its_end.fileno()])
            wait([ended], seconds)

    def listen(self, act: Callable[[str], None]) -> None:
        """Act on each message from now on. One that is waited for gets its own thread."""

        def act_and_tell(message: str, files: list[int]) -> None:
            try:
                act(message)
            except Exception:
                LOG.exception("Another worker's message %r was not acted on.", message)
            for file in files:
                os.close(file)

        def receive() -> None:
            while True:
                message, files, _, _ = socket.recv_fds(self._receiving, MAX_SIZE, 1)
                args = (message.decode(), files)
                if files:
                    threading.Thread(target=act_and_tell, args=args, daemon=True).start()
                else:
                    act_and_tell(*args)

        threading.Thread(target=receive, name="messages", daemon=True).start()
