"""A wrong clock. It imports little, as the webhook must patch the standard library before most is loaded."""

import time


def skew_clock(seconds):
    """This process's wall clock alone. Files still get the kernel's time."""
    real, calendar = time.time_ns, time.gmtime
    time.time_ns = lambda: real() + seconds * 10**9
    time.time = lambda: time.time_ns() / 1e9
    time.gmtime = lambda moment=None: calendar(time.time() if moment is None else moment)
