import pytest

from turncredit.tracking.store import FolderStore


def test_an_artifact_appears_whole_or_not_at_all(tmp_path):
    store = FolderStore(tmp_path)
    with pytest.raises(OSError, match="full"), store.publish("steps/step-1") as folder:
        (folder / "first").write_text("a")
        assert store.names("steps") == []
        raise OSError("full")
    assert list((tmp_path / "steps").iterdir()) == []


def test_deleting_step_1_leaves_step_10(tmp_path):
    store = FolderStore(tmp_path)
    for name in ("steps/step-1", "steps/step-10"):
        with store.publish(name) as folder:
            (folder / "file").write_text(name)
    store.delete("steps/step-1")
    assert store.names("steps") == ["steps/step-10"]
    assert (store.fetch("steps/step-10") / "file").read_text() == "steps/step-10"
