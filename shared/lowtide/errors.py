"""Errors that reach the user as one message and an exit code."""

EXIT_DAMAGE = 4


class LowtideError(Exception):
    """Something failed. The message names the cause and, where there is one, the fix."""

    exit_code = 1

    @staticmethod
    def of(error: OSError) -> "LowtideError":
        where = f"{error.filename}: " if error.filename else ""
        return LowtideError(f"{where}{error.strerror or error}. Check the storage and its permissions, and run again.")


class ConfigError(LowtideError):
    """The command line, the config file or a file that it names is wrong."""

    exit_code = 2


class Refused(LowtideError):
    """Going on would not be safe, so nothing was deleted. `reason` is the refusal's entry in the runbook."""

    exit_code = 3

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason
