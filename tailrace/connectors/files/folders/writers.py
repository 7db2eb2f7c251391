"""What Linux can tell of a file beyond its stamp: whether a program is writing it, and which file has its inode."""

import fcntl
import os
import signal
import sys
from functools import lru_cache
from pathlib import Path

from tailrace.connectors.files.access import OpenFile

_FS_IOC_GETVERSION = 0x80087601
_REMOTE = ("nfs", "cifs", "smb")


def has_writer(file: OpenFile) -> bool | None:
    """Return None if there is no telling, as for another user's file.

    A lease for reading is refused while the file is open for writing. It is given back at once.
    """
    descriptor = file.stream.fileno()
    try:
        # A writer that comes in that instant causes a signal. The usual one would end this process.
        fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK)
    except BlockingIOError:
        # A file system on a network refuses in the same way when it cannot know.
        return None if _is_remote(os.fstat(descriptor).st_dev) else True
    except OSError:
        return None
    fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_UNLCK)
    return False


def generation_of(file: OpenFile) -> int:
    """Return what tells it from earlier files that had its inode, or 0 if the file system does not say."""
    try:
        return int.from_bytes(fcntl.ioctl(file.stream.fileno(), _FS_IOC_GETVERSION, bytes(8)), sys.byteorder)
    except OSError:
        return 0


@lru_cache
def _is_remote(device: int) -> bool:
    """A line of mountinfo has the device as its third field, and the file system's type after a dash."""
    mounts = Path("/proc/self/mountinfo").read_text(errors="replace").splitlines()
    own = (each for each in mounts if each.split()[2] == f"{os.major(device)}:{os.minor(device)}")
    return any(each.partition(" - ")[2].startswith(_REMOTE) for each in own)
