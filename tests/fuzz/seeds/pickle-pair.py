import pickle
import sys
from pathlib import Path

import numpy

for protocol in 2, 3, 4, 5:
    for name, label in ("int", 300), ("text", "cat"), ("numpy", numpy.int64(3)):
        Path(sys.argv[1], f"{name}-{protocol}").write_bytes(pickle.dumps([b"\xff\xd8\xff", label], protocol))
