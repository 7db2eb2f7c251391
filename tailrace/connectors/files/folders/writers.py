"""What Linux can tell of a file beyond its stamp: whether a program is writing it, and which file has its inode."""

import ctypes
import fcntl
import os
import signal
import struct
import sys
from functools import lru_cache
from pathlib import Path

from tailrace.connectors.files.access import OpenFile, Stamp

_FS_IOC_GETVERSION = 0x80087601
_statx = getattr(ctypes.CDLL(None), "statx", None)
_AT_EMPTY_PATH, _STATX_BTIME, _STATX_BYTES = 0x1000, 0x800, 256
_MASK_AND_BIRTH = struct.Struct("=I76xqI")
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


def was_put_in_place(stamp: Stamp) -> bool:
    """Was it renamed, or given a time, after its last write? That is the last step of mv, rsync and unzip."""
    return stamp.changed > stamp.modified


def generation_of(file: OpenFile) -> int:
    """Return what tells it from earlier files that had its inode, or 0 if the file system does not say."""
    try:
        return int.from_bytes(fcntl.ioctl(file.stream.fileno(), _FS_IOC_GETVERSION, bytes(8)), sys.byteorder)
    except OSError:
        return _birth_of(file)


def _birth_of(file: OpenFile) -> int:
    """Return when it was created, in nanoseconds. Only statx tells that, and Python has no call for it."""
    status = ctypes.create_string_buffer(_STATX_BYTES)
    if _statx is None or _statx(file.stream.fileno(), b"", _AT_EMPTY_PATH, _STATX_BTIME, status):
        return 0
    known, seconds, nanoseconds = _MASK_AND_BIRTH.unpack_from(status)
    return int(seconds * 10**9 + nanoseconds) if known & _STATX_BTIME else 0


@lru_cache
def _is_remote(device: int) -> bool:
    """A line of mountinfo has the device as its third field, and the file system's type after a dash."""
    mounts = Path("/proc/self/mountinfo").read_text(errors="replace").splitlines()
    own = (each for each in mounts if each.split()[2] == f"{os.major(device)}:{os.minor(device)}")
    return any(each.partition(" - ")[2].startswith(_REMOTE) for each in own)
