"""The check of the layers objects to each kind of wrong include, and to nothing else."""

import shutil

import harness
import pytest


@pytest.mark.parametrize(
    ("file", "header", "objection"),
    [
        ("src/engine/a.c", "base/mem.h", None),
        ("src/source/s3/a.c", "source/http/client.h", None),
        ("preload/hooks/a.c", "preload/hook.h", None),
        ("src/cmd/a.c", "command-list.h", None),
        ("src/stats/a.c", "report/json.h", "report is not below stats"),
        ("src/cache/a.h", "stats/metrics.h", "stats is not below cache"),
        ("fuse/a.c", "daemon/daemon.h", "daemon is not below fuse"),
        ("src/source/http/a.c", "source/web/site.h", "source/web is not below source/http"),
        ("src/archive/tar/a.c", "archive/zip/zip.h", "archive/zip is not below archive/tar"),
        ("src/base/a.c", "../cmd/command.h", "../cmd is not below base"),
        ("preload/hooks/a.c", "cache/cache.h", "preload may include only abi, base, client"),
        ("src/libmds/a.c", "io/loop.h", "libmds may include only abi, base, client"),
        ("src/source/new/a.c", "base/mem.h", "give source/new a place"),
    ],
)
def test_includes_must_point_down(tmp_path, file, header, objection):
    harness.write_files(tmp_path, {file: f'#include "{header}"\n'.encode(), "tests/layers.py": b""})
    script = shutil.copy(harness.ROOT / "tests/layers.py", tmp_path / "tests")
    result = harness.run(harness.PYTHON, "-S", script, check=False)
    assert result.returncode == bool(objection), result.stderr
    assert not objection or (result.stderr.startswith(file) and objection in result.stderr)
