"""A tree that needs nothing of the machine but glibc 2.28.

It is built with the SDK, a conda-forge environment that bootstrap makes: a compiler, glibc 2.28's headers, and the
libraries. Those are copied into the tree, where only the commands look for them.
"""

from __future__ import annotations

import json
import os
import platform
import re
import shutil
from pathlib import Path

from tree import LIBRARIES, ROOT, configure, install, run

GLIBC = 2, 28
GLIBC_LIBRARY = re.compile(r"(ld-linux[\w-]*|libc|libm|libdl|librt|libpthread|libresolv)\.so\.\d+")
MACHINE = platform.machine()
# Under its own name, manylinux's rules take it for the system's, which is older.
RENAMED = {"libstdc++.so.6": "libstdc++-mdsfs.so.6"}
COMMON_LICENCES = Path("/usr/share/common-licenses")


class Sdk:
    def __init__(self, prefix: Path) -> None:
        self.prefix = prefix
        self.patchelf = prefix / "bin/patchelf"
        self.packages = [json.loads(file.read_text()) for file in prefix.glob("conda-meta/*.json")]

    def tool(self, name: str) -> Path:
        return self.prefix / f"bin/{MACHINE}-conda-linux-gnu-{name}"

    def needed(self, file: Path) -> list[str]:
        """The libraries that `file` names, glibc's aside."""
        return [
            name
            for name in run(self.patchelf, "--print-needed", file).split()
            if not GLIBC_LIBRARY.fullmatch(name)
        ]


def build(sdk: Sdk, work: Path, tree: Path) -> None:
    """Compiles in work/build, and makes `tree`."""
    unarr = _borrow_unarr(work / "unarr")
    parts = re.findall(r"^MDSFS_OPTIONAL\(\[(\w+)", (ROOT / "configure.ac").read_text(), re.MULTILINE)
    libraries = sdk.prefix / "lib"
    configure(
        work / "build",
        "--enable-werror",
        *(f"--with-{part}" for part in parts),
        f"CC={'ccache ' if shutil.which('ccache') else ''}{sdk.tool('gcc')}",
        "CFLAGS=-O2 -fstack-protector-strong",
        f"CPPFLAGS=-isystem {sdk.prefix}/include",
        f"LDFLAGS=-L{libraries} -Wl,-rpath-link,{libraries} -Wl,-z,relro",
        "LIBS=",
        "PKG_CONFIG_PATH=",
        f"PKG_CONFIG_LIBDIR={libraries}/pkgconfig",
        "UNARR_CFLAGS=-I../unarr",  # the full path may have a space
        "UNARR_LIBS=../unarr/libunarr.so",
    )
    install(work / "build", tree)

    commands, guests = _files(tree / "bin"), _files(tree / LIBRARIES)
    carried = _carry(sdk, commands, [libraries, unarr], tree / LIBRARIES)
    for file in commands + _files(tree / LIBRARIES):
        run(sdk.tool("strip"), "--strip-debug" if file in commands + guests else "--strip-unneeded", file)
        _forget_prefix(sdk, file)
        _check_glibc(sdk, file)
    # RPATH rather than RUNPATH, which the LD_LIBRARY_PATH of a cluster's modules would override.
    for command in commands:
        run(sdk.patchelf, "--force-rpath", "--set-rpath", f"$ORIGIN/../{LIBRARIES}", command)
    for guest in guests:
        run(sdk.patchelf, "--remove-rpath", guest)
        if sdk.needed(guest):
            raise SystemExit(
                f"{guest.name} would bring {', '.join(sdk.needed(guest))} into the training process"
            )
    _rename(sdk, tree / LIBRARIES)
    _add_licences(sdk, carried, tree / "share/doc/mdsfs/licenses")


def _files(folder: Path) -> list[Path]:
    return sorted(file for file in folder.iterdir() if not file.is_symlink())


def _borrow_unarr(folder: Path) -> Path:
    """conda-forge has no libunarr. The system's is copied to a folder of its own, away from the system's glibc."""
    folder.mkdir(parents=True, exist_ok=True)
    libraries, headers = (
        Path(run("pkg-config", f"--variable={name}", "libunarr").strip()) for name in ("libdir", "includedir")
    )
    for file in [headers / "unarr.h", *libraries.glob("libunarr.so*")]:
        shutil.copy2(file, folder)
    return folder


def _carry(sdk: Sdk, commands: list[Path], places: list[Path], folder: Path) -> list[Path]:
    """Copies what the commands need, and what that needs, into `folder`. Returns the originals."""
    carried: dict[str, Path] = {}
    waiting = list(commands)
    while waiting:
        for name in set(sdk.needed(waiting.pop())) - set(carried):
            found = [place / name for place in places if (place / name).exists()]
            if not found:
                raise SystemExit(f"the SDK has no {name}; add its package to SDK_PACKAGES in bootstrap")
            carried[name] = found[0]
            waiting.append(found[0])
            shutil.copyfile(found[0], folder / name)
    return sorted(carried.values())


def _rename(sdk: Sdk, folder: Path) -> None:
    for old, new in RENAMED.items():
        run(sdk.patchelf, "--set-soname", new, (folder / old).rename(folder / new))
        for file in _files(folder):
            if old in sdk.needed(file):
                run(sdk.patchelf, "--replace-needed", old, new, file)


def _forget_prefix(sdk: Sdk, file: Path) -> None:
    """Libraries look under the SDK for certificates, settings, plug-ins and fusermount3. On another machine that
    folder may be anyone's, so it becomes a path of the same length that can't exist."""
    prefix = os.fsencode(sdk.prefix)
    file.write_bytes(file.read_bytes().replace(prefix, b"/dev/null".ljust(len(prefix), b"/")))


def _check_glibc(sdk: Sdk, file: Path) -> None:
    for version in re.findall(
        r"Name: GLIBC_(\S+)", run(sdk.tool("readelf"), "-VW", file, env={"LC_ALL": "C"})
    ):
        if not version[0].isdigit() or tuple(map(int, version.split("."))) > GLIBC:
            raise SystemExit(f"{file.name} needs GLIBC_{version}; build the packages on Debian 12")


def _add_licences(sdk: Sdk, carried: list[Path], folder: Path) -> None:
    lines = ["| Library | Package | Licence |", "|---|---|---|"]
    for library in carried:
        if library.name.startswith("libunarr."):
            name, licence = "unarr", "LGPL-3.0"
            origin = run(
                "dpkg-query", "-W", "-f", "Debian's ${source:Package} ${source:Version}", "libunarr-dev"
            )
            texts = [Path("/usr/share/doc/libunarr-dev/copyright")]
        else:
            package = next(each for each in sdk.packages if f"lib/{library.name}" in each["files"])
            name, licence = package["name"], package["license"]
            origin = f"conda-forge's {name} {package['version']} {package['build']}"
            texts = list(
                filter(Path.is_file, Path(package["extracted_package_dir"], "info/licenses").rglob("*"))
            )
            texts += [sdk.prefix / file for file in package["files"] if file.startswith("share/licenses/")]
        if not texts:
            raise SystemExit(f"can't find the licence of {name}; delete {sdk.prefix}, and try again")
        # Packages under these terms only refer to the texts.
        texts += [COMMON_LICENCES / text for text in ("GPL-3", "LGPL-3") if text in licence]
        (folder / name).mkdir(parents=True, exist_ok=True)
        for text in texts:
            shutil.copyfile(text, folder / name / text.name)
        lines.append(f"| {RENAMED.get(library.name, library.name)} | {origin} | [{licence}]({name}) |")
    (folder / "README.md").write_text(
        f"# Libraries in {LIBRARIES}\n\n"
        "Each is its distributor's binary, with symbols and built-in paths removed. The distributor has its source.\n"
        "They are linked dynamically, so you can replace any with a build of your own.\n\n"
        + "\n".join(lines)
        + "\n"
    )
