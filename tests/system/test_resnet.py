"""The ResNet-50 scripts and the study tools in bench/, at a tiny size."""

import json
import re

import harness
import pytest
from harness import MDSFS, PYTHON, run

BENCH = harness.ROOT / "bench"
TINY = "--epochs=1", "--batch-size=4", "--workers=1", "--image-size=32", "--steps=2", "--log-every=1"
QUIET = {"OMP_NUM_THREADS": 1, "GLOO_SOCKET_IFNAME": "lo"}


@pytest.fixture
def tree(tmp_path):
    for seed, (part, count) in enumerate({"train": 8, "val": 3}.items()):
        harness.make_images(tmp_path / "data" / part, classes=2, per_class=count, side=40, seed=seed)
    return tmp_path / "data"


@pytest.mark.parametrize("script", ["train.py", "train_ddp.py"])
def test_the_losses_through_mdsfs_are_those_from_local_disk(sshd, conda, tree, tmp_path, script):
    assert all("mdsfs" not in path.read_text() for path in (BENCH / "resnet").glob("*.py"))

    def losses(folder, prefix=()):
        torchrun = ["-m", "torch.distributed.run", "--nproc_per_node=2", "--master_addr=127.0.0.1"]
        launcher = [*torchrun, f"--master_port={harness.free_port()}"] if "ddp" in script else []
        command = [conda / "python", *launcher, BENCH / "resnet" / script, folder, *TINY]
        printed = run(*command, prefix=prefix, env=QUIET).stdout
        return list(map(json.loads, re.findall(r"\{.*\}", printed)))  # gloo prints there too

    local, folder = losses(tree), tmp_path / "ds"
    assert [line.get("step") for line in local] == [0, 1, None] and local[0]["loss"] != local[1]["loss"]
    assert losses(folder, [MDSFS, "run", sshd.source(tree), folder, *sshd.options, "--"]) == local


def test_step_times_say_where_each_came_from(tmp_path):
    output = tmp_path / "gpu_delays.json"
    run(
        PYTHON,
        BENCH / "step_times.py",
        "--batch-sizes=2",
        "--image-size=32",
        "--steps=1",
        "--output",
        output,
        env=QUIET,
    )
    published, measured = json.loads(output.read_text())["entries"]
    assert not published["measured_here"] and "MLPerf" in published["source"]
    assert measured["measured_here"] and measured["step_seconds"] > 0 and measured["dummy_step_seconds"] > 0


def test_a_step_is_split_into_its_six_parts(tree, tmp_path):
    plot = tmp_path / "step.png"
    options = "--batch-size=4", "--workers=1", "--step=0.05", "--plot", plot
    seconds = json.loads(run(PYTHON, BENCH / "analyze.py", tree / "train", *options, env=QUIET).stdout)
    assert set(seconds) == {"waiting", "reading", "decoding", "transforming", "copying", "computing"}
    assert seconds["computing"] >= 0.05 and min(seconds.values()) > 0
    assert plot.read_bytes().startswith(b"\x89PNG")
