import platform

import psutil
import pytest

from streamfit.native.memory import release_free_memory


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc can be asked to")
def test_the_holes_between_buffers_go_back_to_the_system():
    buffers = [b"%d" % (number % 10) * 40_000 for number in range(4000)]
    del buffers[::2]
    before = psutil.Process().memory_info().rss
    release_free_memory(0)
    assert before - psutil.Process().memory_info().rss > 50_000_000
