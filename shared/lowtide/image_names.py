"""The names that a registry accepts."""

import re

DIGEST_PATTERN = "sha256:[0-9a-f]{64}|sha384:[0-9a-f]{96}|sha512:[0-9a-f]{128}"
TAG_PATTERN = "[A-Za-z0-9_][A-Za-z0-9_.-]{0,127}"
_COMPONENT = "[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*"

is_digest = re.compile(DIGEST_PATTERN).fullmatch
is_tag = re.compile(TAG_PATTERN).fullmatch
is_repository = re.compile(f"{_COMPONENT}(?:/{_COMPONENT})*").fullmatch
# As clients tell a host from a repository's first segment.
_HOST = re.compile("^(?:[^/]*[.:][^/]*|localhost)/")


def without_host(name: str) -> str:
    return _HOST.sub("", name)
