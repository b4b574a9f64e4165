"""Turns the hook on in every Python under `mdsfs run`, which puts this folder first on PYTHONPATH.

It then steps out of the way and runs the sitecustomize that it hid. Any Python at all may run this file, so it
keeps to old syntax.
"""

import os
import sys

_here = os.path.dirname(os.path.abspath(__file__))
sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _here]

if sys.hexversion >= 0x03080000:
    sys.path.insert(0, os.path.dirname(_here))
    try:
        __import__("mdsfs").install()
    except Exception as _error:
        sys.stderr.write("mdsfs: can't load the hook: " + str(_error) + "; the run goes on\n")
    del sys.path[0]

_this = sys.modules.pop("sitecustomize")
try:
    __import__("sitecustomize")
except ImportError as _error:
    if getattr(_error, "name", "sitecustomize") != "sitecustomize":
        raise
finally:
    sys.modules.setdefault("sitecustomize", _this)
