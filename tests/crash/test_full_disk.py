"""A small filesystem really fills up under a run."""

import subprocess
from contextlib import suppress

import pytest

from endings import assert_same, command, ending

# In the run's order. Each is just before a write of another kind.
POINTS = (
    "prepare: commit connect in _pin",
    "sft: step 0",  # a checkpoint's safetensors
    "sft: step 2",  # the model's
    "rollout: write .*episodes.jsonl.gz",
    "evaluate-baseline: done",  # the log, which the runner writes
    "grpo: commit log_curves .*",
    "promote: commit register in _register",
    "promote: write .report.html.draft",
)


@pytest.fixture
def disk(tmp_path):
    (folder := tmp_path / "disk").mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=24m", "tmpfs", folder], check=False).returncode:
        pytest.skip("mounting a tmpfs needs root")
    yield folder
    subprocess.run(["umount", "--lazy", folder], check=True)


def fill(disk):
    with (disk / "ballast").open("wb", buffering=0) as file, suppress(OSError):
        while True:
            file.write(bytes(2**16))


def test_a_full_disk_is_named_and_the_run_resumes_once_there_is_room(attempt, tiny_folder, straight, disk):
    arguments, out, scratch = command(tiny_folder), disk / "run", disk  # temporary files share it, as they often do
    for point in POINTS:
        run = attempt(arguments, out, scratch, at=point, hold=True, impatient=True).held()
        fill(disk)
        run.release()
        print(point, error := run.fails())
        assert "the disk is full" in error and "make room" in error
        if point == POINTS[-1]:
            print(error := attempt(arguments, out, scratch, impatient=True).fails())
            assert "the disk is full" in error
        (disk / "ballast").unlink()
    attempt(arguments, out, scratch).succeeds()
    assert_same(ending(out), straight.ending)
