"""Runs the benchmarks in bench/suites, and writes their results as JSON, Markdown and plots."""

import argparse
import importlib
import signal
import sys
import time
import traceback
from pathlib import Path

import driver
import harness

SUITES = sorted(path.stem for path in (Path(__file__).parent / "suites").glob("[!_]*.py"))


def parse_arguments():
    parser = argparse.ArgumentParser(prog="make bench BENCH_FLAGS=", description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"of {', '.join(SUITES)}; all by default")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the size of each dataset (1)")
    parser.add_argument("--repeats", type=int, default=3, help="of each measurement (3)")
    parser.add_argument("--peer-seconds", type=float, default=4, help="length of a slow peer's epoch (4)")
    parser.add_argument("--rows", metavar="NAME,...", help="of a suite that names its rows; all by default")
    parser.add_argument("--output", type=Path, default=harness.BUILD / "bench-results", metavar="DIR")
    arguments = parser.parse_args()
    for name in set(arguments.suites) - set(SUITES):
        parser.error(f"no suite is named {name}; there are {', '.join(SUITES)}")
    if arguments.scale <= 0 or arguments.repeats < 1:
        parser.error("--scale and --repeats must be above zero")
    return arguments


def run_suite(name, arguments):
    """Keeps the rows that a suite finished, even if it then fails."""
    began = time.monotonic()
    print(f"== {name}", flush=True)
    with driver.Bench(
        name, arguments.scale, arguments.repeats, arguments.peer_seconds, arguments.output, arguments.rows
    ) as bench:
        try:
            importlib.import_module(f"suites.{name}").run(bench)
        except driver.Skipped as reason:
            print(f"skipped: {reason}")
        finally:
            if bench.table.rows:
                bench.table.save(arguments.output)
                print(f"\n{bench.table.markdown()}")
    print(f"== {name} took {time.monotonic() - began:.0f} s\n", flush=True)


def main():
    arguments = parse_arguments()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    arguments.output.mkdir(parents=True, exist_ok=True)
    failed = []
    for name in arguments.suites or SUITES:
        try:
            run_suite(name, arguments)
        except Exception:
            traceback.print_exc()
            failed.append(name)
    print(f"The results are in {arguments.output}")
    if failed:
        sys.exit(f"These suites failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
