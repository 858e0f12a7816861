"""Giving freed memory back to the system.

malloc keeps it for later requests. But a model that has grown does not fit the hole that it left,
and each thread allocates from an arena of its own, so such holes would add to the peak.
"""

import ctypes
import gc
import resource

_trim = getattr(ctypes.CDLL(None), "malloc_trim", None)  # Only glibc has it.
_last_peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def release_free_memory(growth_kb: int = 32_000) -> None:
    """Do so if the peak has risen by this much since the last time. Otherwise it costs little."""
    global _last_peak
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    if _trim and peak >= _last_peak + growth_kb:
        _last_peak = peak
        gc.collect(0)  # The Kafka client leaves some fetched bytes in reference cycles.
        _trim(0)
