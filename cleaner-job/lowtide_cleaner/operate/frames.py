"""Keeping a one-off Job's standard output apart from its log, which the kubelet merges.

The result goes to stderr too, in numbered frames. On one pipe a short write is never torn, the numbers show a gap or
a repeat, and all that is not a frame, a crash of the interpreter included, is log.
"""

import io
import json
import os
import re
import sys
from collections.abc import Callable
from typing import Any

from lowtide.errors import LowtideError

# Escaping makes at most six bytes of one, which stays under PIPE_BUF.
_CHUNK = 640
# Log lines hold no control characters, so none can pass for a frame.
_FRAME = re.compile(rb'\x1e(\d+) (".*")\n')


class _Framer(io.RawIOBase):
    _count = 0

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        chunk = bytes(data[:_CHUNK])
        os.write(2, f"\x1e{self._count} {json.dumps(chunk.decode(errors='surrogateescape'))}\n".encode())
        self._count += 1
        return len(chunk)


def frame_stdout() -> None:
    sys.stdout = io.TextIOWrapper(io.BufferedWriter(_Framer()), encoding="utf-8", line_buffering=True)


class Splitter:
    """Takes a Pod's log, perhaps several times over, and passes each part on once."""

    def __init__(self, result: Callable[[bytes], object], log: Callable[[bytes], object]) -> None:
        self._result, self._log = result, log
        self._frames = self._lines = self._position = 0

    def rewind(self) -> None:
        self._position = 0

    def feed(self, line: bytes) -> None:
        self._position += 1
        frame = _FRAME.search(line)
        if self._position > self._lines:
            self._lines = self._position
            if text := line[: frame.start()] if frame else line:
                self._log(text)
        if not frame or int(frame[1]) < self._frames:
            return
        if int(frame[1]) > self._frames:
            raise LowtideError(
                "Part of the result is missing from the Pod's log. Raise the kubelet's containerLogMaxSize."
            )
        self._frames += 1
        self._result(json.loads(frame[2]).encode(errors="surrogateescape"))
