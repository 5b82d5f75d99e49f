"""The S3 store against SeaweedFS, with faults put in by a proxy."""

import os
import random
import time
from contextlib import contextmanager

import pytest

from services import forward, s3_client, serving
from turncredit.errors import TurncreditError
from turncredit.tracking import inputs
from turncredit.tracking import s3 as s3_store
from turncredit.tracking.bucket import PART_BYTES, parallel, parse
from turncredit.tracking.s3 import MARKER, S3Store
from turncredit.training.hub import fetch_model, pin_model


@pytest.fixture
def through(s3, s3_url, monkeypatch):
    """A store whose requests go to `answer(send, method, path, body)`."""

    @contextmanager
    def store(answer):
        def handle(method, path, headers, body):
            return answer(lambda sent=body: forward(s3_url, method, path, headers, sent), method, path, body)

        with serving(handle) as url, monkeypatch.context() as patch:
            patch.setenv("AWS_ENDPOINT_URL", url)
            yield S3Store(s3)

    return store


@pytest.fixture
def put(s3, s3_url):
    return lambda name, data: s3_client(s3_url).put_object(Bucket="tests", Key=f"{parse(s3)[1]}/{name}", Body=data)


def publish(store, files, name="step"):
    with store.publish(name) as folder:
        for file, data in files.items():
            (folder / file).parent.mkdir(exist_ok=True)
            (folder / file).write_bytes(data)


def read(store, name="step"):
    with store.fetch(name) as folder:
        return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_files_come_back_the_same_at_every_edge_of_a_part_and_the_marker_is_written_last(through):
    sizes = [0, 1, PART_BYTES, PART_BYTES + 1, 2 * PART_BYTES]
    files, writes = {f"model/{size}": random.Random(size).randbytes(size) for size in sizes}, []

    def watch(send, method, path, body):
        writes.extend([path] * (method in ("PUT", "POST")))
        return send()

    with through(watch) as store:
        publish(store, files)
        assert read(store) == files
    assert [path.endswith(MARKER) for path in writes] == [False] * (len(writes) - 1) + [True]
    assert sum("partNumber" in path for path in writes) == 4


@pytest.mark.parametrize("size", [100, PART_BYTES + 100])
def test_a_store_that_adds_bytes_to_an_upload_is_caught_before_the_commit(s3, through, size):
    def add(send, method, path, body):
        return send(body + b"\r\n0\r\n" * (method == "PUT"))

    with through(add) as store, pytest.raises(TurncreditError, match=f"weights: {size} bytes were sent"):
        publish(store, {"weights": bytes(size)})
    assert not S3Store(s3).has("step")


@pytest.mark.parametrize("size", [100, PART_BYTES + 100])
@pytest.mark.parametrize("change", [lambda data: data + b"!", lambda data: b"!" + data[1:], lambda data: data[:-1]])
def test_a_file_that_changed_in_the_store_fails_its_digest(s3, put, size, change):
    publish(S3Store(s3), {"weights": bytes(size)})
    put("step/weights", change(bytes(size)))
    with pytest.raises(TurncreditError, match="step/weights: it does not match the digest"):
        read(S3Store(s3))


def test_a_busy_store_a_cut_download_and_a_garbled_one_are_all_tried_again(through):
    faults = ["garble", "cut", "busy"]

    def flaky(send, method, path, body):
        fault = faults.pop() if faults and method == "GET" and path.endswith("weights") else None
        status, headers, data = (503, {}, b"") if fault == "busy" else send()
        return status, headers, {"cut": data[:5], "garble": data[:-1] + b"!"}.get(fault, data)

    with through(flaky) as store:
        publish(store, {"weights": bytes(5000)})
        assert read(store) == {"weights": bytes(5000)} and not faults


def test_what_a_killed_upload_left_is_never_read_and_is_cleared(s3, put):
    put("steps/step/half", b"half")
    store = S3Store(s3)
    assert store.names("steps") == []
    with pytest.raises(TurncreditError, match="was not finished"):
        read(store, "steps/step")
    publish(store, {"whole": b"whole"}, "steps/step")
    assert store.read("steps/step/half") is None


@pytest.mark.parametrize(
    ("marker", "error"),
    [
        (b'{"format": 1, "files": {"../outside": {"size": 1}}}', "outside its folder"),
        (b'{"format": 2}', "upgrade turncredit"),
        (b'{"format": 1, "fi', "is damaged"),
    ],
)
def test_a_bad_marker_is_refused(s3, put, marker, error):
    put(f"step/{MARKER}", marker)
    with pytest.raises(TurncreditError, match=error):
        read(S3Store(s3))


def test_a_live_holder_keeps_the_lock_and_one_that_was_taken_over_cannot_commit(s3, monkeypatch):
    monkeypatch.setattr(s3_store, "STALE_SECONDS", 600)  # so this one's flag stands still, as a frozen Pod's would
    frozen, successor = S3Store(s3), S3Store(s3)
    with frozen.lock("grpo"):
        monkeypatch.setattr(s3_store, "STALE_SECONDS", 0.6)
        with successor.lock("grpo"):
            with pytest.raises(TurncreditError, match="taken over"):
                publish(frozen, {"weights": b"old"})
            flags = successor._held[0]
            before = flags.read()
            time.sleep(0.7)
            assert flags.read().keys() == before.keys() and flags.read() != before
            publish(successor, {"weights": b"new"})
    assert read(successor) == {"weights": b"new"}


def test_an_upload_that_stalls_past_a_takeover_does_not_replace_its_successors_file(s3, through, monkeypatch):
    successor, once = S3Store(s3), [True]

    def stall(send, method, path, body):
        if "partNumber=2" in path and once and once.pop():
            monkeypatch.setattr(s3_store, "STALE_SECONDS", 0.3)
            with successor.lock("grpo"):
                publish(successor, {"weights": b"new"})
        return send()

    monkeypatch.setattr(s3_store, "STALE_SECONDS", 600)
    with through(stall) as stalled, stalled.lock("grpo"), pytest.raises(TurncreditError, match="taken over"):
        publish(stalled, {"weights": bytes(PART_BYTES + 1)})
    assert read(successor) == {"weights": b"new"}


@pytest.mark.parametrize("size", [3, PART_BYTES + 1])
@pytest.mark.parametrize("held", ["weights", ".commit.json"])
def test_a_request_that_lands_after_a_takeover_replaces_nothing(s3, through, monkeypatch, held, size):
    successor, once = S3Store(s3), [True]

    def stall(send, method, path, body):
        lands = (method == "PUT" and "partNumber" not in path) or (method == "POST" and "uploadId" in path)
        if held in path and lands and once and once.pop():
            monkeypatch.setattr(s3_store, "STALE_SECONDS", 0.3)
            with successor.lock("grpo"):
                publish(successor, {"weights": b"new"})
        return send()

    monkeypatch.setattr(s3_store, "STALE_SECONDS", 600)
    with through(stall) as stalled, stalled.lock("grpo"), pytest.raises(TurncreditError, match="taken over"):
        publish(stalled, {"weights": bytes(size)})
    assert read(successor) == {"weights": b"new"}


def test_a_store_that_refuses_conditional_writes_still_works(s3, s3_url, monkeypatch):
    def answer(method, path, headers, body):
        if "If-None-Match" in headers:
            return 501, {}, b"<Error><Code>NotImplemented</Code></Error>"
        return forward(s3_url, method, path, headers, body)

    files = {"small": b"a", "large": bytes(PART_BYTES + 1)}
    with serving(answer) as url:
        monkeypatch.setenv("AWS_ENDPOINT_URL", url)
        publish(S3Store(s3), files)
        assert read(S3Store(s3)) == files


def test_a_prefix_is_not_confused_with_its_neighbours(s3, put, tmp_path):
    for name in ("tasks/a.jsonl", "tasks/day 2/b.jsonl", "tasks-old/c.jsonl", "tasks.jsonl"):
        put(name, name.encode())
    for number, uri in enumerate([f"{s3}/tasks", f"{s3}/tasks/"]):
        assert sorted(inputs.download(uri, tmp_path / str(number), 100)[1]) == ["a.jsonl", "day 2/b.jsonl"]
    assert inputs.download(f"{s3}/tasks.jsonl", tmp_path / "file", 100)[0].read_text() == "tasks.jsonl"
    with pytest.raises(TurncreditError, match="there is nothing at"):
        inputs.download(f"{s3}/task", tmp_path, 100)
    with pytest.raises(TurncreditError, match="over the limit of 10 bytes"):
        inputs.download(f"{s3}/tasks", tmp_path, 10)


def test_an_object_that_is_replaced_while_it_is_read_is_refused(s3, put, through, tmp_path):
    def replace(send, method, path, body):
        if path.endswith("a.jsonl"):
            put("tasks/a.jsonl", b"new")
        return send()

    put("tasks/a.jsonl", b"old")
    with through(replace), pytest.raises(TurncreditError, match="changed while it was being read"):
        inputs.download(f"{s3}/tasks/", tmp_path, 100)


def test_ranks_that_ask_for_a_model_together_fetch_it_once(s3, put, through):
    put("model/config.json", b"{}")
    fetched = []

    def slow(send, method, path, body):
        if path.endswith("config.json"):
            fetched.append(time.sleep(0.3))
        return send()

    with through(slow):
        assert len(set(parallel(fetch_model, [f"{s3}/model"] * 4))) == len(fetched) == 1


def test_a_model_on_s3_is_pinned_cached_and_evicted(s3, put, tiny_folder):
    for path in tiny_folder.iterdir():
        put(f"me@work/{path.name}", path.read_bytes())
    pinned = pin_model(f"{s3}/me@work/")
    folder = fetch_model(pinned)
    assert (folder / "model.safetensors").read_bytes() == (tiny_folder / "model.safetensors").read_bytes()
    put("me@work/config.json", b"{}")
    with pytest.raises(TurncreditError, match="changed since they were pinned"):
        fetch_model(pinned)
    os.utime(folder, (0, 0))
    assert [fetch_model(f"{s3}/me@work")] == list(folder.parent.iterdir()) != [folder]
