"""Giving freed memory back to the system.

malloc keeps it for later requests of the thread that first asked for it. A model that has grown
does not fit the hole that it leaves, and a partition may be restored on any thread. Those holes
would count towards the process's memory for good.
"""

import ctypes


def release_free_memory() -> None:
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):  # Only glibc has it.
        trim(0)
