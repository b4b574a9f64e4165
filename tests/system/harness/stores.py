"""Real web servers and a real S3 store, on loopback."""

import hashlib
import hmac
import http.client
import json
import os
import shutil
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import quote

from .commands import Closing, Process, run, wait_for
from .places import CONDA, DEV_CACHE, PYTHON
from .sandbox import no_clouds
from .servers import free_port, is_listening
from .trees import list_files

NGINX = shutil.which("nginx") or shutil.which("/usr/sbin/nginx")
APACHE = shutil.which("apache2") or shutil.which("/usr/sbin/apache2")
APACHE_MODULES = Path("/usr/lib/apache2/modules")
CADDY = shutil.which("caddy") or shutil.which(DEV_CACHE / "bin/caddy")
WEED = CONDA / "bin/weed"

KEY_ID, SECRET = "AKIDMDSFSTESTS", "not/a+real/secret0123456789"
KEYS = {"AWS_ACCESS_KEY_ID": KEY_ID, "AWS_SECRET_ACCESS_KEY": SECRET}


def isolated_environment():
    """Changes, as for run(), that keep a command from the user's own stores, logins and proxies."""
    proxies = [name for name in os.environ if name.lower().endswith("_proxy")]
    return {
        **no_clouds(),
        **dict.fromkeys([*proxies, "CURL_CA_BUNDLE", "SSL_CERT_FILE"]),
        "NETRC": "/nonexistent",
    }


def make_certificate(folder):
    """A self-signed certificate for 127.0.0.1, and its key."""
    certificate, key = Path(folder, "certificate.pem"), Path(folder, "key.pem")
    run(
        *("openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1", "-nodes"),
        *("-subj", "/CN=mdsfs", "-addext", "subjectAltName=IP:127.0.0.1", "-days", "2"),
        *("-keyout", key, "-out", certificate),
    )
    return certificate, key


class _WebServer(Closing):
    scheme = "http"

    def __init__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="mdsfs-web-"))
        self.port = free_port()
        self.process = None

    def url(self, path="", port=None):
        """`port` is a relay's, to go through that."""
        return f"{self.scheme}://127.0.0.1:{port or self.port}/{path}"

    def start(self):
        self.process = Process(*self.command, env=isolated_environment())
        self.process.wait_until(lambda: is_listening(self.port), "the web server")

    def stop(self):
        if self.process:
            self.process.popen.kill()
            self.process.close()
        self.process = None

    def close(self):
        self.stop()
        shutil.rmtree(self.folder, ignore_errors=True)


class Nginx(_WebServer):
    """Lists and serves `root`. `settings` go into its server block, and `shared` into the http block."""

    def __init__(self, root, settings="", shared="", tls=False):
        super().__init__()
        if tls:
            self.scheme = "https"
            self.certificate, key = make_certificate(self.folder)
            settings += f"ssl_certificate {self.certificate}; ssl_certificate_key {key};"
        temporary = "".join(
            f"{kind}_temp_path {self.folder}/{kind};"
            for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        )
        (self.folder / "nginx.conf").write_text(f"""
            daemon off; master_process off; pid {self.folder}/pid; error_log stderr crit;
            events {{ worker_connections 1000; }}
            http {{
                autoindex on; {temporary} {shared}
                log_format brief '$connection $status $body_bytes_sent $request_method $request_uri';
                access_log {self.folder}/access.log brief;
                server {{
                    listen 127.0.0.1:{self.port} {"ssl" if tls else ""};
                    root "{root}"; absolute_redirect off; sendfile on;
                    {settings}
                }}
            }}""")
        self.command = [NGINX, "-p", self.folder, "-c", "nginx.conf"]
        self.start()

    def requests(self):
        """The connection's number, status, bytes sent, method and URI of each request so far, as text."""
        return [line.split(" ", 4) for line in (self.folder / "access.log").read_text().splitlines()]


class Apache(_WebServer):
    """Serves a copy of `root`, because it won't run as root and another user can't read a test's folder."""

    def __init__(self, root, settings=""):
        super().__init__()
        self.folder.chmod(0o755)
        shutil.copytree(root, self.folder / "root")
        run("chmod", "-R", "a+rX", self.folder / "root")
        modules = "".join(
            f"LoadModule {name}_module {APACHE_MODULES}/mod_{name}.so\n"
            for name in ("mpm_event", "authz_core", "autoindex", "dir", "mime", "filter", "deflate")
        )
        (self.folder / "httpd.conf").write_text(f"""{modules}
            Listen 127.0.0.1:{self.port}
            ServerName 127.0.0.1
            User #65534
            Group #65534
            PidFile pid
            ErrorLog error.log
            TypesConfig {os.devnull}
            DocumentRoot root
            Options Indexes
            {settings}
            """)
        self.command = [APACHE, "-d", self.folder, "-f", "httpd.conf", "-DFOREGROUND"]
        self.start()


class CommandServer(_WebServer):
    """Any server's command, in which {address} is where to listen and {folder} one of its own."""

    def __init__(self, *command):
        super().__init__()
        homes = [f"{name}={self.folder}" for name in ("HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME")]
        fields = {"address": f"127.0.0.1:{self.port}", "port": self.port, "folder": self.folder}
        self.command = ["env", *homes, *(str(word).format(**fields) for word in command)]
        self.start()


class PythonServer(_WebServer):
    """python -m http.server, which speaks HTTP/1.0 and ignores Range."""

    def __init__(self, root):
        super().__init__()
        self.command = [PYTHON, "-m", "http.server", "--bind", "127.0.0.1", "--directory", root, self.port]
        self.start()


def signature(secret, method, path, query, headers, region, service="s3", payload=None):
    """Signature Version 4 of a request whose `path` and `query` are canonical, over all of `headers`."""
    stamp, names = headers["x-amz-date"], sorted(headers)
    scope = [stamp[:8], region, service, "aws4_request"]
    lines = [method, path, query, *(f"{name}:{headers[name]}" for name in names), "", ";".join(names)]
    digest = hashlib.sha256(
        "\n".join([*lines, payload or headers["x-amz-content-sha256"]]).encode()
    ).hexdigest()
    key = f"AWS4{secret}".encode()
    for text in [*scope, "\n".join(["AWS4-HMAC-SHA256", stamp, "/".join(scope), digest])]:
        key = hmac.digest(key, text.encode(), "sha256")
    return key.hex()


class Seaweed(Closing):
    """SeaweedFS, which checks signatures. Anyone may read the bucket "public".

    With `storage`, the data is in that many more processes, with `copies` of each object.
    """

    def __init__(self, storage=0, copies=1):
        self.folder = Path(tempfile.mkdtemp(prefix="mdsfs-weed-", dir="/tmp"))  # holds sockets
        self._ports, self._buckets, self.storage, self.gateway = set(), set(), [], None
        self.port, master = self._port(), self._port()
        master_grpc = self._port()
        identities = [
            {
                "name": "tests",
                "credentials": [{"accessKey": KEY_ID, "secretKey": SECRET}],
                "actions": ["Admin"],
            },
            {"name": "anonymous", "actions": ["Read:public", "List:public"]},
        ]
        (self.folder / "s3.json").write_text(json.dumps({"identities": identities}))
        try:
            self.gateway = self._weed(
                "server",
                *("-master.peers=none", "-master.telemetry=false", "-master.volumeSizeLimitMB=1000"),
                *(f"-master.port={master}", f"-master.port.grpc={master_grpc}"),
                f"-master.defaultReplication=00{copies - 1}",
                *(f"-volume={not storage}", "-volume.max=100", "-volume.preStopSeconds=0"),
                *self._port_options("volume."),
                *self._port_options("filer."),
                *("-s3", f"-s3.port={self.port}", f"-s3.port.grpc={self._port()}", "-s3.port.iceberg=0"),
                *("-s3.config=s3.json", "-s3.domainName=localhost"),
                *(f"-{part}.localSocket={self.folder}/{part}.sock" for part in ("filer", "s3")),
            )
            self.gateway.wait_until(lambda: is_listening(master_grpc), "SeaweedFS's master")
            for _ in range(storage):
                self.storage.append(
                    self._weed(
                        "volume",
                        *(f"-master=127.0.0.1:{master}.{master_grpc}", "-max=100", "-preStopSeconds=0"),
                        *self._port_options(""),
                    )
                )
            self.gateway.wait_until(lambda: is_listening(self.port), "SeaweedFS's S3 port")
        except BaseException:
            self.close()
            raise

    def _port(self):
        while (port := free_port()) in self._ports:
            pass
        self._ports.add(port)
        return port

    def _port_options(self, part):
        return [f"-{part}port={self._port()}", f"-{part}port.grpc={self._port()}"]

    def _weed(self, command, *options):
        data = tempfile.mkdtemp(dir=self.folder)
        process = Process(
            *(WEED, "-logtostderr", command, "-ip=127.0.0.1", "-ip.bind=127.0.0.1", f"-dir={data}", *options),
            env={**isolated_environment(), "HOME": self.folder},
            cwd=self.folder,
        )
        process.data = Path(data)
        return process

    def fullest_storage(self):
        """The storage process that holds the most."""
        return max(
            self.storage, key=lambda each: sum(file.stat().st_size for file in each.data.glob("*.dat"))
        )

    def endpoint(self, port=None):
        """`port` is a relay's, to go through that."""
        return f"http://127.0.0.1:{port or self.port}"

    def request(self, method, path, body=b"", **more_headers):
        """Signs and sends one request, and returns its status."""
        path = quote(os.fsencode(f"/{path}"))
        headers = {
            "host": f"127.0.0.1:{self.port}",
            "x-amz-content-sha256": hashlib.sha256(body).hexdigest(),
            "x-amz-date": time.strftime("%Y%m%dT%H%M%SZ", time.gmtime()),
        }
        headers["authorization"] = (
            f"AWS4-HMAC-SHA256 Credential={KEY_ID}/{headers['x-amz-date'][:8]}/us-east-1/s3/aws4_request, "
            f"SignedHeaders={';'.join(headers)}, "
            f"Signature={signature(SECRET, method, path, '', headers, 'us-east-1')}"
        )
        headers.update({name.replace("_", "-"): value for name, value in more_headers.items()})
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)
        try:
            connection.request(method, path, body, headers)
            return connection.getresponse().status
        finally:
            connection.close()

    def put(self, path, body, **headers):
        """Stores BUCKET/KEY. A new master may keep it waiting for 15 s, for storage servers to join."""
        bucket = path.partition("/")[0]
        if bucket not in self._buckets:
            wait_for(lambda: self.request("PUT", bucket) in (200, 409), f"the bucket {bucket}", 60)
            self._buckets.add(bucket)
        wait_for(lambda: self.request("PUT", path, body, **headers) == 200, f"storing {path}", 60)

    def upload(self, root, place):
        """Copies a tree to BUCKET/PREFIX, and returns that as a SOURCE."""

        def put(name):
            self.put(f"{place}/{name}", Path(root, name).read_bytes())

        first, *others = list_files(root)
        put(first)
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(put, others))
        return f"s3://{place}"

    def close(self):
        for process in filter(None, [self.gateway, *self.storage]):
            process.popen.kill()
            process.close()
        for port in self._ports:  # it has no option for where these go
            for socket in Path("/tmp").glob(f"seaweedfs-*-{port}.sock"):
                socket.unlink(missing_ok=True)
        shutil.rmtree(self.folder, ignore_errors=True)
