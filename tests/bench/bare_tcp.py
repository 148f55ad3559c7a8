"""Prints the seconds to move SIZE bytes each way at once over a warm TCP connection.

Usage: bare_tcp.py listen|connect HOST SIZE
"""

import socket
import sys
import threading
import time

from tests.cli.program import PATIENCE, wait_for

PORT = 7001


def open_connection(role, host):
    if role == "listen":
        with socket.create_server((host, PORT)) as listener:
            listener.settimeout(PATIENCE)
            return listener.accept()[0]

    def attempt():
        try:
            return socket.create_connection((host, PORT), PATIENCE)
        except ConnectionRefusedError:
            return None

    return wait_for(attempt, "the listener")


def swap(connection, data):
    """Returns when the other end's data is here."""
    sender = threading.Thread(target=connection.sendall, args=[data])
    sender.start()
    unfilled = memoryview(bytearray(len(data)))
    while unfilled:
        count = connection.recv_into(unfilled)
        assert count, "the other end closed"
        unfilled = unfilled[count:]
    sender.join()


def main(role, host, size):
    data = bytes(int(size))
    with open_connection(role, host) as connection:
        connection.settimeout(PATIENCE)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        swap(connection, data)
        swap(connection, b"barrier")
        start = time.perf_counter()
        swap(connection, data)
        print(time.perf_counter() - start)


if __name__ == "__main__":
    main(*sys.argv[1:])
