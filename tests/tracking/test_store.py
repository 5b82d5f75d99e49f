"""What the folder store and the S3 store both promise."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from turncredit.errors import TurncreditError
from turncredit.tracking.store import open_store


@pytest.fixture(params=["folder", "s3"])
def uri(request, tmp_path):
    return request.getfixturevalue("s3") if request.param == "s3" else str(tmp_path)


def test_an_artifact_appears_whole_or_not_at_all(uri, tmp_path):
    store = open_store(uri)
    with pytest.raises(OSError, match="full"), store.publish("steps/step-1") as folder:
        (folder / "first").write_text("a")
        assert store.names("steps") == []
        raise OSError("full")
    assert not store.has("steps/step-1") and not list(tmp_path.rglob("first"))


def test_1005_objects_are_all_kept_and_deleting_step_1_leaves_step_10(uri):
    store = open_store(uri)
    for name, count in {"steps/step-1": 1005, "steps/step-10": 1}.items():
        with store.publish(name) as folder:
            for number in range(count):
                (folder / f"é {number}+").write_text(name)
    with store.fetch("steps/step-1") as folder:
        assert len(list(folder.iterdir())) == 1005
    store.delete("steps/step-1")
    assert store.names("steps") == ["steps/step-10"]
    assert not any(store.read(f"steps/step-1/é {number}+") for number in (0, 999, 1004))
    with store.fetch("steps/step-10") as folder:
        assert (folder / "é 0+").read_text() == "steps/step-10"


def test_a_lock_has_one_holder_at_a_time(uri):
    inside, most, start = [], [], threading.Barrier(4)

    def contend(number):
        store = open_store(uri)
        start.wait()
        with store.lock("grpo"):
            inside.append(number)
            time.sleep(0.1)
            most.append(len(inside))
            inside.remove(number)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(contend, range(4)))
    assert most == [1, 1, 1, 1]


def test_another_scheme_is_not_taken_for_a_folder():
    with pytest.raises(TurncreditError, match="neither a folder nor an s3"):
        open_store("gs://bucket/run")
