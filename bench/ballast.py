"""Takes all the memory that is available but so many bytes, prints how much that was, and holds it."""

import mmap
import re
import signal
import sys
from pathlib import Path

if __name__ == "__main__":
    # If memory does run out, as under a control group's limit, the kernel is to end this process and no other.
    Path("/proc/self/oom_score_adj").write_text("1000")
    available = 1024 * int(re.findall(r"MemAvailable:\s*(\d+)", Path("/proc/meminfo").read_text())[0])
    size = max(available - int(sys.argv[1]), mmap.PAGESIZE)
    held = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | mmap.MAP_POPULATE)
    print(size, flush=True)
    signal.pause()
