"""The lock on a bucket: each collector writes a key of its own, then looks for others'.

Of two that start together, at least one sees the other. A key that is not renewed expires, by the server's clock.
"""

import json
import logging
import os
import random
import threading
import time
from contextlib import suppress

import msgspec

from lowtide.errors import LowtideError, Reason, Refused
from lowtide.holding import TRUSTED_SHARE, uptime
from lowtide_cleaner.model import layout
from lowtide_cleaner.storage.s3.bucket import Bucket

log = logging.getLogger(__name__)

LOCKS = f"{layout.OWN}/locks/"


class _Record(msgspec.Struct):
    holder: str
    seconds: float


class BucketLock:
    def __init__(self, bucket: Bucket, holder: str, seconds: float) -> None:
        self._bucket, self._seconds, self._key = bucket, seconds, LOCKS + os.urandom(8).hex()
        self._record = json.dumps({"version": 1, "holder": holder, "seconds": seconds}).encode()
        self._trusted_until = 0.0
        self._released, self._writing = threading.Event(), threading.Lock()

    def acquire(self) -> int:
        """Waits out a dead holder, and refuses beside a live one. Returns the server's time."""
        first_seen: dict[str, int] = {}
        while True:
            sent = uptime()
            self._bucket.put(self._key, self._record)
            times = {entry.key: entry.mtime for entry in self._bucket.entries(LOCKS)}
            if self._key not in times:
                raise Refused(
                    Reason.STORAGE_INCONSISTENT,
                    f"A key just written to {self._bucket.location} is not in its listing. "
                    "Lowtide needs an S3 server whose listings are consistent.",
                )
            now = times.pop(self._key)
            holders = {key: holder for key in times if (holder := self._live_holder(key, (now - times[key]) / 1e9))}
            if not holders:
                break
            self._bucket.remove(self._key)
            for key, holder in holders.items():
                if key not in first_seen:
                    log.info("%s holds the lock in storage. Waiting to see whether it is alive", holder)
                if first_seen.setdefault(key, times[key]) != times[key]:
                    raise Refused(
                        Reason.STORAGE_LOCKED,
                        f"Another collector, {holder}, is at work on {self._bucket.location}. Wait for it to end.",
                    )
            time.sleep(random.uniform(0.1, 0.5))
        self._trusted_until = sent + self._seconds * TRUSTED_SHARE
        threading.Thread(target=self._renew, name="storage lock", daemon=True).start()
        return now

    def check(self) -> None:
        if uptime() >= self._trusted_until:
            raise LowtideError(f"Lost the lock on {self._bucket.location}, as it could not be renewed. Run again.")

    def release(self) -> None:
        """If this fails, the lock expires by itself."""
        self._released.set()
        with self._writing, suppress(OSError):
            self._bucket.remove(self._key)

    def _renew(self) -> None:
        while not self._released.wait(min(self._seconds / 6, 2.0)):
            with self._writing, suppress(OSError):
                sent = uptime()
                if self._released.is_set() or sent >= self._trusted_until:
                    return
                self._bucket.put(self._key, self._record)
                # After a gap, another collector may have come and gone.
                if uptime() < self._trusted_until:
                    self._trusted_until = sent + self._seconds * TRUSTED_SHARE

    def _live_holder(self, key: str, age: float) -> str:
        try:
            record = msgspec.json.decode(self._bucket.get(key, 4096), type=_Record)
        except FileNotFoundError:
            return ""
        except (ValueError, msgspec.DecodeError):
            record = _Record("which has not given its name", self._seconds)
        # Amazon's times are in whole seconds.
        if age < record.seconds + 1:
            return record.holder
        self._bucket.remove(key)
        return ""
