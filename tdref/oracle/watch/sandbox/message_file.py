"""Passes messages from one process to another, by appending them to a file.

A file needs no connection, so it works with every way to start a process. What was written
survives the writer's crash, and a writer never waits for the reader.
"""

import pickle
import struct
from collections.abc import Iterator
from pathlib import Path

_LENGTH = struct.Struct("<Q")  # Each message begins with its length in bytes.


class MessageWriter:
    def __init__(self, path: Path) -> None:
        self._file = path.open("ab", buffering=0)

    def send(self, message: object) -> None:
        body = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
        # A single write keeps the messages of several threads apart.
        self._file.write(_LENGTH.pack(len(body)) + body)


class MessageReader:
    def __init__(self, path: Path) -> None:
        path.touch()
        self._file = path.open("rb", buffering=0)

    def receive(self) -> Iterator[object]:
        """The messages that have arrived whole since the last call. It never waits."""
        while header := self._file.read(_LENGTH.size):
            is_whole = len(header) == _LENGTH.size
            length = _LENGTH.unpack(header)[0] if is_whole else 0
            body = self._file.read(length)
            if not is_whole or len(body) < length:
                self._file.seek(-len(header) - len(body), 1)  # Read it again next time.
                return
            yield pickle.loads(body)

    def close(self) -> None:
        self._file.close()
