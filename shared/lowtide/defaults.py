"""Defaults that the config file and the command line share, apart from the models, which are slow to import."""

MIN_AGE = 3600.0
SETTLE = 30.0
TIMEOUT = 7200.0
MAX_DELETE_PERCENT = 50.0
