"""How long the holder of a Lease, or of a lock that expires, may trust it."""

import time

# A holder gives up after this share of the duration without a renewal, well before others see it expire.
TRUSTED_SHARE = 2 / 3


def uptime() -> float:
    """Unlike the monotonic clock, this one runs on while the machine is suspended."""
    return time.clock_gettime(time.CLOCK_BOOTTIME)
