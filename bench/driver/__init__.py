"""What the benchmark suites share. A suite is bench/suites/NAME.py, with a function run(bench).

Importing this also makes the system tests' `harness` importable.
"""

import os
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "tests/system"))
# Jobs are forked from this process, which must therefore start no threads.
os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")

from . import datasets, peers, plots
from .bench import Bench, Link, Skipped, timed
from .results import Series
from .training import in_fork, train, use_python_package

__all__ = [
    "Bench",
    "Link",
    "Series",
    "Skipped",
    "datasets",
    "in_fork",
    "peers",
    "plots",
    "timed",
    "train",
    "use_python_package",
]
