"""Getting between a real command and its run's ports, in a forked process."""

from lowtide_cleaner.cli import main
from lowtide_cleaner.gc.run import Run


def before(port, method, act):
    """Calls `act` with the method's arguments, and then the method."""
    real = getattr(port, method)
    setattr(port, method, lambda *args, **options: (act(*args, **options), real(*args, **options))[1])


def after(port, method, act):
    """Calls the method, and then `act` with its result and its arguments."""
    real = getattr(port, method)

    def call(*args, **options):
        act(result := real(*args, **options), *args, **options)
        return result

    setattr(port, method, call)


def run_command(args, tap):
    """`tap(storage, usage, barrier)` sees the ports before the run does."""
    before(Run, "__init__", lambda run, storage, usage, rules, barrier, *_: tap(storage, usage, barrier))
    main(args)
