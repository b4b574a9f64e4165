"""record.py CHECKOUT NAME: records what a release stores in NAME.tar.xz, and adds what it offers to interface.json.

CHECKOUT is that release, built in CHECKOUT/build. test_releases.py holds every later build to the record, so run
this once for each release, and never again for an old one.
"""

import json
import os
import random
import shlex
import shutil
import sys
import tempfile
from pathlib import Path

if __name__ == "__main__":
    os.environ["MDSFS_BUILD"] = f"{sys.argv[1]}/build"
    sys.path.insert(0, str(Path(__file__).parents[1]))

import harness
from stored import interface

HERE = Path(__file__).resolve().parent
FORMATS = "tar", "zip", "parquet", "lmdb", "msgpack"
# Each folder of the server, with how it is mounted. All but the first show the tree `data`.
SOURCES = {"loose": [], **{name: ["--unpack"] for name in (*FORMATS, "gzip", "deflate")}}


def source(root, name):
    """Its name is the same wherever `root` is, so that a cache or an index of it can move."""
    server = f"sh -c 'exec {harness.SFTP_SERVER} -d {root}/server'"
    return f"host:{name}", "--ssh-command", server, *SOURCES[name]


def make_sources(root):
    generator = random.Random(0)
    names = [f"train/{kind}/{number}.jpg" for kind in ("cat", "dog", "猫") for number in range(4)]
    files = {name: generator.randbytes(generator.randint(1, 600)) for name in [*names, "val/cat/0.jpg"]}
    data = harness.write_files(root / "data", {**files, "val/empty": b"", "a b\n": b"odd"})
    (data / "val/nothing").mkdir()
    server = root / "server"
    shutil.copytree(data, server / "loose")
    (server / "loose/large").write_bytes(
        generator.randbytes(251) * 17_000
    )  # over 4 MiB, so cached by the block
    for name in FORMATS:
        harness.mdsfs("pack", data, server / name, "--format", name, "--shard-size=3K")
    for name, kind in ("gzip", "gztar"), ("deflate", "zip"):
        shutil.make_archive(server / name / "all", kind, data)


def store(root):
    (root / "indexes").mkdir()
    for name in SOURCES:
        harness.mdsfs("index", *source(root, name), "-o", root / "indexes" / name)
        with harness.Mount(*source(root, name), cache=root / "cache") as mount:
            mount.command("warm")
    if "changes" in harness.mdsfs("--help").stdout:
        changed = shutil.copytree(root / "server/loose", root / "changed")
        script = "echo new >train/new; echo more >>train/cat/0.jpg; rm large train/dog/1.jpg; mv val test"
        harness.run("sh", "-ec", script, cwd=changed)
        with harness.Mount(*source(root, "loose"), "--writable", "--changes-dir", root / "changes") as mount:
            harness.run("sh", "-ec", script, cwd=mount.dir)


def keep_clients(checkout, root):
    """libmds may be linked statically, and the Python package installed apart, so both meet later mounts."""
    build = checkout / "build"

    def variable(text):
        return shlex.split(
            harness.run("make", "-s", f"--eval=show: ; @echo {text}", "show", cwd=build).stdout
        )

    flags = [flag for flag in variable("$(libmds_la_CPPFLAGS)") if not flag.startswith("-I/")]
    files = [f"../{name}" for name in variable("$(libmds_la_SOURCES)") if name.endswith(".c")]
    for name in set(harness.run("cc", "-MM", *flags, *files, cwd=build).stdout.split()):
        if name.endswith((".c", ".h")):
            target = root / "libmds" / (build / name).resolve().relative_to(checkout)
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(build / name, target)
    (root / "libmds/build/arguments").write_text(shlex.join([*flags, *files]))
    shutil.copytree(checkout / "src/python/mdsfs", root / "python/mdsfs", ignore=lambda *_: ["__pycache__"])


def compile_program(root, output, *library):
    """Against the release's header."""
    flags = "-I", root / "libmds/src", "-o", output
    harness.run("cc", *flags, HERE / "program.c", *library, cwd=root / "libmds/build")
    return output


def add_interface(root, scratch):
    program = compile_program(root, scratch / "program", harness.BUILD / ".libs/libmds.so")
    facts = interface.recorded() if interface.RECORD.exists() else {}
    with harness.Mount(*source(root, "loose")) as mount:
        for topic, found in interface.observe(mount, program, root / "python").items():
            facts[topic] = facts.get(topic, set()) | found
    lines = [f"{json.dumps(topic)}: {json.dumps(sorted(facts[topic]))}" for topic in sorted(facts)]
    interface.RECORD.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def main(checkout, name):
    with harness.Sandbox(), tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch, "release")
        make_sources(root)
        store(root)
        keep_clients(Path(checkout).resolve(), root)
        add_interface(root, Path(scratch))
        harness.run("tar", "--xattrs", "--sort=name", "-cJf", HERE / f"{name}.tar.xz", "-C", root, ".")


if __name__ == "__main__":
    main(*sys.argv[1:])
