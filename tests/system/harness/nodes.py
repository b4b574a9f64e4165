"""Machines of a cluster, as network namespaces on this one, and an NFS server for them."""

import ctypes
import fcntl
import os
import shutil
import socket
import struct
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from .commands import Closing, Process, run
from .relay import Relay
from .servers import free_port, is_listening

CLONE_NEWNET, SIOCSIFFLAGS, IFF_UP = 0x40000000, 0x8914, 1
GANESHA = shutil.which("ganesha.nfsd")


class Node(Closing):
    """A network of its own, in which only `ports` answer: they lead to the same ports of our loopback.

    Commands run there under self.prefix. Raises PermissionError where no namespace can be made.
    """

    def __init__(self, *ports):
        # A namespace is a property of a thread, so this one ends with the pool.
        with ThreadPoolExecutor(1) as pool:
            self._namespace, listeners = pool.submit(self._enter, ports).result()
        self.prefix = ["nsenter", f"--net=/proc/{os.getpid()}/fd/{self._namespace}"]
        self.links = {port: Relay(port, listener=listener) for port, listener in zip(ports, listeners)}
        for listener in listeners:
            listener.close()

    @staticmethod
    def _enter(ports):
        if ctypes.CDLL(None).unshare(CLONE_NEWNET) != 0:
            raise PermissionError("needs root, to make network namespaces")
        with socket.socket() as any_socket:
            fcntl.ioctl(any_socket, SIOCSIFFLAGS, struct.pack("16sh22x", b"lo", IFF_UP))
        listeners = [socket.create_server(("127.0.0.1", port), backlog=4096) for port in ports]
        return os.open("/proc/thread-self/ns/net", os.O_RDONLY), listeners

    def close(self):
        for link in self.links.values():
            link.close()
        os.close(self._namespace)


class NfsServer(Closing):
    """nfs-ganesha, serving a folder of its own over NFSv4 on loopback."""

    @staticmethod
    def obstacle():
        """Why this machine can't serve and mount NFS, or None."""
        if "nfs4" not in Path("/proc/filesystems").read_text().split():
            return "needs NFS in the kernel; if it is a module, run modprobe nfsv4"
        if not GANESHA or not shutil.which("mount.nfs", path="/sbin:/usr/sbin"):
            return "needs nfs-ganesha-vfs and nfs-common"
        return None if os.geteuid() == 0 else "needs root, to mount NFS"

    def __init__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="mdsfs-nfs-"))
        self.export, self.port, self._mounts = self.folder / "export", free_port(), []
        self.export.mkdir()
        (self.folder / "ganesha.conf").write_text(f"""
            NFS_CORE_PARAM {{
                Bind_addr = 127.0.0.1; NFS_Port = {self.port}; Protocols = 4;
                Enable_NLM = false; Enable_RQUOTA = false;
            }}
            NFSv4 {{
                Graceless = true; Only_Numeric_Owners = true; UseGetpwnam = true; RecoveryRoot = {self.folder};
            }}
            EXPORT {{
                Export_Id = 1; Path = {self.export}; Pseudo = /tier; Protocols = 4; Transports = TCP;
                Access_Type = RW; Squash = No_Root_Squash; SecType = sys; FSAL {{ Name = VFS; }}
            }}""")
        options = ["-F", "-f", self.folder / "ganesha.conf", "-L", "STDERR", "-p", self.folder / "pid"]
        self.process = Process(GANESHA, *options)
        try:
            self.process.wait_until(lambda: is_listening(self.port), "nfs-ganesha")
        except BaseException:
            self.close()
            raise

    def mount(self, node):
        """Mounts it through a Node's network, so that each node is a client with caches of its own."""
        folder = Path(tempfile.mkdtemp(dir=self.folder))
        options = f"vers=4.1,port={self.port},soft,nosharecache"
        run("mount", "-t", "nfs", "-o", options, "127.0.0.1:/tier", folder, prefix=node.prefix)
        self._mounts.append(folder)
        return folder

    def close(self):
        for folder in self._mounts:
            run("umount", "--force", "--lazy", folder, check=False)
        self.process.close()
        shutil.rmtree(self.folder, ignore_errors=True)
