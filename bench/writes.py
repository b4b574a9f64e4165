"""writes.py FOLDER COUNT SIZE [--sync]: writes new files there, prints the seconds that took, and removes them."""

import os
import shutil
import sys
import time

folder, count, size = os.path.join(sys.argv[1], "written"), int(sys.argv[2]), int(sys.argv[3])
block = os.urandom(min(size, 1 << 20))
os.mkdir(folder)
began = time.perf_counter()
for number in range(count):
    with open(f"{folder}/{number}", "wb") as file:
        for _ in range(size // len(block)):
            file.write(block)
        if "--sync" in sys.argv:
            file.flush()
            os.fsync(file.fileno())
print(time.perf_counter() - began)
shutil.rmtree(folder)
