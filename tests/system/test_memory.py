import platform
import subprocess
import sys

import pytest

HEAPS = """
import ctypes, sys, threading
from mailcrew.system import memory
if sys.argv[1] == "shared":
    memory.share_one_heap()
together = threading.Barrier(4)
for _ in range(3):
    threading.Thread(target=lambda: (bytearray(10_000), together.wait())).start()
together.wait()
memory.release()
ctypes.CDLL(None).malloc_stats()
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc gives each thread a heap")
@pytest.mark.parametrize(("how", "heaps"), [("default", 4), ("shared", 1)])
def test_threads_share_one_heap(how, heaps):
    done = subprocess.run([sys.executable, "-c", HEAPS, how], capture_output=True, text=True, check=True)
    assert done.stderr.count("Arena ") == heaps
