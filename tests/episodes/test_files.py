import asyncio
import base64
import gzip
import json
from dataclasses import asdict, replace
from pathlib import Path

import pytest

import tiny
from scripted import call, play, rollout
from toy_envs import Notebook
from turncredit.episodes.files import read_forest, write_forest
from turncredit.episodes.forest import Call, Episode, Forest, Fork, Group, Message, Task
from turncredit.errors import TurncreditError


@pytest.fixture
def forest():
    run = rollout(Notebook, [call("note", text="é\u2028"), "42", "crash", "7"])
    group = play(run, samples=2, big=2**53 + 1)
    (group.branches,) = asyncio.run(run.fork([Fork(group, group.episodes[0], 1, prefill="4")], 0))
    first, second = group.episodes[0].turns
    first.observations.append(Message("tool", "a crop", (tiny.picture(0),)))
    second.images, second.evidence = (tiny.picture(0),), {"gaps": [0.1, -1 / 3]}
    return Forest([group], "abc")


def test_a_forest_comes_back_whole_with_its_sharing(forest, tmp_path):
    write_forest(forest, tmp_path / "forest")
    loaded = read_forest(tmp_path / "forest")
    (group,) = loaded.groups
    for episode in (each for group in forest.groups for each in (*group.episodes, *group.branches)):
        episode.seconds = 0  # left out, so that a run's files repeat
    assert asdict(loaded) == asdict(forest)
    assert group.branches[0].turns[0] is group.episodes[0].turns[0] is group.branches[0].turns[1].parent
    stored = json.loads(gzip.decompress((tmp_path / "forest").read_bytes()).splitlines()[1])
    assert (len(stored["turns"]), len(stored["contexts"]), len(stored["images"])) == (4, 2, 1)


def test_an_image_is_stored_once_however_many_tasks_and_groups_hold_it(forest, tmp_path):
    (group,) = forest.groups
    forest.groups += [
        replace(group, task=replace(group.task, images=(tiny.picture(n), tiny.picture(0)))) for n in (1, 2, 1)
    ]
    write_forest(forest, tmp_path / "forest")
    text = gzip.decompress((tmp_path / "forest").read_bytes())
    assert [text.count(base64.b64encode(tiny.picture(n).data)) for n in range(3)] == [1, 1, 1]
    assert [each.task for each in read_forest(tmp_path / "forest").groups] == [each.task for each in forest.groups]


@pytest.mark.parametrize("number", [2, 3])
def test_earlier_formats_still_open_with_each_group_s_own_images(tmp_path, number):
    (tmp_path / "forest").write_bytes(gzip.compress(Path(__file__).with_name(f"forest-{number}.jsonl").read_bytes()))
    groups = read_forest(tmp_path / "forest").groups
    assert [each.opening[0].images[0].data for each in groups] == [b"first", b"second"]
    assert [each.episodes[0].metrics for each in groups] == [{"m": 1.0}] * 2 and groups[1].episodes[0].turns[0].calls[
        0
    ].worked


def test_reloaded_tools_with_different_parameters_give_the_same_prompt(forest, tmp_path):
    write_forest(forest, tmp_path / "forest")
    (group,) = read_forest(tmp_path / "forest").groups
    assert json.dumps(group.tools) == json.dumps(forest.groups[0].tools)
    assert rollout(Notebook, []).chat.prompt(group.opening, group.tools, []) == group.episodes[0].turns[0].context


def test_a_cut_file_is_refused(forest, tmp_path):
    write_forest(forest, tmp_path / "forest")
    data = (tmp_path / "forest").read_bytes()
    for damaged in (data[:-5], data[:100], b"", gzip.compress(gzip.decompress(data).splitlines()[0])):
        (tmp_path / "cut").write_bytes(damaged)
        with pytest.raises(TurncreditError, match="cut is not a whole forest file"):
            read_forest(tmp_path / "cut")


def test_a_later_format_is_refused_by_its_number(tmp_path):
    (tmp_path / "forest").write_bytes(gzip.compress(b'{"kind": "forest", "format": 5}\n'))
    with pytest.raises(TurncreditError, match="has format 5, and this release reads up to 4"):
        read_forest(tmp_path / "forest")


def test_format_1_still_opens(tmp_path):
    (tmp_path / "forest").write_bytes(gzip.compress(Path(__file__).with_name("forest-1.jsonl").read_bytes()))
    (group,) = read_forest(tmp_path / "forest").groups
    first, second = group.episodes[0].turns
    assert (group.task.key, group.episodes[0].reward, first.calls[0].arguments) == ("a", 1.0, {"text": "x"})
    assert second.path() == [1, 2, 3, 4, 5, 6, 7]
    assert second.images == first.observations[0].images != ()


def test_a_recorded_prefix_keeps_its_calls(tmp_path):
    opening = [Message("user", "Hi."), Message("assistant", "", calls=[Call("add", {"a": 1})]), Message("tool", "2")]
    write_forest(Forest([Group(Task("a"), opening, episodes=[Episode([], excused=True)])]), tmp_path / "forest")
    (group,) = read_forest(tmp_path / "forest").groups
    assert group.opening == opening and group.episodes[0].excused
