"""Tries every way to change ./ds, and fails unless each is refused as a read-only file system would."""

import errno
import mmap
import os
import stat
import tempfile
from ctypes import c_void_p, create_string_buffer
from pathlib import Path

from calls import FILE, call


def refused(causes, function, *arguments, **settings):
    try:
        function(*arguments, **settings)
    except OSError as error:
        assert errno.errorcode[error.errno] in causes, (function, arguments, error)
    else:
        raise AssertionError(f"{function}{arguments} worked")


def change(file):
    refused("EROFS", os.chmod, file, 0o777)
    refused("EROFS", os.chown, file, os.getuid(), -1)
    refused("EROFS", os.utime, file, (1, 1))
    refused("EROFS", os.setxattr, file, "user.x", b"x")
    refused("EROFS", os.removexattr, file, "user.x")
    refused("EROFS EINVAL", os.truncate, file, 1)


def write(path):
    for flags in (
        os.O_WRONLY,
        os.O_RDWR,
        os.O_RDONLY | os.O_TRUNC,
        os.O_WRONLY | os.O_CREAT | os.O_APPEND,
    ):
        refused("EROFS", os.open, path, flags)
    refused("EROFS", call, "fopen", path, "r+", returns=c_void_p)
    refused("EROFS", call, "creat", path, 0o644)
    change(path)


def create(path):
    refused("EROFS", open, path, "w")
    refused("EROFS", os.mkdir, path)
    refused("EROFS", os.mkfifo, path)
    refused("EROFS", os.symlink, "x", path)
    refused("EROFS", call, "mkstemp", create_string_buffer(path.encode() + b"XXXXXX"))


def main():
    content = Path(FILE).read_bytes()
    fd = os.open(FILE, os.O_RDONLY)
    for path in (
        FILE,
        "to-file",
        f"/proc/self/fd/{fd}",
        f"/dev/fd/{fd}",
        f"/proc/{os.getpid()}/fd/{fd}",
    ):
        write(path)
    write(os.path.realpath(f"/proc/self/fd/{fd}"))
    change(fd)
    change(os.dup(fd))
    refused("EBADF", os.write, fd, b"x")
    refused("EACCES", mmap.mmap, fd, 0)
    refused(
        "EROFS",
        call,
        "freopen",
        None,
        "w",
        call("fopen", FILE, "r", returns=c_void_p),
        returns=c_void_p,
    )
    refused("EXDEV", call, "linkat", -100, f"/proc/self/fd/{fd}", -100, "hard", 0x400)

    create("ds/new")
    create("link/new")
    refused("EEXIST", os.mkdir, "link/deep/")
    refused("EXDEV", os.rename, "beside", "link/new")
    refused("EROFS", os.unlink, FILE)
    refused("EROFS", os.rmdir, "ds/empty folder")
    refused("EROFS", os.rename, FILE, "ds/new")
    refused("EXDEV", os.rename, FILE, "new")
    refused("EXDEV", os.rename, "beside", "ds/new")
    refused("EXDEV", os.link, FILE, "new")
    refused("EEXIST", os.mkdir, "ds/deep")
    refused("EEXIST", open, FILE, "x")
    refused("ENOENT", open, "ds/absent/new", "w")
    refused("EISDIR", open, "ds/deep", "w")
    refused("EROFS", tempfile.TemporaryFile, dir="ds")
    assert not os.access(FILE, os.W_OK)
    assert os.statvfs("ds").f_flag & os.ST_RDONLY

    os.chdir("ds/deep")
    create("new")
    refused("EROFS", os.mkdir, "new", dir_fd=os.open(".", os.O_RDONLY))
    os.mkdir("../../made")
    Path("../../made/file").write_text("outside")
    os.rename("../../made/file", "../../made/renamed")
    template = create_string_buffer(b"../../made/XXXXXX")
    assert stat.S_ISREG(os.fstat(call("mkstemp", template)).st_mode)
    os.unlink(template.value)
    os.chdir("../..")
    assert os.listdir("made") == ["renamed"]
    assert Path(FILE).read_bytes() == content


if __name__ == "__main__":
    main()
