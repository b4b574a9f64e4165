"""The wheel that MDSFS_WHEEL names, installed away from the checkout. `./bootstrap check package` runs these."""

import json
import os
import platform
import re
import shutil
import zipfile
from pathlib import Path

import harness
import pytest
from harness import DEV_CACHE, PYTHON, run
from harness.places import PROGRAMS
from harness.stores import Nginx, isolated_environment

WHEEL = Path(os.environ["MDSFS_WHEEL"])
SDK = (DEV_CACHE / "sdk").resolve()
SYSROOT = SDK / f"{platform.machine()}-conda-linux-gnu/sysroot"
PIP = "-m", "pip", "install", "--no-index", "--no-cache-dir", "--no-compile"
CLEAN = {"PYTHONPATH": None, "MDSFS_LIBRARY": None, "LD_LIBRARY_PATH": None, "PATH": "/usr/bin:/bin"}


@pytest.fixture(scope="module")
def venv(tmp_path_factory):
    folder = tmp_path_factory.mktemp("installed") / "my venv"
    run(PYTHON, "-m", "venv", "--without-pip", "--system-site-packages", folder)
    run(folder / "bin/python", *PIP, WHEEL, env=CLEAN)
    return folder


@pytest.fixture
def tree(tmp_path):
    return harness.write_files(tmp_path / "data", {"a/file": b"content\n"})


@pytest.fixture
def old_system(venv, tmp_path):
    """old_system(*mounts) is a prefix under which glibc 2.28 is all there is of a distribution."""
    mounts = [
        *("--ro-bind", SYSROOT / "lib64", "/lib64", "--ro-bind", SYSROOT / "usr/lib64", "/usr/lib64"),
        *("--symlink", "lib64", "/lib", "--proc", "/proc", "--dev", "/dev", "--bind", "/tmp", "/tmp"),
        *("--ro-bind", venv, venv, "--bind", tmp_path, tmp_path, "--chdir", tmp_path),
    ]
    if not shutil.which("bwrap") or run("bwrap", "--bind", "/", "/", "true", check=False).returncode != 0:
        pytest.skip("needs bubblewrap, and the right to make namespaces")
    return lambda *more: ["bwrap", *mounts, *more]


def test_the_installed_manuals_links_lead_to_files(venv):
    manual = venv / "share/doc/mdsfs"
    links = {
        link for page in manual.glob("*.md") for link in re.findall(r"\]\(([\w./-]+)[#)]", page.read_text())
    }
    assert "overview.md" in links and [link for link in links if not (manual / link).exists()] == []


def test_it_has_every_part_and_each_librarys_licence(venv):
    features = run(venv / "bin/mdsfs", "--version").stdout.partition("features:")[2].split()
    assert "+fuse" in features and all(feature.startswith("+") for feature in features)

    licences = venv / "share/doc/mdsfs/licenses"
    listed = dict(
        re.findall(r"^\| (lib\S+) \|.*\((.+)\) \|$", (licences / "README.md").read_text(), re.MULTILINE)
    )
    assert set(listed) == {
        file.name for file in (venv / "libexec/mdsfs").iterdir() if "libmds" not in file.name
    }
    assert all(any((licences / folder).iterdir()) for folder in listed.values())


def test_it_names_no_folder_of_the_machine_that_built_it():
    with zipfile.ZipFile(WHEEL) as wheel:
        assert [name for name in wheel.namelist() if os.fsencode(SDK) in wheel.read(name)] == []


def test_another_python_trains_through_it_on_glibc_2_28(venv, old_system, conda, start, tmp_path):
    """Over HTTPS, with the certificates where RHEL keeps them."""
    images = harness.make_images(tmp_path / "images", per_class=16)
    server = start(Nginx, images, tls=True)
    mounts = [
        *("--ro-bind", server.certificate, "/etc/pki/tls/certs/ca-bundle.crt"),
        *("--ro-bind", conda.parent, conda.parent, "--ro-bind", PROGRAMS, PROGRAMS),
    ]
    env = {**isolated_environment(), **CLEAN, "USER": "somebody"}
    libc = "import os; print(os.confstr('CS_GNU_LIBC_VERSION'))"
    assert run(conda / "python", "-c", libc, prefix=old_system(*mounts)).stdout == "glibc 2.28\n"

    launcher = [venv / "bin/mdsfs", "run", server.url(), "/ds", "--no-fuse", "--"]
    train = conda / "python", PROGRAMS / "train.py"
    through = run(*train, "/ds", prefix=[*old_system(*mounts), *launcher], env=env)
    assert json.loads(through.stdout) == json.loads(run(*train, images).stdout)
    assert "learned the order" in through.stderr


def test_it_finds_debians_certificates(venv, old_system, start, tree):
    server = start(Nginx, tree, tls=True)
    command = venv / "bin/mdsfs", "index", server.url(), "-o", "index"
    trusting = old_system("--ro-bind", server.certificate, "/etc/ssl/certs/ca-certificates.crt")
    run(*command, prefix=trusting, env=isolated_environment())
    assert "certificate" in run(*command, prefix=old_system(), env=isolated_environment(), check=False).stderr


def test_none_of_its_libraries_reaches_the_job(venv, tree, tmp_path):
    script = """if True:
        import json, os, sys, mdsfs
        mdsfs.publish([sys.argv[1] + "/a/file"])
        mapped = {line.split(maxsplit=5)[-1].strip() for line in open("/proc/self/maps")}
        print(json.dumps([sorted(mapped), sys.path, os.environ.get("LD_LIBRARY_PATH")]))"""
    launcher = venv / "bin/mdsfs", "run", tree, tmp_path / "ds", "--no-fuse", "--"
    mapped, path, variable = json.loads(
        run(*launcher, PYTHON, "-c", script, tmp_path / "ds", env=CLEAN).stdout
    )
    ours = {Path(file).name for file in mapped if file.startswith(str(venv))}
    assert ours == {"libmdsfs-preload.so", "libmds.so"}
    assert variable is None and not any(folder.startswith(str(venv)) for folder in path)


def test_the_users_libraries_dont_replace_its_own(venv, tmp_path):
    (tmp_path / "libcrypto.so.3").write_text("not a library")
    run(venv / "bin/mdsfs", "--version", env={"LD_LIBRARY_PATH": tmp_path})


def test_an_ordinary_user_mounts_with_the_systems_fusermount(venv, fuse, start, tree, tmp_path):
    user = start(harness.OrdinaryUser, venv, tmp_path)
    user.give(tmp_path)
    without_preload = "env", "-u", "LD_PRELOAD", "cat", tmp_path / "ds/a/file"
    assert (
        user.run(venv / "bin/mdsfs", "run", tree, tmp_path / "ds", "--", *without_preload).stdout
        == "content\n"
    )


def test_python_and_c_find_libmds_without_the_launcher(venv, tmp_path):
    script = "import mdsfs._libmds as libmds; print(sorted(libmds.sampler_order(3)))"
    assert run(venv / "bin/python", "-c", script, env=CLEAN, cwd=tmp_path).stdout == "[0, 1, 2]\n"

    (tmp_path / "prefix").symlink_to(venv)
    env = {"PKG_CONFIG_PATH": tmp_path / "prefix/lib/pkgconfig"}
    flags = run("pkg-config", "--cflags", "--libs", "libmds", env=env).stdout.split()
    program = "#include <mds.h>\nint main(void) { return *mds_error(); }"
    run("cc", "-xc", "-", *flags, f"-Wl,-rpath,{venv}/lib", "-o", tmp_path / "program", input=program)
    run(tmp_path / "program")


def test_pips_target_folder_works_once_moved_and_through_a_link(tree, tmp_path):
    run(PYTHON, *PIP, "--target", tmp_path / "target", WHEEL, env=CLEAN)
    (tmp_path / "target").rename(tmp_path / "moved")
    (tmp_path / "link").symlink_to("moved/bin/mdsfs")
    launcher = tmp_path / "link", "run", tree, tmp_path / "ds", "--no-fuse", "--"
    script = "import sys, mdsfs; print(mdsfs.publish(sys.argv[1:]), open(sys.argv[1]).read())"
    assert run(*launcher, PYTHON, "-c", script, tmp_path / "ds/a/file", env=CLEAN).stdout.split() == [
        "1",
        "content",
    ]
