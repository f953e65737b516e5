"""How much of a card's memory this process uses, and zeros that cost the host nothing."""

import ctypes
import dataclasses
import mmap
import sys

import torch

_LAZY_BYTES = 1 << 20


@dataclasses.dataclass(slots=True)
class Usage:
    now: int = 0
    peak: int = 0


usage = Usage()


class Allocation:
    """Bytes that count as used for as long as this object lives. A storage holds it."""

    __slots__ = ("_size", "_usage")

    def __init__(self, size: int) -> None:
        self._size, self._usage = size, usage  # A tensor may outlive the module's globals.
        usage.now += size
        if usage.now > usage.peak:
            usage.peak = usage.now

    def __del__(self) -> None:
        self._usage.now -= self._size


def clear(storage: torch.UntypedStorage) -> None:
    """Zeroes a new storage. On Linux a large one, such as a KV cache, is paid for as it is used."""
    start, end = storage.data_ptr(), storage.data_ptr() + storage.nbytes()
    first, last = start + -start % mmap.PAGESIZE, end - end % mmap.PAGESIZE
    if storage.nbytes() >= _LAZY_BYTES and _drop_pages(first, last - first):
        ctypes.memset(start, 0, first - start)
        ctypes.memset(last, 0, end - last)
    else:
        ctypes.memset(start, 0, end - start)


def _drop_pages(address: int, size: int) -> bool:
    """Only Linux promises that dropped pages read as zeros."""
    pages = ctypes.c_void_p(address), ctypes.c_size_t(size)
    return sys.platform == "linux" and not ctypes.CDLL(None).madvise(*pages, mmap.MADV_DONTNEED)
