"""Every hostile program here is bounded by itself too, so a broken sandbox cannot take the machine down."""

import asyncio
import os
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from playing import Played, heard, write_rows
from turncredit.envs import Call
from turncredit.sandbox import Limits, run_python

MIB = 2**20
SMALL = Limits(seconds=0.5, memory_bytes=64 * MIB, output_bytes=10_000, disk_bytes=MIB, files=8)
HOSTILE = {
    "loop": ("import time\nend = time.time() + 20\nwhile time.time() < end: pass", "past the limit"),
    "sleep": ("import time\ntime.sleep(20)", "past the limit"),
    "deaf loop": (
        "import signal, time\nfor s in (14, 15, 24): signal.signal(s, signal.SIG_IGN)\n"
        "end = time.time() + 20\nwhile time.time() < end: pass",
        "past the limit",
    ),
    "fork loop": ("import os\nfor _ in range(5): os.fork()", "PermissionError"),
    "subprocess": ("import subprocess\nsubprocess.run(['true'])", "PermissionError"),
    "exec": ("import os, sys\nos.execv(sys.executable, ['python', '-c', ''])", "PermissionError"),
    "threads": (
        "import threading, time\nthreading.stack_size(2**16)\n"
        "for _ in range(100): threading.Thread(target=time.sleep, args=[2]).start()\ntime.sleep(2)",
        "threads",
    ),
    "memory": ("hog = [bytearray(2**24) for _ in range(100)]", "MemoryError"),
    "output": ("for _ in range(10**6): print('x' * 100)", "bytes of output"),
    "big file": ("open('big', 'wb').write(bytes(2**23))", "files or"),
    "deleted files": (
        "import tempfile, time\nheld = [tempfile.TemporaryFile(buffering=0) for _ in range(9)]\n"
        "for file in held: file.write(bytes(2**19))\ntime.sleep(1)",
        "files or",
    ),
    "shared memory": ("import mmap\nmmap.mmap(-1, 2**20)", "PermissionError"),
    "many files": ("for n in range(1000): open(str(n), 'w').close()", "files or"),
    "raised limit": ("import resource\nresource.setrlimit(resource.RLIMIT_AS, (-1, -1))", "ValueError"),
    "crash": ("import ctypes\nctypes.string_at(0)", "SIGSEGV"),
    "silent exit": ("import os\nos._exit(0)", "before it had finished"),
}


def run(code, limits=SMALL, stdin=""):
    return asyncio.run(run_python(code, stdin, limits))


def test_ordinary_code_works_and_repeats():
    code = """
import asyncio, numpy, random, tempfile, threading
thread = threading.Thread(target=print, args=[input()[::-1]]); thread.start(); thread.join()
asyncio.run(asyncio.sleep(0))
with tempfile.NamedTemporaryFile("w") as file: file.write("scratch")
open("kept", "x").close()
print(numpy.arange(4).sum(), random.random(), {"a", "b", "c"})
"""
    first, second = (run(code, Limits(), "żab\n") for _ in range(2))
    assert first == second and first.error is None and first.stdout.startswith("baż\n6 ")


@pytest.mark.parametrize("name", HOSTILE)
def test_a_hostile_program_is_stopped_and_the_next_one_runs(name):
    code, words = HOSTILE[name]
    ran = run(code)
    assert words in ran.error and len(ran.stdout) <= SMALL.output_bytes
    assert run("print(1)").stdout == "1\n"
    assert not list(Path(tempfile.gettempdir()).glob("turncredit-sandbox-*"))


@pytest.mark.parametrize(
    "code",
    [
        "print(open(path).read())",
        "print(os.listdir(folder))",
        "open(path, 'a').write('x')",
        "os.open(path, os.O_RDONLY | os.O_TRUNC)",
        "os.truncate(path, 0)",
        "os.chmod(path, 0o777)",
        "os.utime(path, (0, 0))",
        "os.remove(path)",
        "os.rename(path, 'mine')",
        "os.link(path, 'mine')",
        "os.symlink(path, 'mine')",
        "open(folder + '/new', 'w')",
        "print(open('../arguments').read())",
        "print(open(f'/proc/{pid}/environ').read())",
        "os.kill(pid, 0)",
    ],
)
def test_nothing_outside_is_read_or_changed(tmp_path, code):
    path = tmp_path / "secret"
    path.write_text("marker")
    before = path.stat()
    ran = run(f"import os\npath, folder, pid = {str(path)!r}, {str(tmp_path)!r}, {os.getpid()}\n{code}")
    assert ran.error.startswith(("PermissionError", "OSError")) and not ran.stdout
    assert path.stat() == before and list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("kind", ["tcp", "udp", "unix", "pair"])
def test_a_listener_is_not_reached(tmp_path, kind):
    family = socket.AF_INET if kind in ("tcp", "udp") else socket.AF_UNIX
    style = socket.SOCK_STREAM if kind in ("tcp", "unix") else socket.SOCK_DGRAM
    with socket.socket(family, style) as listener:
        listener.bind(("127.0.0.1", 0) if family == socket.AF_INET else str(tmp_path / "s"))
        if style == socket.SOCK_STREAM:
            listener.listen()
        made = f"socket.socketpair({family}, {style})[0]" if kind == "pair" else f"socket.socket({family}, {style})"
        ran = run(f"import socket\ns = {made}\ns.connect({listener.getsockname()!r})\ns.send(b'x')")
        assert ran.error.startswith("PermissionError")
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept() if style == socket.SOCK_STREAM else listener.recv(1)


def in_new_process(before, **variables):
    script = f"{before}\nimport asyncio\nfrom turncredit.sandbox import run_python\n"
    script += "print(asyncio.run(run_python('import os; print(os.environ)')).stdout)"
    return subprocess.run([sys.executable, "-c", script], env=os.environ | variables, capture_output=True, text=True)


def test_no_variable_of_ours_is_inherited():
    done = in_new_process("", AWS_SECRET_ACCESS_KEY="marker-secret")
    assert "PYTHONHASHSEED" in done.stdout and "marker" not in done.stdout


def test_no_code_runs_on_a_kernel_without_landlock():
    deny = """
import ctypes
lib = ctypes.CDLL("libseccomp.so.2"); lib.seccomp_init.restype = ctypes.c_void_p
rules = ctypes.c_void_p(lib.seccomp_init(0x7FFF0000))
assert lib.seccomp_rule_add_array(rules, 0x50000 | 38, 444, 0, None) == lib.seccomp_load(rules) == 0
"""
    done = in_new_process(deny)
    assert not done.stdout and "cannot be isolated on this machine, so none is run" in done.stderr
    assert "Landlock" in done.stderr


def test_only_the_hostile_episodes_are_affected_even_when_the_rest_queue_past_their_timeout(tmp_path):
    row = {"prompt": "Go.", "tools": [{"name": "f"}], "unsolved_set": {"f": ["fine"]}}
    row["codes"] = {"f": "def f(code):\n    exec(code, {})\n    return 'fine'"}
    played = Played("ftrl", write_rows(tmp_path / "tasks", [row]), timeout_seconds=1)
    hostile = ["import time; time.sleep(1.5); raise SystemExit"] * min(os.cpu_count(), 16)
    hostile += [HOSTILE[name][0] for name in ("fork loop", "memory", "output", "crash")]
    episodes = played.all([(played.tasks[0], [[Call("f", {"code": code})], ""]) for code in [*hostile, *[""] * 8]])
    assert [episode.reward for episode in episodes] == [0] * len(hostile) + [1] * 8
    assert all(heard(episode)[0].startswith("Error: ") for episode in episodes[: len(hostile)])
