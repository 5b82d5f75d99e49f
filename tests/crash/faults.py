"""Loaded into every process of a run. It names each point at which the run changes something that lasts.

A kill between two such points leaves what a kill at the second does, so they stand for every moment of a run. The plan
in the variable CRASH_PLAN says where to note the points, and at which to kill the run or to hold it.
"""

import inspect
import json
import os
import re
import signal
import sys
import time
from functools import cache, wraps
from pathlib import Path

from botocore.retries.standard import ExponentialBackoff
from sqlalchemy import Engine, event

from turncredit.stages import conclude, run, study
from turncredit.tracking import events, s3

place = {"arm": "", "stage": ""}


@cache
def plan():
    return json.loads(os.environ["CRASH_PLAN"])


def point(what, spoil=lambda: None):
    """`spoil` does the part of the change that a kill here would let through."""
    if not place["stage"]:
        return
    stage, trace = place["arm"] + place["stage"], Path(plan()["trace"])
    with trace.open("a") as file:
        print(line := f"{stage}: {what}", file=file)
    if not (target := plan().get("at")):
        return
    hit = re.fullmatch(target, line) and len(re.findall(f"(?m)^{target}$", trace.read_text())) == plan().get("nth", 1)
    if hit and plan().get("hold"):
        (held := trace.with_suffix(".held")).touch()
        while held.exists():
            time.sleep(0.05)
    elif hit or stage in plan().get("beyond", ()):  # a resumed stage need not pass every point again
        trace.with_suffix(".killed").write_text(line)
        spoil()
        os.killpg(0, signal.SIGKILL)


def within_run(path):
    name = os.fsdecode(path) if isinstance(path, str | bytes | os.PathLike) else ""
    return name.startswith(f"{plan()['out']}/") and re.sub(r"[0-9a-f]{12,}", "ID", name[len(plan()["out"]) + 1 :])


def caller():
    frame, names = sys._getframe(), []
    while frame and len(names) < 2:
        if frame.f_globals.get("__name__", "").startswith("turncredit.") and "<" not in frame.f_code.co_name:
            names.append(frame.f_code.co_name)
        frame = frame.f_back
    return " in ".join(names)


def audit(name, arguments):
    if name == "open" and arguments[2] & os.O_TRUNC and (file := within_run(arguments[0])):
        point(f"write {file}", lambda: os.close(os.open(arguments[0], arguments[2])))
    elif name == "os.rename" and (file := within_run(arguments[1])):
        point(f"rename {within_run(arguments[0])} to {file}")
    elif name == "shutil.rmtree" and (file := within_run(arguments[0])):
        if Path(arguments[0]).exists():
            point(f"delete {file}")
    elif name == "http.client.send" and isinstance(arguments[1], bytes):
        request = re.match(rb"(PUT|POST|PATCH|DELETE) ([^ ?]+)", arguments[1])
        if request and not request[2].endswith(b"search"):
            path = request[2].decode().removeprefix(plan()["out"].removeprefix("s3:/"))
            point(f"{request[1].decode()} {re.sub('[0-9a-f]{12,}|(?<=/mlflow/)[0-9]+', 'ID', path)}")


def before(module, name, action):
    """Wherever the package has imported it."""
    plain = getattr(module, name)

    @wraps(plain)
    def wrapped(*arguments, **options):
        action(*arguments, **options)
        return plain(*arguments, **options)

    for each in [module, *(found for key, found in sys.modules.items() if key.startswith("turncredit."))]:
        if vars(each).get(name) is plain:
            setattr(each, name, wrapped)


def syncing(descriptor):
    """This is the only sight of what safetensors writes."""
    path = Path(os.path.realpath(f"/proc/self/fd/{descriptor}"))
    if place["stage"] and path.is_file() and (file := within_run(path)):
        point(f"half of {file}", lambda: os.truncate(path, path.stat().st_size // 2))


def enter(stage):
    if not place["stage"]:
        sys.addaudithook(audit)  # no sooner, since it slows everything
    place["stage"] = stage


def emitting(stage, state=None, **fields):
    if state == "started":
        enter(stage)
        if plan().get("impatient"):  # the same retries and waits, but short
            run.FLUSH_SECONDS, s3.STALE_SECONDS, ExponentialBackoff.delay_amount = 3, 2, lambda *_: 0.01
    if stage.startswith("arm "):
        place.update(arm="", stage="arms")
    point(state or f"step {fields['step']}")


def committing(connection):
    if connection.connection.driver_connection.in_transaction:
        point(f"commit {caller()}")


# kfp calls inspect.stack for each task, which would search these thousands of modules afresh for runpy's frames.
inspect.modulesbyfile["<frozen runpy>"] = "runpy"
inspect.stack()
event.listen(Engine, "commit", committing)
before(os, "fsync", syncing)
before(events, "emit", emitting)
before(study, "_run_arm", lambda trunk, uri, arm: place.update(arm=f"{uri.rpartition('/')[2]}/"))
before(conclude, "conclude", lambda *_: (enter("conclude"), point("started")))
