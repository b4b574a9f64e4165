"""stores.py as fixtures, for the tests of the HTTP and S3 sources."""

import functools
from pathlib import Path

import pytest

from . import stores
from .commands import mdsfs


@pytest.fixture(scope="session")
def http_support():
    if "http" not in mdsfs("--version").stdout.replace("-http", ""):
        pytest.skip("built without HTTP")


@pytest.fixture
def nginx(start):
    """nginx(root, settings) is a running stores.Nginx."""
    if not stores.NGINX:
        pytest.skip("needs nginx")
    return functools.partial(start, stores.Nginx)


def _environment(source, options, changes):
    """No test may fall back on AWS's own address."""
    named = "--endpoint" in options or "AWS_ENDPOINT_URL" in changes
    assert named or not source.startswith("s3:"), "name a loopback endpoint"
    return {**stores.isolated_environment(), **changes}


@pytest.fixture
def web_mount(request, mount, http_support):
    """Like mount, but out of reach of the user's own stores, logins and proxies.

    It has several threads in a test that is marked `threads`, and otherwise one, whatever the machine.
    """
    threads = f"--threads={4 if request.node.get_closest_marker('threads') else 1}"

    def make(source, *options, env=None, **settings):
        return mount(source, threads, *options, env=_environment(source, options, env or {}), **settings)

    return make


@pytest.fixture
def refusal(tmp_path, http_support):
    """refusal(source, *options) is the one line with which listing that source fails."""

    def refuse(source, *options, env=None):
        command = ["index", source, "-o", tmp_path / "refused", *options]
        result = mdsfs(*command, env=_environment(source, options, env or {}), check=False, timeout=30)
        assert result.returncode in (1, 2) and result.stderr.count("\n") == 1, result
        return result.stderr

    return refuse


@pytest.fixture
def assert_hidden(sandbox, tmp_path):
    """assert_hidden(secret, mounted): it is in no command line, log, statistic, report or cache file."""

    def check(secret, mounted):
        mounted.command("report", "-o", tmp_path / "report.html")
        files = [Path(f"/proc/{pid}/cmdline") for pid in sandbox.processes()]
        assert files
        files += [Path("/proc/mounts"), mounted.log_path, tmp_path / "report.html", *mounted.cache.rglob("*")]
        for path in files:
            assert secret not in str(path)
            assert not path.is_file() or secret.encode() not in path.read_bytes(), path
        assert secret not in mounted.xattr("stats") + mounted.result.stdout + mounted.result.stderr

    return check
