"""bench/gpu_check.py, small and on the CPU, from a copy of bench/ alone."""

import json
import shutil

import harness
import pytest
from harness import MDSFS, PYTHON, run


@pytest.fixture
def bench(tmp_path):
    return shutil.copytree(harness.ROOT / "bench", tmp_path / "bench")


def check(python, bench, *cases):
    command = python, bench / "gpu_check.py", *cases, "--small", "--mdsfs", MDSFS
    done = run(*command, cwd=bench, check=False, timeout=480)
    results = {each["case"]: each for each in json.loads((bench / "gpu-check.json").read_text())["cases"]}
    assert all(f"| {case} |" in done.stdout for case in results)
    return done.returncode, results


def test_every_case_passes(conda, bench):
    status, results = check(conda / "python", bench)
    assert status == 0 and [each["passed"] for each in results.values()] == [True] * 9, results
    assert results["resnet"]["mdsfs"]["stats"]["bytes_fetched"] > 32 * 50_000
    assert 0 < results["resnet"]["mdsfs"]["utilisation"] <= 1
    assert min(results["threads"]["photos_a_second"].values()) > 0


def test_one_that_fails_leaves_the_rest(bench):
    jobs = bench / "gpu_jobs.py"
    # The mapped rows come mirrored, and the process group can't start.
    faults = {"self.rows[index]": "self.rows[index, :, ::-1]", "world_size=1": "world_size=None + 1"}
    for right, wrong in faults.items():
        jobs.write_text(jobs.read_text().replace(right, wrong))
    status, results = check(PYTHON, bench, "npy", "nccl", "compile")
    failed = {case: each["summary"] for case, each in results.items() if each["passed"] is False}
    assert failed == {
        "npy": "the batches differ from those from local disk",
        "nccl": "exit status 1; without mdsfs too",
    }, results
    assert status == 1 and "compile" in results
