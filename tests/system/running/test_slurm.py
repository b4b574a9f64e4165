"""The scripts of docs/slurm.md, as they are written, on a real Slurm cluster."""

import contextlib
import json
import os
import re
import select
import shutil
import subprocess

import harness
import pytest
from harness import slurm, wait_for
from harness.commands import environment
from harness.places import PROGRAMS

pytest_plugins = ["harness.store_fixtures"]

MANUAL = (harness.ROOT / "docs/slurm.md").read_text()
EACH_GPU, EACH_NODE, LOGIN, WATCH = re.findall(r"```sh\n(.*?)```", MANUAL, re.S)
RANKS, SHARE, SIZE = 16, 6, 1000


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    if reason := slurm.why_not():
        pytest.skip(reason)
    folder = tmp_path_factory.mktemp("cluster")
    harness.make_tree(folder / "data/imagenet", files=RANKS * SHARE, size=SIZE)
    shutil.copy(PROGRAMS / "slurm_task.py", folder / "train.py")
    with harness.Sandbox() as box, slurm.Cluster(folder, [box.folder]) as cluster:
        cluster.env.update({name: os.environ[name] for name in os.environ if name.endswith("SAN_OPTIONS")})
        yield cluster


@pytest.fixture
def cluster(running):
    """With empty caches."""
    for cache in running.folder.glob("node*/local/root"):
        shutil.rmtree(cache)
    yield running
    running.run("scancel", "--signal=KILL", "--me")
    print(running.logs())


def results(cluster, job):
    """What the ranks saw, having checked that they read each sample once between them."""
    ranks = [json.loads(path.read_text()) for path in cluster.folder.glob(f"result-{job}-*")]
    assert sorted(rank["node"] for rank in ranks) == sorted(slurm.NODES * (RANKS // 2))
    assert sorted(path for rank in ranks for path in rank["share"]) == harness.list_files(
        cluster.folder / "data/imagenet"
    )
    return ranks


def assert_nothing_is_left(cluster):
    look = "grep -hE 'mdsfs|^weed$' /proc/mounts /proc/[0-9]*/comm; ls /tmp | grep ^ds-; true"
    wait_for(lambda: not cluster.run("srun", "--nodes=2", "sh", "-c", look).stdout, "the nodes to be clean")


def hold(cluster, script=EACH_GPU):
    """Returns the job once all its ranks are halfway."""
    job = cluster.submit(script, env={"HOLD": 1})

    def held():
        assert cluster.state(job) not in slurm.ENDED
        return len(list(cluster.folder.glob(f"held-{job}-*"))) == RANKS

    wait_for(held, "the ranks to be halfway", 200)
    return job


def test_a_node_can_log_in(cluster):
    cluster.run("sh", "-c", LOGIN)
    assert "Accepted publickey" in (cluster.folder / "sshd.log").read_text()


def test_torchrun_on_each_node_leaves_a_report_for_each(cluster, conda):
    (cluster.folder / "bin/torchrun").symlink_to(conda / "torchrun")  # Debian's fails under its own Python
    job = cluster.submit(EACH_NODE)
    assert cluster.wait(job) == "COMPLETED"
    results(cluster, job)
    for node in slurm.NODES:
        assert "Workers" in (cluster.folder / f"report-{node}.html").read_text()
    assert_nothing_is_left(cluster)


def test_a_batch_script_is_one_rank_and_a_step_has_its_own_size(cluster):
    count = "mds-schedule /data/imagenet --extensions .bin --print | wc -l"
    job = cluster.submit(f"#!/bin/sh\n{count}\nsrun --ntasks=2 sh -c '{count}'\n", "--ntasks=4")
    assert cluster.wait(job) == "COMPLETED"
    assert (cluster.folder / f"slurm-{job}.out").read_text().split() == ["96", "48", "48"]


def test_a_job_can_be_watched_and_reads_on_after_scancel(cluster):
    job = hold(cluster)
    with contextlib.ExitStack() as stack:
        window, terminal = (stack.enter_context(open(fd, "r+b", 0)) for fd in os.openpty())
        env = environment({**cluster.env, "job": job, "TERM": "xterm"})
        streams = dict.fromkeys(["stdin", "stdout", "stderr"], terminal)
        top = subprocess.Popen(
            [*cluster.prefix, "sh", "-c", f"stty rows 40 cols 100; {WATCH}"], env=env, **streams
        )
        stack.callback(top.kill)
        screen = b""
        while b"Verdict" not in screen:
            assert select.select([window], [], [], 60)[0], screen
            screen += window.read(65536)
        window.write(b"q")
        assert top.wait(60) == 0 and b"storage:/data/imagenet" in screen

    cluster.run("scancel", job)
    assert cluster.wait(job) == "CANCELLED"
    assert {rank["signals"][0] for rank in results(cluster, job)} == {"SIGTERM"}
    assert_nothing_is_left(cluster)


def test_a_killed_job_leaves_nothing_but_its_cache_which_the_next_one_uses(cluster):
    killed = hold(cluster)
    cluster.run("scancel", "--signal=KILL", killed)
    assert cluster.wait(killed) == "CANCELLED"
    assert_nothing_is_left(cluster)
    job = cluster.submit(EACH_GPU)
    assert cluster.wait(job) == "COMPLETED"
    assert max(rank["stats"]["bytes_fetched"] for rank in results(cluster, job)) < RANKS // 2 * SHARE * SIZE


# The second node reads once the first has published what it read.
WITH_SEAWEEDFS = r"""#!/bin/bash
#SBATCH --nodes=2
export TMPDIR=/local
srun --ntasks-per-node=1 as-nobody run-with-seaweedfs.sh /data/imagenet /tmp/ds --quiet --no-fill -- sh -ec '
    until [ $SLURM_NODEID = 0 ] || [ -e out/published ]; do sleep 0.1; done
    # A node trusts its last look at the tier for a while, and could read all of the data meanwhile.
    [ $SLURM_NODEID = 0 ] || for file in $(find /tmp/ds -type f | shuf); do
        cat $file >/dev/null
        [ $(mdsfs stats --json /tmp/ds | tr -d "\n" | grep -c "shared_cache.[^}]*bytes_read.: *[1-9]") = 0 ] || break
        sleep 0.2
    done
    diff -r /tmp/ds /data/imagenet
    until [ $SLURM_NODEID = 1 ] || mdsfs stats --json /tmp/ds | grep -q "bytes_published.: *[1-9]"; do sleep 0.1; done
    touch out/published
    mdsfs stats --json /tmp/ds >out/stats-$SLURM_NODEID'
"""


def test_the_recipe_starts_seaweedfs_on_the_nodes_without_root(cluster, conda, http_support):
    shutil.copy(harness.ROOT / "docs/run-with-seaweedfs.sh", cluster.folder / "bin")
    out = cluster.folder / "out"
    out.mkdir()
    out.chmod(0o777)
    job = cluster.submit(WITH_SEAWEEDFS)
    assert cluster.wait(job) == "COMPLETED"
    assert (cluster.folder / f"slurm-{job}.out").read_text() == ""
    assert (out / "stats-1").stat().st_uid != 0
    assert json.loads((out / "stats-1").read_text())["shared_cache"]["bytes_read"] > 0
    assert not list(cluster.folder.glob("node*/local/mdsfs-tier.*"))
    assert not list(cluster.folder.glob("node*/tmp/seaweedfs-*"))
    assert_nothing_is_left(cluster)


def test_the_warning_of_a_time_limit_reaches_each_task_which_reads_on(cluster):
    """Last, because Slurm looks at the limits every 30 s from its start."""
    job = hold(cluster)
    cluster.run("scontrol", "update", f"JobId={job}", "TimeLimit=2")
    assert cluster.wait(job) == "COMPLETED"
    ranks = results(cluster, job)
    assert {signal for rank in ranks for signal in rank["signals"]} == {"SIGUSR1"}
    assert len({rank["stats"]["pid"] for rank in ranks}) == 2, "the tasks of a node share one daemon"
    assert (cluster.folder / f"slurm-{job}.out").read_text() == ""
    assert_nothing_is_left(cluster)
