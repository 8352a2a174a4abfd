"""Loopback ports that stay free until a server of ours wants them.

A socket that is bound but does not listen keeps the kernel from handing its port to anyone else,
and still lets a server that sets SO_REUSEADDR listen there, again after a restart.
"""

import socket

LOOPBACK = "127.0.0.1"


class Ports:
    def __init__(self) -> None:
        self._held: list[socket.socket] = []

    def reserve(self) -> int:
        holder = socket.socket()
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind((LOOPBACK, 0))
        self._held.append(holder)
        return int(holder.getsockname()[1])

    def close(self) -> None:
        while self._held:
            self._held.pop().close()
