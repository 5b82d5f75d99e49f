"""Real servers on the loopback address: SeaweedFS and MLflow, and a proxy that puts faults in front of either."""

import http.client
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

import boto3
import requests
from botocore.config import Config

# Tests look for this marker in everything that a run writes.
S3_SECRET = "marker-s3-secret-5e1f"
S3_KEYS = {
    "AWS_ACCESS_KEY_ID": "test-access-key",
    "AWS_SECRET_ACCESS_KEY": S3_SECRET,
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
}


def free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def until(check, seconds=120):
    """Returns the first true result. Until then, an exception means not yet."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            if result := check():
                return result
        except Exception:
            if time.monotonic() > deadline:
                raise
        assert time.monotonic() <= deadline, f"gave up after {seconds} s"
        time.sleep(0.2)


def alive(pid):
    """One that has ended may wait long for a container's first process to reap it."""
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


class Server:
    """It can be killed, and started again with its data and at its address."""

    def __init__(self, url, command, folder, ready, **variables):
        self.url, self._command, self._folder, self._ready, self._variables = url, command, folder, ready, variables
        self._process = None

    def start(self):
        if self._process:
            return
        with (self._folder / "server.log").open("a") as log:
            options = {"stdout": log, "stderr": log, "env": os.environ | self._variables, "start_new_session": True}
            self._process = subprocess.Popen(self._command, cwd=self._folder, **options)
        until(self._ready, 300)

    def stop(self):
        if process := self._process:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        self._process = None

    @contextmanager
    def running(self):
        try:
            self.start()
            yield self.url
        finally:
            self.stop()


def s3_client(url):
    keys = {key.lower(): S3_KEYS[key] for key in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")}
    settings = Config(retries={"max_attempts": 0}, request_checksum_calculation="when_required")
    return boto3.client("s3", endpoint_url=url, region_name="us-east-1", config=settings, **keys)


def seaweedfs(folder):
    return s3_server(folder).running()


def mlflow_server(folder, s3_url):
    return tracking_server(folder, s3_url).running()


def s3_server(folder):
    """With one bucket, `tests`."""
    names = [f"{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    command = ["weed", "server", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false", "-s3"]
    command += ["-s3.port.iceberg=0", "-volume.max=0", "-master.volumeSizeLimitMB=1024"]
    url = f"http://127.0.0.1:{ports['s3.port']}"
    command += [f"-{name}={port}" for name, port in ports.items()]

    def ready():
        client = s3_client(url)
        if not client.list_buckets().get("Buckets"):
            client.create_bucket(Bucket="tests")
        return client.put_object(Bucket="tests", Key="ready", Body=b"x" * 5000)

    return Server(url, command, folder, ready, **S3_KEYS)


def tracking_server(folder, s3_url):
    """Its artifacts are on S3, and clients reach them directly."""
    (port,) = free_ports(1)
    command = [sys.executable, "-m", "mlflow", "server", "--host=127.0.0.1", f"--port={port}", "--workers=1"]
    command += ["--backend-store-uri=sqlite:///mlflow.db", "--no-serve-artifacts"]
    command += ["--default-artifact-root=s3://tests/mlflow"]
    url = f"http://127.0.0.1:{port}"
    variables = S3_KEYS | {"AWS_ENDPOINT_URL": s3_url, "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    return Server(url, command, folder, lambda: requests.get(f"{url}/health", timeout=5).ok, **variables)


@contextmanager
def serving(answer, tls=None):
    """`answer(method, path, headers, body)` returns the status, the headers and the body."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def respond(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            status, headers, body = answer(self.command, self.path, dict(self.headers), body)
            self.send_response_only(status)
            for name, value in ({"content-length": len(body)} | headers).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)
            self.close_connection = int(headers.get("content-length", 0)) > len(body) and self.command != "HEAD"

        do_GET = do_PUT = do_POST = do_PATCH = do_DELETE = do_HEAD = respond

    class Listener(ThreadingHTTPServer):
        request_queue_size = 128

    with Listener(("127.0.0.1", 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield f"http{'s' * bool(tls)}://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def forward(url, method, path, headers, body):
    connection = http.client.HTTPConnection(urlsplit(url).netloc)
    headers = {key: value for key, value in headers.items() if key.lower() not in ("content-length", "expect")}
    connection.request(method, path, body, headers)
    response = connection.getresponse()
    kept = {key.lower(): value for key, value in response.getheaders() if key.lower() != "transfer-encoding"}
    result = response.status, kept, response.read()
    connection.close()
    return result
