"""Defaults that the config file and the command line share, apart from the models, which are slow to import."""

from typing import Final

MIN_AGE = 3600.0
SETTLE = 30.0
TIMEOUT = 7200.0
# The `undoWindow` that depends on the room left.
AUTO: Final = "auto"
