"""Memory that grows a segment at a time, and that only the processes which are given its handle can map.

Linux has one nameless file. It cannot outlive the processes that hold it open, and the size of /dev/shm does
not limit it. Windows and macOS cannot make shared memory longer, so there each segment has a name.
"""

import contextlib
import ctypes
import hashlib
import mmap
import os
import sys
import tempfile
from abc import ABC, abstractmethod

from flowdet.platform import portable
from flowdet.platform.interpreter import SegmentAddress, map_access

MemoryHandle = int | str  # a file descriptor, or the secret from which the segments' names are made

_MFD_CLOEXEC = 1


class Segment(mmap.mmap):
    """A mapping that knows what it maps."""

    memory: "SharedMemory"
    start: int

    def of(self, memory: "SharedMemory", start: int) -> "Segment":
        self.memory, self.start = memory, start
        return self


class SharedMemory(ABC):
    """Its methods raise OSError. Only the process that created it makes it grow."""

    handle: MemoryHandle
    kind: str  # in words, for `flowdet doctor`
    inherited: tuple[int, ...] = ()  # the descriptors that a child process needs besides the handle

    @abstractmethod
    def add_segment(self, start: int, length: int) -> None:
        """Does nothing if the segment exists. A new segment starts where the last one ends."""

    @abstractmethod
    def map(self, start: int, length: int, writable: bool) -> mmap.mmap:
        """`start` is the start of a segment. The mapping keeps its memory alive, also after `close`."""

    @abstractmethod
    def address(self, start: int) -> SegmentAddress | None:
        """The address by which a child of this process can map the segment, or None if it cannot."""

    def take_pages(self, offset: int, size: int) -> None:  # noqa: B027
        """Reserves pages before their first use. A write to a page that cannot be had would be a SIGBUS."""

    def release_pages(self, offset: int, size: int) -> None:  # noqa: B027
        """Gives the pages back, on a system that allows it."""

    @abstractmethod
    def close(self) -> None:
        """After this, no process can count on mapping the memory."""


def create_shared_memory(private: bool = False) -> SharedMemory:
    """`private` memory is for this process alone, and leaves nothing behind even if it is never closed."""
    return _NamedSegments(os.urandom(16).hex(), private) if portable() else _NamelessFile.create()


def open_shared_memory(handle: MemoryHandle) -> SharedMemory:
    return _NamedSegments(handle) if isinstance(handle, str) else _NamelessFile(handle)


def _memfd_create() -> int:
    """Gives -1 if the kernel refuses. libc is called because conda's Python lacks os.memfd_create."""
    return int(ctypes.CDLL(None).memfd_create(b"flowdet", _MFD_CLOEXEC))


class _NamelessFile(SharedMemory):
    kind = "memfd"

    def __init__(self, descriptor: int) -> None:
        self.handle = self._descriptor = descriptor
        self.inherited = (descriptor,)
        self._inode: int | None = os.fstat(descriptor).st_ino

    @classmethod
    def create(cls) -> "_NamelessFile":
        assert sys.platform == "linux"
        if (descriptor := _memfd_create()) >= 0:
            memory = cls(descriptor)
        else:
            with tempfile.TemporaryFile(dir="/dev/shm" if os.path.isdir("/dev/shm") else None) as file:
                memory = cls(os.dup(file.fileno()))
            memory.kind = "/dev/shm"
        os.fchmod(memory._descriptor, 0o600)
        return memory

    def add_segment(self, start: int, length: int) -> None:
        if os.fstat(self._descriptor).st_size < start + length:
            os.ftruncate(self._descriptor, start + length)

    def map(self, start: int, length: int, writable: bool) -> mmap.mmap:
        return Segment(self._descriptor, length, access=map_access(writable), offset=start).of(self, start)

    def address(self, start: int) -> SegmentAddress | None:
        path = f"/proc/{os.getpid()}/fd/{self._descriptor}"
        return SegmentAddress(path, start, self._inode) if self._inode and os.path.exists(path) else None

    def take_pages(self, offset: int, size: int) -> None:
        assert sys.platform == "linux"
        os.posix_fallocate(self._descriptor, offset, size)

    def release_pages(self, offset: int, size: int) -> None:
        assert sys.platform == "linux"
        with contextlib.suppress(OSError), self.map(offset, size, writable=True) as mapping:
            mapping.madvise(mmap.MADV_REMOVE)

    def close(self) -> None:
        self._inode = None
        os.close(self._descriptor)


class _NamedSegments(SharedMemory):
    """A segment's pages are taken when it is added, and stay until the end."""

    kind = "named shared memory"

    def __init__(self, secret: str, private: bool = False) -> None:
        self.handle = self._secret = secret
        self._private = private
        self._added: set[int] = set()
        self._held = contextlib.ExitStack()
        self._unnamed: dict[int, int] = {}  # descriptors, by the segment's start

    def _name(self, start: int) -> str:
        """A hash, so that other users, who can list the names, cannot guess the next one and take it.

        macOS allows 31 characters.
        """
        return "flowdet-" + hashlib.sha256(f"{self._secret} {start}".encode()).hexdigest()[:20]

    def address(self, start: int) -> SegmentAddress | None:
        return None if start in self._unnamed else SegmentAddress(self._name(start))

    if sys.platform == "win32":  # a segment and its name vanish when the last handle to it is closed

        def add_segment(self, start: int, length: int) -> None:
            if start not in self._added:
                self._held.enter_context(self.map(start, length, writable=True))
                self._added.add(start)

        def map(self, start: int, length: int, writable: bool) -> mmap.mmap:
            return Segment(-1, length, tagname=self._name(start), access=map_access(writable)).of(self, start)

        def close(self) -> None:
            self._held.close()

    else:  # multiprocessing.shared_memory would not map read-only, and would start a tracker that warns

        def _open(self, start: int, flags: int, until: contextlib.ExitStack) -> int:
            from _posixshmem import shm_open

            descriptor: int = shm_open(f"/{self._name(start)}", flags, mode=0o600)
            until.callback(os.close, descriptor)
            return descriptor

        def _unlink(self, start: int) -> None:
            from _posixshmem import shm_unlink

            shm_unlink(f"/{self._name(start)}")

        def add_segment(self, start: int, length: int) -> None:
            if start in self._added:
                return
            with contextlib.ExitStack() as briefly:
                descriptor = self._open(
                    start, os.O_CREAT | os.O_RDWR, self._held if self._private else briefly
                )
                if self._private:
                    self._unlink(start)
                    self._unnamed[start] = descriptor
                os.ftruncate(descriptor, length)
                if sys.platform == "linux":
                    os.posix_fallocate(descriptor, 0, length)
            self._added.add(start)

        def map(self, start: int, length: int, writable: bool) -> mmap.mmap:
            with contextlib.ExitStack() as briefly:
                descriptor = self._unnamed[start] if self._private else self._open(start, os.O_RDWR, briefly)
                return Segment(descriptor, length, access=map_access(writable)).of(self, start)

        def close(self) -> None:
            """Each segment's length gives the start of the next, so any process can remove them all."""
            self._held.close()
            start = 0
            with contextlib.suppress(FileNotFoundError):
                while True:
                    with contextlib.ExitStack() as briefly:
                        length = os.fstat(self._open(start, os.O_RDONLY, briefly)).st_size
                    self._unlink(start)
                    start += length
