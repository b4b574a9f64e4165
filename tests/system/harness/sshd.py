"""A throwaway OpenSSH server on loopback, with its own keys. Neither end reads or writes ~/.ssh."""

import os
import pwd
import shlex
import shutil
import tempfile
from pathlib import Path

from .commands import Closing, Process, run
from .servers import descendants, free_port, kill_all

SSHD = shutil.which("sshd") or "/usr/sbin/sshd"
SFTP_SERVER = "/usr/lib/openssh/sftp-server"
HOST = "remote"


class SshClient:
    """An ssh configuration in which the host "remote" is a Sshd."""

    def __init__(self, config):
        self.config = config
        self.command = ["ssh", "-F", str(config)]
        self.options = ["--ssh-command", shlex.join(self.command)]

    def source(self, path):
        return f"{HOST}:{path}"

    def remote(self, *command):
        """The command line that runs `command` on the server."""
        return [*self.command, HOST, shlex.join(map(str, command))]


class Sshd(SshClient, Closing):
    """Logs in as the user who runs it, and is its own direct client.

    `config_lines` override sshd_config's, as in "MaxSessions 1". `sftp_server` is the subsystem's command.
    """

    def __init__(self, *config_lines, sftp_server="internal-sftp"):
        self.folder = Path(tempfile.mkdtemp(prefix="mdsfs-sshd-"))
        self.folder.chmod(0o711)
        self.port = free_port()
        self.key, self.host_key = self.folder / "key", self.folder / "host_key"
        self.known_hosts = self.folder / "known_hosts"
        self._process = None
        try:
            for key in self.key, self.host_key:
                self.make_key(key)
            self.known_hosts.write_text(f"{HOST} {self.host_key.with_suffix('.pub').read_text()}")
            self._configure(config_lines, sftp_server)
            super().__init__(self.client().config)
            self.start()
        except BaseException:
            self.close()
            raise

    @staticmethod
    def make_key(path):
        """Also replaces one: make_key(sshd.host_key) and restart() change the server's identity."""
        path.unlink(missing_ok=True)
        run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "", "-f", path)

    def _configure(self, config_lines, sftp_server):
        lines = [
            *config_lines,  # sshd keeps the first value of each keyword
            f"ListenAddress 127.0.0.1:{self.port}",
            f"HostKey {self.host_key}",
            f"AuthorizedKeysFile {self.key}.pub",
            f"SetEnv HOME={self.folder}",  # no login scripts
            f"Subsystem sftp {sftp_server}",
            "PidFile none",
            "StrictModes no",
            "UsePAM no",
            "PasswordAuthentication no",
            "KbdInteractiveAuthentication no",
            "PermitUserRC no",
            "DisableForwarding yes",
        ]
        (self.folder / "sshd_config").write_text("\n".join(lines) + "\n")

    def client(self, *config_lines, via=None, user=None):
        """Another way in: with more ssh_config lines, through a Relay, or for an OrdinaryUser."""
        folder = Path(tempfile.mkdtemp(dir=self.folder))
        lines = [
            *config_lines,
            "HostName 127.0.0.1",
            f"Port {(via or self).port}",
            f"User {pwd.getpwuid(os.getuid()).pw_name}",
            f"IdentityFile {shutil.copy(self.key, folder)}",
            "IdentitiesOnly yes",
            "IdentityAgent none",
            f"HostKeyAlias {HOST}",
            f"UserKnownHostsFile {self.known_hosts}",
            "GlobalKnownHostsFile /dev/null",
            "StrictHostKeyChecking yes",
            "UpdateHostKeys no",
            "KexAlgorithms curve25519-sha256",  # the default costs a tenth of a second a login
        ]
        (folder / "config").write_text("\n".join(lines) + "\n")
        if user:
            user.give(folder)
        return SshClient(folder / "config")

    def start(self):
        if os.geteuid() == 0:
            os.makedirs("/run/sshd", 0o755, exist_ok=True)  # the empty folder that root's sshd insists on
        log = self.folder / "log"
        log.write_text("")
        self._process = Process(SSHD, "-D", "-E", log, "-f", self.folder / "sshd_config")
        self._process.wait_until(lambda: "Server listening" in self.log(), "sshd to listen")

    def log(self):
        """Since the last start."""
        return (self.folder / "log").read_text(errors="replace")

    def logins(self):
        return self.log().count("Accepted ")

    def stop(self):
        """Ends the server and every session."""
        if self._process:
            kill_all([self._process.pid, *descendants(self._process.pid)] if self._process.running() else [])
            self._process.close()
            self._process = None

    def restart(self):
        self.stop()
        self.start()

    def close(self):
        self.stop()
        shutil.rmtree(self.folder, ignore_errors=True)
