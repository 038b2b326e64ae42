"""What the controller asks of a Job, and what the Job answers in its termination message."""

import msgspec

from lowtide.datasets.status import Record, Served
from lowtide.resources import Object

# In a Job's Pod, each Secret is a folder below this one.
SECRETS_FOLDER = "/etc/lowtide-datasets"
SOURCE_SECRET, PULL_SECRET, DRAGONFLY_SECRET = "source", "pull", "dragonfly"
# The kubelet keeps 4,096 bytes of a termination message, and JSON may make six of a character.
LONGEST_ERROR = 500


class Copy(Record, tag="copy", kw_only=True):
    """Makes a source whole in the registry. With `follow` that is what upstream has now, and else what is `served`."""

    source: Object
    repository: str
    follow: bool = False
    served: Served | None = None
    # How many bytes it may add, where that is known.
    room: int | None = None


class Preheat(Record, tag="preheat", kw_only=True):
    """Has Dragonfly hold these images. With `peers`, it first looks whether so many hold them already."""

    images: list[str]
    scope: str
    peers: int = 0


class Purge(Record, tag="purge", kw_only=True):
    """Has Dragonfly drop these images, but for the blobs of those that the Job's further arguments name."""

    images: list[str]


Task = Copy | Preheat | Purge


class Result(Record, kw_only=True):
    error: str = ""
    # Whether the error showed only after a whole download, and will likely do so again.
    costly: bool = False
    # Whether the Job did not get to say how far it had come.
    is_lost: bool = False
    # Of a copy. After an error too, if the registry has an earlier version whole.
    served: Served | None = None
    followed: bool = False
    # Whether a part of the last good version is missing, and could not be put back.
    damaged: bool = False
    # How many missing parts were put back.
    repaired: int = 0
    peers: int = 0


def as_argument(task: Task) -> str:
    """The kubelet would expand $(NAME) in a user's URL, to a proxy's password for one."""
    return msgspec.json.encode(task).decode().replace("$", "\\u0024")
