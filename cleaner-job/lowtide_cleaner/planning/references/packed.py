"""Opening base64 and gzip in a string, within limits."""

import binascii
import re
import zlib
from collections.abc import Iterator

MAX_BYTES, MAX_DEPTH = 32 << 20, 16
LIMITS = f"{MAX_BYTES >> 20} MiB or {MAX_DEPTH} levels"

# A whole value, however short, as in a Secret.
_is_base64 = re.compile(r"(?:[A-Za-z0-9+/]{4})*+(?:[A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?\s*+").fullmatch
# In other text: a run that may be wrapped over lines, or a long one in the alphabet for URLs.
_runs = re.compile(
    r"(?<![\w+/-])[A-Za-z0-9_-]{40,}+(?![+/\r\n])"
    r"|(?<![A-Za-z0-9+/])[A-Za-z0-9+/]{16,}+(?:\r?\n[ \t]*+[A-Za-z0-9+/]++(?![^=\s]))*+",
    re.ASCII,
).findall
_FOR_URLS = str.maketrans("-_", "+/")
_GZIP = b"\x1f\x8b\x08"
# Of the characters of a text, at most one in this many is not UTF-8.
_RARE = 20


def may_be_packed(text: str) -> bool:
    return bool(_is_base64(text) or (len(text) >= 16 and _runs(text)))


class Unpacker:
    """For one object."""

    def __init__(self) -> None:
        self._bytes_left = MAX_BYTES
        # False once something was left unopened.
        self.complete = True

    def texts_in(self, text: str, depth: int) -> Iterator[str]:
        for run in [text] if _is_base64(text) else dict.fromkeys(_runs(text)):
            if inner := self._open(run):
                if depth < MAX_DEPTH and self._bytes_left >= 0:
                    yield inner
                else:
                    self.complete = False

    def _open(self, run: str) -> str:
        letters = "".join(run.split()).rstrip("=").translate(_FOR_URLS)
        data = binascii.a2b_base64(letters + ("A=" if len(letters) % 4 == 1 else "") + "==")
        if not data.startswith(_GZIP):
            text = data.decode(errors="replace")
            if text.count("\ufffd") * _RARE > len(text):
                return ""
            self._bytes_left -= len(data)
            return text
        pieces = []
        # Files may be joined, or packed twice.
        while data.startswith(_GZIP) and self._bytes_left >= 0:
            stream = zlib.decompressobj(31)
            try:
                piece = stream.decompress(data, self._bytes_left + 1)
            except zlib.error:
                break
            self._bytes_left -= len(piece) + len(data)
            pieces.append(piece)
            data = piece if piece.startswith(_GZIP) else stream.unused_data
        self.complete &= self._bytes_left >= 0
        return b"".join(pieces).decode(errors="replace")
