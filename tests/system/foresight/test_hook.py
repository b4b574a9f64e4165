"""The Python hook. hook/cases.py trains on every shape of loader in few processes."""

import json
import os
import shutil
import subprocess

import harness
import pytest
from harness import PROGRAMS
from programs.hook.layouts import make_datasets

SCRIPTS = PROGRAMS / "hook"
LIBRARY = harness.BUILD / ".libs/libmds.so"
PACKAGE = {"PYTHONPATH": harness.ROOT / "src/python", "MDSFS_LIBRARY": LIBRARY, "MDSFS_QUIET": None}
STARTUP = harness.ROOT / "src/python/startup"

SAMPLES = "from dataset.samples"
ROWS = "from dataset.rows"
REHEARSING = "the files by rehearsing dataset[i]"
SAMPLERS = """shuffle workers persistent spawned generator unbatched relative distributed weighted repeated
    python_shuffle keeps_position shares_a_lock collective_first batch_sampler endless endless_generator
    early_break large_shared_memory"""
# How each case's files are learned.
LEARNED = {
    **dict.fromkeys([*SAMPLERS.split(), "validation", "subset", "two_mounts", "wrapped"], SAMPLES),
    **dict.fromkeys(["concat", "csv", "csv_read_image", "writes_files", "side_effects"], ROWS),
    **dict.fromkeys(
        ["csv_from_c", "csv_command", "lazy_annotations", "in_collate", "raises_in_a_fork"], ROWS
    ),
    **dict.fromkeys(["some_frames", "sidecars"], REHEARSING),
    "coco": "from dataset.images",
    **dict.fromkeys(["numbered", "names_no_path"], "from the index"),
    "timm": "from dataset.reader.samples",
    "ultralytics": "from dataset.im_files",
    "voc": "from dataset.images and dataset.",
    "csv_with_mask": f"{ROWS}, up to 2 a sample",
    "labels": "from dataset.im_files, up to 2 a sample",
    "clips": f"{ROWS}, by whole folders",
}
# The first batch's files, where its samples have several; or those that showed that a mount is read at all.
MISSES = {
    **dict.fromkeys(["voc", "csv_with_mask", "labels", "sidecars", "names_no_path"], 8),
    "clips": 16,
    "some_frames": 16,
    "lazy_annotations": 16,
}
# Why each case's order isn't.
NOT_LEARNED = {
    "draws_per_item": "order depends on what happens during the epoch",
    "collective_often": "talks to other ranks during the epoch",
}
LEFT_ALONE = ["in_memory", "iterable", "holds_odd_things"]
# These depend on nothing that differs between versions of PyTorch, so only one version runs them.
ANY_VERSION = """relative repeated python_shuffle endless_generator validation two_mounts timm ultralytics coco csv
    csv_with_mask csv_from_c csv_command lazy_annotations labels writes_files large_shared_memory in_memory
    numbered clips some_frames sidecars raises_in_a_fork side_effects changes_its_ways random_partner holds_odd_things
    weighted keeps_position shares_a_lock voc csv_read_image draws_per_item""".split()


def check_case(name, case):
    assert case["training"] == case["plain"]["training"], "the hook changed the training"
    if name in LEFT_ALONE:
        assert not case["lines"] and not case["forks"]
        return
    assert len(case["lines"]) == (2 if name == "validation" else 1)
    if name in NOT_LEARNED:
        assert NOT_LEARNED[name] in case["lines"][0] and case["lines"][0].endswith("; the run goes on")
        assert case["forks"] <= 4
        return
    if name == "random_partner":
        assert "at random" in case["lines"][0] and "add --seed-samples" in case["lines"][0]
        assert all(row["length"] <= 121 for row in case["schedules"]), "a partner that won't be read"
        return
    if name == "changes_its_ways":
        # A rule that was kept would miss over 60 masks. Dropping it costs 10 to 25, by the machine's load.
        assert case["forks"] > 2 and case["passes"][0]["misses"] <= 40, "a wrong rule was kept"
        return
    assert all("learned the order" in line and LEARNED[name] in line for line in case["lines"])
    assert case["forks"] == {"endless_generator": 1, "validation": 4}.get(name, 2)
    assert all(counts["opens"] > 20 and counts["misses"] <= MISSES.get(name, 5) for counts in case["passes"])
    # In the second epoch everything is cached, so only the schedule can tell that the order was right.
    predicted = sum(row["predicted"] for row in case["schedules"] if row["epoch"] == 1)
    assert name in ("early_break", "wrapped") or predicted >= case["passes"][-1]["opens"] - MISSES.get(
        name, 4
    )


def check_cases(tmp_path, python, mount, names):
    """Returns what cases.py printed, and the two mounts."""
    plain = make_datasets(tmp_path / "plain")
    mounts = []
    for source, folders in ("first", names), ("second", ["two_mounts"]):
        (tmp_path / source).mkdir()
        for name in folders:
            (tmp_path / source / name).symlink_to(plain)
        mounts.append(mount(tmp_path / source, "--no-fill"))
    arguments = [plain, *(m.dir for m in mounts), tmp_path, *names]
    env = {**PACKAGE, "GLOO_SOCKET_IFNAME": "lo"}
    printed = harness.run(python, SCRIPTS / "cases.py", *arguments, env=env, timeout=220).stdout
    cases = json.loads(printed.splitlines()[-1])  # gloo prints there too
    failures = {}
    for name in names:
        try:
            check_case(name, cases[name])
        except AssertionError as error:
            failures[name] = f"{error}\n{cases[name]}"
    assert not failures, "\n\n".join(f"{name}: {failure}" for name, failure in failures.items())
    return cases, mounts


def test_shapes_of_loader_under_each_pytorch(tmp_path, torch_python, mount, fuse):
    names = [name for name in (*LEARNED, *NOT_LEARNED, *LEFT_ALONE) if name not in ANY_VERSION]
    cases, mounts = check_cases(tmp_path, torch_python, mount, names)
    assert cases["restless"] == 1
    assert cases["interrupted"]
    (refused, reason), (allowed, _) = cases["libfabric"]
    assert (refused, allowed) == (0, 1) and "set FI_EFA_FORK_SAFE=1" in reason
    assert cases["broken_off"].count("mdsfs: ") == 1 and "the loop left it too soon" in cases["broken_off"]
    (loop,) = mounts[0].stats()["ranks"]
    assert (
        loop["batches"] > 50 * len(LEARNED.keys() & names)
        and loop["wait_seconds"] > 0 < loop["compute_seconds"]
    )


def test_the_other_shapes_of_loader(tmp_path, mount, fuse):
    _, mounts = check_cases(tmp_path, harness.PYTHON, mount, ANY_VERSION)
    assert mounts[1].stats()["ranks"][0]["batches"] > 0


# An unmodified script, but for staying until the predictor has retired, however busy the machine is. It loads
# on a thread, and its sampler needs OpenMP's threads, which a forked child lacks.
TRAIN = """
import atexit, concurrent.futures, os, sys, threading, time, torch, torchvision
atexit.register(lambda: open("exits", "a").write("x"))
torch.set_num_threads(2)
dataset = torchvision.datasets.ImageFolder(sys.argv[1], torchvision.transforms.ToTensor())

def order():
    for index in torch.randperm(len(dataset)).tolist():
        yield index + int(torch.zeros(100_000).sum()) if index % 20 == 0 else index

def train():
    torch.zeros(100_000).sum()
    for step, batch in enumerate(torch.utils.data.DataLoader(dataset, 4, sampler=order())):
        if step == 0 and sys.argv[2] == "hooked":
            for child in open(f"/proc/self/task/{threading.get_native_id()}/children").read().split():
                while open(f"/proc/{child}/comm").read() != "sleep\\n":
                    time.sleep(0.01)
    return step

step = concurrent.futures.ThreadPoolExecutor().submit(train).result()
print(step, os.getxattr(sys.argv[1], "user.mdsfs.misses").decode())
"""


@pytest.mark.parametrize("options", [(), ("--no-fuse",)], ids=["fuse", "preload"])
def test_mdsfs_run_hooks_an_unmodified_script(tmp_path, options, request):
    if not options:
        request.getfixturevalue("fuse")
    source = harness.make_images(tmp_path / "data", per_class=25, side=4)
    launcher = ["run", source, "ds", "--no-fill", "--cache-dir", tmp_path / "cache", *options, "--"]
    result = harness.mdsfs(*launcher, harness.PYTHON, "-c", TRAIN, "ds", "hooked", cwd=tmp_path)
    step, misses = map(int, result.stdout.split())
    assert step == 24 and misses <= 5
    assert (tmp_path / "exits").read_text() == "x"
    assert (
        result.stderr.count(f"learned the order by running the sampler ahead, and the files {SAMPLES}") == 1
    )


def test_seeded_samples_repeat_from_run_to_run_and_never_within_one(tmp_path):
    """On local data, with no mount."""
    launcher = ["run", "--quiet", "--seed-samples", "--"]
    harness.mdsfs(*launcher, harness.PYTHON, SCRIPTS / "seeding.py", timeout=200)
    refused = harness.mdsfs("run", "--seed-samples", "--no-hook", "--", "true", check=False)
    assert refused.returncode and "--seed-samples needs the hook" in refused.stderr


NAMES_NO_MOUNT = """
import os, sys
from mdsfs._hook.channel import fork_budget
from mdsfs._hook.watch import Watch

fork_budget.share = float("inf")
watch = Watch("loader", ([],), 1, True)
watch.begin_pass(1, 0, False)
for count, path in enumerate(sys.stdin, 1):
    path.strip() and open(path.strip()).close()
    watch.drew(1, count, [0], lambda *_: sys.exit("it would fork"))
    print(flush=True)
"""


def test_a_loader_that_names_no_mount_forks_for_its_own_misses_and_not_for_anothers(tmp_path, mount):
    m = mount(harness.write_files(tmp_path / "data", dict.fromkeys("qwerty", b"x")), "--no-fill")
    env = {**os.environ, "PYTHONPATH": PACKAGE["PYTHONPATH"], "MDSFS_LIBRARY": LIBRARY}
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen([harness.PYTHON, "-c", NAMES_NO_MOUNT], env=env, text=True, **pipes) as loader:
        for name in "qwe":
            print(file=loader.stdin, flush=True)
            assert loader.stdout.readline()
            (m.dir / name).read_bytes()
        assert loader.communicate(f"\n{m.dir}/y\n" + "\n" * 2000)[1] == "it would fork\n"


AFTER_A_SLOW_FORK = """
import os, sys
from mdsfs._hook import channel, sandbox, watch
from mdsfs._hook.task import Task

def draw():
    loader.drew(1, 1, [0], lambda *_: Task(None, iter(()), list, None, None, tuple))
    return loader._channel

channel.PATIENCE_SECONDS = 60
channel.fork_budget.spend(1000)
loader = watch.Watch("loader", (sys.argv[1:],), 1, True)
loader.begin_pass(1, 0, False)
assert not draw()
channel.fork_budget._next = 0
watch.Predictor = None
try:
    assert draw(), "it never forks"
finally:
    if sandbox.is_inside:
        loader._channel.send("warning", "")
        os._exit(0)
assert not any(loader._channel.messages()), "a predictor that couldn't start went on with the script"
"""


def test_a_loader_that_begins_after_anothers_slow_fork_gets_its_own_later(tmp_path, mount):
    m = mount(harness.write_files(tmp_path / "data", {"a": b"x"}))
    harness.run(harness.PYTHON, "-c", AFTER_A_SLOW_FORK, m.dir / "a", env=PACKAGE)


SIGNALLED_IN_A_FORK = """
import ctypes, functools, os, signal, threading
import mdsfs
from mdsfs._hook import sandbox

def time_out(*_):
    signal.signal(signal.SIGUSR1, lambda *_: None)
    raise TimeoutError

signal.signal(signal.SIGUSR1, time_out)
os.register_at_fork(after_in_parent=functools.partial(ctypes.CDLL(None).kill, os.getpid(), signal.SIGUSR1))
mdsfs.install()
try:
    sandbox.fork([]) or os._exit(0)
except TimeoutError:
    print("raised")
other = threading.Thread(target=lambda: print("forked") if os.fork() else os._exit(0), daemon=True)
other.start()
other.join(60)
"""


def test_a_signal_that_comes_during_a_fork_is_not_lost_and_blocks_no_later_fork():
    assert harness.run(harness.PYTHON, "-c", SIGNALLED_IN_A_FORK, env=PACKAGE).stdout == "raised\nforked\n"


def test_without_libmds_the_run_goes_on(tmp_path, mount):
    m = mount(harness.make_images(tmp_path / "data", side=4))
    env = {"PYTHONPATH": STARTUP, "MDSFS_LIBRARY": tmp_path / "missing.so"}
    result = harness.run(harness.PYTHON, "-c", TRAIN, m.dir, "alone", env=env, cwd=tmp_path)
    assert result.stdout.startswith("15 ")
    assert result.stderr.count("mdsfs: ") == 1 and "can't load libmds" in result.stderr


def test_a_python_that_has_no_use_for_torch_loads_nothing_heavy(torch_python):
    def loaded(env):
        script = "import sys; print(*sys.modules, *sys.path)"
        return set(harness.run(torch_python, "-c", script, env=env).stdout.split())

    added = loaded({"PYTHONPATH": STARTUP}) - loaded({"PYTHONPATH": None})
    ours = {"mdsfs", "mdsfs._hook", "mdsfs._search", "mdsfs._search.opens"}
    assert ours <= added <= {*ours, "__future__", "atexit", "sitecustomize"}


def test_the_users_own_sitecustomize_still_runs(tmp_path):
    env = {"PYTHONPATH": f"{STARTUP}:{tmp_path}"}
    (tmp_path / "sitecustomize.py").write_text("print('mine'); value = 7")
    script = "import sitecustomize; print(sitecustomize.value)"
    assert harness.run(harness.PYTHON, "-B", "-c", script, env=env).stdout == "mine\n7\n"
    (tmp_path / "sitecustomize.py").write_text("import not_installed")
    assert "not_installed" in harness.run(harness.PYTHON, "-B", "-c", "", env=env).stderr


def test_the_package_finds_libmds_beside_itself_or_beside_the_command(tmp_path):
    def found(python_path, path):
        script = "from mdsfs._libmds import library; print(library()._name)"
        env = {"PYTHONPATH": python_path, "PATH": path, "MDSFS_LIBRARY": None}
        return harness.run(harness.PYTHON, "-c", script, env=env).stdout.strip()

    prefix = harness.write_files(tmp_path, {"lib64/libmds.so.0": LIBRARY.read_bytes(), "bin/mdsfs": b""})
    (prefix / "bin/mdsfs").chmod(0o755)
    shutil.copytree(harness.ROOT / "src/python", prefix / "share/mdsfs/python")
    assert found(prefix / "share/mdsfs/python", "") == f"{prefix}/lib64/libmds.so.0"
    assert found(harness.ROOT / "src/python", prefix / "bin") == f"{prefix}/lib64/libmds.so.0"
