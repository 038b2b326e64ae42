"""Writing YAML that Go's libraries read as it was meant."""

from typing import Any

import yaml


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_text(self, text: str) -> yaml.ScalarNode:
        # Go reads more as a number or a boolean than Python does, such as 1e3 and y.
        doubtful = text[:1].isdigit() or text.lower() in ("y", "n")
        return self.represent_scalar("tag:yaml.org,2002:str", text, "|" if "\n" in text else '"' if doubtful else None)


_Dumper.add_representer(str, _Dumper.represent_text)


def dump(document: object) -> str:
    return yaml.dump(document, Dumper=_Dumper, sort_keys=False, width=120)


def commented(comment: str, document: object) -> str:
    return "".join(f"# {line}\n" for line in comment.splitlines()) + dump(document)
