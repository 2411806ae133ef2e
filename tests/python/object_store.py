"""A temporary S3 server on loopback, and a proxy in front of it that counts requests and injects faults."""

import contextlib
import http.client
import http.server
import itertools
import os
import shutil
import socket
import ssl
import struct
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from harness import wait_until
from postgres import find_free_port
from pyarrow import fs

KEY_ID, SECRET = "skep-test-key", "skep-test-secret"
# The AWS SDK in pyarrow would otherwise query the instance metadata service for the region.
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"


def build_hiveconf_arguments(settings: dict[str, object]) -> list[str]:
    return [argument for key, value in settings.items() for argument in ("--hiveconf", f"{key}={value}")]


class Minio:
    def __init__(self) -> None:
        # MinIO syncs every object, which only costs time here.
        self.directory = Path(
            tempfile.mkdtemp(prefix="skep-minio-", dir="/dev/shm" if Path("/dev/shm").is_dir() else None)
        )
        self.port = find_free_port()
        self.endpoint = f"http://127.0.0.1:{self.port}"
        self._bucket_ids = itertools.count()
        program = shutil.which("minio") or Path(sys.prefix).parent / "minio/bin/minio"
        variables = {"MINIO_ROOT_USER": KEY_ID, "MINIO_ROOT_PASSWORD": SECRET, "HOME": str(self.directory)}
        variables |= {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off", "MINIO_API_ODIRECT": "off"}
        variables["MINIO_DOMAIN"] = "localhost"
        command = [
            str(program),
            "server",
            "--quiet",
            "--address",
            f"127.0.0.1:{self.port}",
            str(self.directory / "data"),
        ]
        self.process = subprocess.Popen(command, env=variables, stdout=subprocess.DEVNULL)
        wait_until(self._is_ready)
        self.files = fs.S3FileSystem(
            access_key=KEY_ID,
            secret_key=SECRET,
            region="us-east-1",
            endpoint_override=self.endpoint,
            allow_bucket_creation=True,
            allow_delayed_open=True,
        )

    def _is_ready(self) -> bool:
        assert self.process.poll() is None, "MinIO has stopped"
        with (
            contextlib.suppress(OSError),
            contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port)) as connection,
        ):
            connection.request("GET", "/minio/health/cluster")
            return connection.getresponse().status == 200
        return False

    def new_bucket(self) -> "Bucket":
        name = f"bucket-{next(self._bucket_ids)}"
        self.files.create_dir(name)
        return Bucket(self, name)

    def remove(self) -> None:
        self.process.kill()
        self.process.wait()
        shutil.rmtree(self.directory)


class Bucket:
    """Reads and writes through pyarrow, and so through Amazon's own client."""

    def __init__(self, server: Minio, name: str) -> None:
        self.server, self.name, self.uri = server, name, f"s3a://{name}"
        #: The arguments that give any `skep` command access to the server's buckets.
        self.arguments = self.get_arguments(server.endpoint)

    def get_arguments(self, endpoint: str) -> list[str]:
        return build_hiveconf_arguments(
            {"fs.s3a.endpoint": endpoint, "fs.s3a.access.key": KEY_ID, "fs.s3a.secret.key": SECRET}
        )

    def list_keys(self, directory: str = "") -> list[str]:
        """Returns the keys of the objects under `directory`, relative to it."""
        base = f"{self.name}/{directory}".rstrip("/")
        entries = self.server.files.get_file_info(fs.FileSelector(base, recursive=True, allow_not_found=True))
        return sorted(info.path[len(base) + 1 :] for info in entries if info.is_file)

    def put(self, key: str, contents: bytes) -> None:
        with self.server.files.open_output_stream(f"{self.name}/{key}", compression=None) as stream:
            stream.write(contents)

    def get(self, key: str) -> bytes:
        with self.server.files.open_input_stream(f"{self.name}/{key}", compression=None) as stream:
            return bytes(stream.read())


class Proxy(http.server.ThreadingHTTPServer):
    """Forwards requests to MinIO. `fault(method, target)` returns None or the fault to inject:

    - `503`, `denied`: the request is rejected;
    - `dropped`: the connection is reset before MinIO sees it;
    - `unanswered`: it is reset after MinIO has processed the request;
    - `cut`: it is closed after half of the response body;
    - `late`: it reaches MinIO a second later;
    - `held`: it reaches MinIO once `release` is set.
    """

    request_queue_size = 256

    def __init__(self, minio: Minio, latency: float = 0, tls: ssl.SSLContext | None = None) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.minio, self.latency = minio, latency
        self.endpoint = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.fault: Callable[[str, str], str | None] = lambda method, target: None
        self.requests: list[tuple[str, str]] = []
        #: The headers of each request, with lower-case names.
        self.request_headers: list[dict[str, str]] = []
        self.lock, self.release = threading.Lock(), threading.Event()
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def handle_error(self, request: Any, client_address: Any) -> None:
        """Ignores connection errors, because the tests kill clients deliberately."""


class _Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Proxy

    def relay(self) -> None:
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        with self.server.lock:
            self.server.requests.append((self.command, self.path))
            self.server.request_headers.append({name.lower(): value for name, value in self.headers.items()})
            fault = self.server.fault(self.command, self.path)
        time.sleep(1 if fault == "late" else self.server.latency)
        if fault == "held":
            self.server.release.wait()
        if fault == "dropped":
            return self.reset()
        if fault in ("503", "denied"):
            status, code = (503, "SlowDown") if fault == "503" else (403, "AccessDenied")
            # Real stores also include the access key ID in error messages.
            text = f"<Error><Code>{code}</Code><Message>Not for {KEY_ID}</Message></Error>".encode()
            return self.send_reply(status, [("Content-Length", str(len(text)))], text)
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.server.minio.port)) as minio:
            minio.request(self.command, self.path, body, dict(self.headers))
            response = minio.getresponse()
            text = response.read()
        if fault == "unanswered" or (fault == "cut" and not text):
            return self.reset()
        headers = [pair for pair in response.getheaders() if pair[0] not in ("Transfer-Encoding", "Content-Length")]
        self.close_connection = fault == "cut"
        sent = text[: len(text) // 2] if fault == "cut" else text
        self.send_reply(response.status, [*headers, ("Content-Length", str(len(text)))], sent)

    do_GET = do_PUT = do_POST = do_DELETE = relay

    def send_reply(self, status: int, headers: list[tuple[str, str]], body: bytes) -> None:
        self.send_response_only(status)
        for name, value in headers:
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def reset(self) -> None:
        self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.close_connection = True
