"""What is read back from a store or a model's folder. Damage is named, nothing runs, nothing outside is touched."""

import gzip
import json
from dataclasses import asdict
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file

from fuzz.junk import edited, json_values, read_or_refused, soup, sweep, words
from toy_envs import settings
from turncredit.anchors.proposals import Proposal, read_proposals
from turncredit.config import load_config
from turncredit.episodes import files
from turncredit.episodes.files import read_forest, write_forest
from turncredit.episodes.forest import Call, Episode, Forest, Group, Image, Message, Task, Turn
from turncredit.errors import TurncreditError
from turncredit.stages.ancestry import read_marks
from turncredit.stages.arms import read_plan
from turncredit.stages.checkpoints import Checkpoints, last_checkpoint
from turncredit.stages.run import read_record
from turncredit.tracking.bucket import PART_BYTES, Blob, Bucket
from turncredit.tracking.s3 import committed
from turncredit.tracking.store import FolderStore, open_store
from turncredit.training.hub import adapter_base, load_architecture, pin_model
from turncredit.training.models import load_model

STEP = "checkpoints/grpo/step-00000001"


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return FolderStore(tmp_path_factory.mktemp("store"))


def put(store, name, data):
    (path := store.root / name).parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    return path


def forest(text="é", value=1, tokens=(2,), image=b"png"):
    first = Turn(None, 0, [1], list(tokens), [-0.5] * len(tokens), text=text, calls=[Call(text, {text: value})])
    first.observations = [Message("tool", text, (Image(image),))]
    second = Turn.after([first], [*first.path(), 3], [4], (Image(image),))
    return Forest([Group(Task(text, {text: value}), episodes=[Episode([first, second], 1.0)])])


@given(st.builds(forest, words | st.just("\ud83d"), json_values, st.lists(st.integers(0, 2**31)), st.binary()))
def test_any_forest_comes_back(store, written):
    write_forest(written, store.root / "forest")
    assert asdict(read_forest(store.root / "forest")) == asdict(written)


@pytest.mark.parametrize("line", [0, 1], ids=["header", "group"])
def test_an_odd_value_in_a_forest_file_is_read_or_refused_by_name(store, line):
    lines = Path(__file__).parents[1].joinpath("episodes/forest-1.jsonl").read_text().splitlines()

    def read(value):
        lines[line] = json.dumps(value)
        return read_forest(put(store, "forest", gzip.compress("\n".join(lines).encode(), 1)))

    sweep(read, json.loads(lines[line]), naming="forest")


@given(st.data())
def test_a_forest_file_with_damaged_bytes_is_refused_unless_it_reads_the_same(store, data):
    write_forest(forest(), store.root / "forest")
    whole = gzip.compress(gzip.decompress(store.read("forest")), mtime=0)
    found = read_or_refused(read_forest, put(store, "forest", data.draw(edited(whole))), naming="forest")
    assert found is None or asdict(found) == asdict(forest())


def test_a_group_that_unzips_past_the_limit_is_refused(store, monkeypatch):
    monkeypatch.setattr(files, "MAX_GROUP_BYTES", 1000)
    write_forest(forest("a" * 10**6), store.root / "forest")
    with pytest.raises(TurncreditError, match="forest has a group that is over the limit of 1,000 bytes"):
        read_forest(store.root / "forest")


STORED = {
    "sft/record.json": ({"note": "done"}, lambda store: read_record(store, "sft")),
    f"{STEP}/progress.json": ({"parts": {STEP: {}}}, lambda store: last_checkpoint(store, "grpo") or {}),
    "study.json": ({"arms": {}}, read_plan),
    "proposals.json": (
        {"proposals": [{"group": 0, "episode": 0, "teacher": "t", "calls": [{"name": "f"}]}]},
        lambda store: all(isinstance(each, Proposal) for each in read_proposals(store.root)),
    ),
    "trained-tasks.json": ({"marks": ["0123456789abcdef"]}, lambda store: read_marks(store.root)),
    "adapter_config.json": ({"base_model_name_or_path": "m", "revision": "r"}, lambda store: adapter_base(store.root)),
}


@pytest.mark.parametrize("name", STORED)
def test_a_stored_file_that_is_cut_or_holds_an_odd_value_is_read_or_refused_by_name(store, name):
    sample, read = {"format": 1} | STORED[name][0], STORED[name][1]
    sweep(lambda value: put(store, name, json.dumps(value).encode()) and read(store), sample, naming=name)
    for length in range(1, len(whole := json.dumps(sample).encode())):
        put(store, name, whole[:length])
        with pytest.raises(TurncreditError, match=f"{name} is damaged"):
            read(store)


def test_an_odd_value_in_a_commit_marker_is_refused_or_asks_for_a_digest_for_each_part():
    def read(marker):
        blobs = committed(SimpleNamespace(name="bucket", get=lambda key: json.dumps(marker).encode()), "step/")
        assert all(len(blob.parts) == len(blob.sha256) for blob in blobs.values())
        return blobs

    file = {"size": 1, "part_bytes": PART_BYTES, "sha256": ["00"]}
    sweep(read, {"format": 1, "files": {"a": file}}, naming="s3://bucket/step/.commit.json")


@pytest.mark.parametrize("part", ["../mine", "{outside}", "checkpoints/grpo/../../../mine", "prepare", ""])
def test_a_checkpoint_cannot_have_anything_but_its_own_parts_deleted(tmp_path, part):
    store = FolderStore(tmp_path / "run")
    kept = [put(store, name, b"kept") for name in ("prepare/file", "../mine/file")]
    manifest = {"format": 2, "parts": {part.format(outside=tmp_path / "mine"): {}}}
    put(store, f"{STEP}/progress.json", json.dumps(manifest).encode())
    learner = SimpleNamespace(upload_parts=lambda *_: SimpleNamespace(result=dict))
    with pytest.raises(TurncreditError, match=r"progress\.json"):
        (checkpoints := Checkpoints(store, "grpo", learner)).save(2, {})
        checkpoints.wait()
    assert all(path.exists() for path in kept)


@pytest.mark.parametrize("name", ["../other", "arms/../../other"])
def test_a_store_takes_no_name_that_leaves_it(tmp_path, name):
    store = open_store(tmp_path / "run")
    for use in (store.uri, store.has, store.delete, store.read, store.names, lambda name: store.write(name, b"")):
        with pytest.raises(TurncreditError, match="outside its folder"):
            use(name)
    assert not list(tmp_path.iterdir())


@given(st.lists(soup("..", ".", "/", "/", "a", "in", "\0", "\\"), min_size=1, max_size=3))
def test_no_key_is_downloaded_to_anywhere_but_its_folder(tmp_path_factory, names):
    root, bucket = tmp_path_factory.mktemp("download"), Bucket.__new__(Bucket)
    bucket.name, bucket._download_part = "bucket", lambda *_: None
    # So that, even if the guard failed, no name could leave this test's own folder.
    names = [f"{root}{name.replace('..', '')}" if name.startswith("/") else name for name in names]
    (folder := root.joinpath(*"1234567", "in")).mkdir(parents=True)
    for chosen in (names, ["../other/../in/a"]):
        read_or_refused(bucket.download, "tasks/", dict.fromkeys(chosen, Blob(0)), folder, naming="s3://bucket/tasks/")
    assert all(path in folder.parents or path.is_relative_to(folder) for path in root.rglob("*"))


def test_an_object_longer_than_its_marker_says_is_not_written_out(tmp_path):
    bucket, body = Bucket.__new__(Bucket), SimpleNamespace(iter_chunks=lambda _: [b"12345"] * 100)
    bucket.name, bucket._client = "bucket", SimpleNamespace(get_object=lambda **_: {"Body": body})
    with pytest.raises(TurncreditError, match="does not match"):
        bucket.download("step/", {"weights": Blob(7, sha256=["00"])}, tmp_path)
    assert (tmp_path / "weights").stat().st_size <= 7


def test_an_adapter_in_a_pickle_is_refused_and_so_is_one_that_is_its_own_base(tiny_folder, tmp_path):
    config = load_config("demo", settings(tiny_folder, lora="{rank: 4}"))
    load_model(str(tiny_folder), config).save(tmp_path)
    torch.save(load_file(tmp_path / "adapter_model.safetensors"), tmp_path / "adapter_model.bin")
    (tmp_path / "adapter_model.safetensors").rename(tmp_path / "other.safetensors")
    with pytest.raises(TurncreditError, match=r"lacks adapter_model\.safetensors"):
        load_model(str(tmp_path), config)
    (tmp_path / "adapter_config.json").write_text(json.dumps({"base_model_name_or_path": str(tmp_path)}))
    with pytest.raises(TurncreditError, match="is an adapter too"):
        pin_model(str(tmp_path))


def test_a_model_s_own_code_is_not_run_even_if_the_terminal_would_say_yes(tmp_path, monkeypatch):
    monkeypatch.setattr("builtins.input", lambda *_: "y")
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "modules"))
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}))
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    with pytest.raises(TurncreditError, match="code of its own"):
        load_architecture(tmp_path)
    assert not (tmp_path / "ran").exists()
