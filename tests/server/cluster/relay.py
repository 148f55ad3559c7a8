"""A link to an etcd member that can hold back a request, and deliver it when it is stale."""

import contextlib
import socket
import threading

from tests.cli.program import PATIENCE


class Relay:
    """Carries one connection, until the client sends `marker`. From then on it is silent."""

    def __init__(self, url, marker):
        self._marker = marker
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        self._member = socket.create_connection(("127.0.0.1", int(url.rpartition(":")[2])))
        self._held = None
        self._sign = None
        self._answered = threading.Event()
        threading.Thread(target=self._carry_requests, daemon=True).start()

    def _carry_requests(self):
        with self._listener:
            self._client, _ = self._listener.accept()
        threading.Thread(target=self._carry_responses, daemon=True).start()
        while (data := self._client.recv(1 << 16)) and self._marker not in data:
            self._member.sendall(data)
        self._held = data

    def _carry_responses(self):
        with contextlib.suppress(OSError):
            while data := self._member.recv(1 << 16):
                if self._held is None:
                    self._client.sendall(data)
                elif self._sign and self._sign in data:
                    self._answered.set()

    def deliver(self, sign):
        """Returns once etcd has sent these bytes in answer."""
        self._sign = sign
        self._member.sendall(self._held)
        assert self._answered.wait(PATIENCE)
