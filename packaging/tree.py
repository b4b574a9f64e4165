"""Runs configure and make, and gives the installed tree that every package is made from."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
VERSION = re.findall(r"AC_INIT\(\[mdsfs\], \[(.+?)\]", (ROOT / "configure.ac").read_text())[0]
# Not under lib, which `pip install --target` drops.
LIBRARIES = "libexec/mdsfs"


def run(*command: object, cwd: Path | None = None, env: dict[str, str] | None = None) -> str:
    """Returns the standard output."""
    arguments = list(map(str, command))
    if not shutil.which(arguments[0]):
        raise SystemExit(f"{arguments[0]} is missing; docs/install.md lists what a build needs")
    done = subprocess.run(
        arguments, cwd=cwd, env={**os.environ, **(env or {})}, stdout=subprocess.PIPE, text=True
    )
    if done.returncode != 0:
        raise SystemExit(f"{done.stdout}{arguments[0]} failed")
    return done.stdout


def template(name: str, **values: object) -> str:
    """A file of this folder, with @VERSION@ and each @NAME@ in `values` filled in."""
    text = (ROOT / "packaging" / name).read_text()
    return re.sub(r"@([A-Z0-9]+)@", lambda found: str({"VERSION": VERSION, **values}[found[1]]), text)


def configure(build: Path, *options: str) -> None:
    """Leaves a folder alone that is already configured with these options."""
    arguments = ["-q", "--prefix=/usr", f"--libdir=/usr/{LIBRARIES}", "--disable-static", *options]
    record = build / "configured-with"
    if not (ROOT / "configure").exists():
        run("autoreconf", "-i", cwd=ROOT)
    if record.exists() and record.read_text() == repr(arguments):
        return
    shutil.rmtree(build, ignore_errors=True)
    build.mkdir(parents=True)
    (build / "source").symlink_to(ROOT)  # Automake refuses a path with a space
    run("sh", "source/configure", *arguments, cwd=build)
    record.write_text(repr(arguments))


def install(build: Path, tree: Path) -> None:
    """Makes `tree`, which works wherever it is, from any configured folder."""
    make = ["make", "-s", "--no-print-directory", f"-j{len(os.sched_getaffinity(0))}"]
    shown = run(*make, "--eval=show: ; @echo '$(prefix)'; echo '$(libdir)'", "show", cwd=build)
    prefix, libdir = map(Path, shown.splitlines()[-2:])
    libraries = libdir.relative_to(prefix)
    settings = ["noinst_PROGRAMS=", "PYTHON_PATH_FILE=true", "LIBTOOLFLAGS=--no-warn"]
    if libraries == Path(LIBRARIES):
        settings += [f"pkglibdir={libdir}"]
    with tempfile.TemporaryDirectory() as staged:
        run(*make, "install", f"DESTDIR={staged}", *settings, cwd=build)
        shutil.move(f"{staged}{prefix}", tree)
    for archive in tree.rglob("*.la"):
        archive.unlink()
    shutil.copy(ROOT / "LICENSE", tree / "share/doc/mdsfs")
    _expose_libmds(tree, libraries)


def _expose_libmds(tree: Path, libraries: Path) -> None:
    """Puts it in lib, where compilers look, with a pkg-config file that moves with the tree."""
    old = tree / libraries / "pkgconfig"
    text = (old / "libmds.pc").read_text()
    shutil.rmtree(old)
    for name, value in (
        ("prefix", "${pcfiledir}/../.."),
        ("libdir", "${prefix}/lib"),
        ("includedir", "${prefix}/include"),
    ):
        text = re.sub(f"(?m)^{name}=.*", f"{name}={value}", text)
    (tree / "lib/pkgconfig").mkdir(parents=True)
    (tree / "lib/pkgconfig/libmds.pc").write_text(text)
    for name in "libmds.so", "libmds.so.0":
        if not (tree / "lib" / name).exists():
            (tree / "lib" / name).symlink_to(".." / libraries / name)
