"""Moves a checkpoint to and from S3 with the store and with `aws s3 cp`, turn about, each in a process of its own."""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import uuid
from pathlib import Path

from turncredit.tracking.store import open_store

# Links stand in for the trainer's writing of its files, which `aws s3 cp` is not charged for either.
UP = """
import os, sys
from turncredit.tracking.store import open_store
with open_store(sys.argv[1]).publish("ours") as folder:
    for file in os.scandir(sys.argv[2]):
        os.link(file.path, folder / file.name)
"""
DOWN = """
import sys
from turncredit.tracking.store import open_store
with open_store(sys.argv[1]).fetch("ours") as folder:
    folder.rename(sys.argv[2])
    folder.mkdir()
"""


def measure(command: list[str]) -> tuple[float, float]:
    """Seconds, and peak memory in MB."""
    os.sync()
    started = time.monotonic()
    _, status, usage = os.wait4(subprocess.Popen(command).pid, 0)
    assert status == 0, command
    return time.monotonic() - started, usage.ru_maxrss * 1024 / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("uri", help="an s3:// prefix to write under")
    parser.add_argument("--megabytes", type=int, default=2048)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    uri = f"{options.uri.rstrip('/')}/{uuid.uuid4().hex}"
    store, results = open_store(uri), {}
    with tempfile.TemporaryDirectory() as name:
        source, copy = Path(name, "source"), Path(name, "copy")
        source.mkdir()
        third = options.megabytes // 3
        for file, megabytes in {"weights": third, "optimiser": options.megabytes - third}.items():
            with (source / f"{file}.safetensors").open("wb") as output:
                output.writelines(os.urandom(2**20) for _ in range(megabytes))
        aws = ["aws", "s3", "cp", "--recursive", "--only-show-errors"]
        tools = {
            "turncredit": ([sys.executable, "-c", UP, uri, source], [sys.executable, "-c", DOWN, uri, copy]),
            "aws s3 cp": ([*aws, source, f"{uri}/aws"], [*aws, f"{uri}/aws", copy]),
        }
        for number in range(1 + options.rounds):  # the first warms the server
            for tool in sorted(tools, reverse=bool(number % 2)):
                for direction, command in zip(("up", "down"), tools[tool], strict=True):
                    results.setdefault((direction, tool), []).append(measure(command))
                subprocess.run(["diff", "--recursive", source, copy], check=True)
                shutil.rmtree(copy)
                store.delete("")
    for (direction, tool), runs in sorted(results.items()):
        seconds, memory = zip(*runs[1:], strict=True)
        spread = f"{min(seconds):.1f} to {max(seconds):.1f}"
        print(f"{direction:<5} {tool:<11} {statistics.median(seconds):5.1f} s ({spread})  {max(memory):4.0f} MB")


if __name__ == "__main__":
    main()
