"""Tells how much of a tensor's memory a call has touched."""

import ctypes
import math
import mmap

import torch


def untouched_tensor(sizes):
    """Zeros in float32, and their memory."""
    memory = mmap.mmap(-1, math.prod(sizes) * 4)
    memory.madvise(mmap.MADV_NOHUGEPAGE)
    return torch.frombuffer(memory, dtype=torch.float32).view(sizes).detach(), memory


def resident_share(memory):
    pages = (ctypes.c_ubyte * (len(memory) // mmap.PAGESIZE))()
    start = ctypes.c_char.from_buffer(memory)
    assert ctypes.CDLL(None).mincore(ctypes.byref(start), ctypes.c_size_t(len(memory)), pages) == 0
    return sum(page & 1 for page in pages) / len(pages)
