import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runs import begin, evaluated, history, prepared, train
from turncredit.episodes.files import read_forest
from turncredit.errors import TurncreditError
from turncredit.sampling.shard import Shard, shard_names
from turncredit.stages.rollout import rollout, rollout_shard
from turncredit.stages.sft import sft


def played(run, stage):
    with run.store.fetch(stage) as folder:
        forest = read_forest(folder / "episodes.jsonl.gz")
    return [(group.task.key, [[turn.tokens for turn in e.turns] for e in group.episodes]) for group in forest.groups]


@given(st.integers(0, 40), st.integers(1, 9))
def test_shards_cover_a_batch_once_and_know_their_places(size, count):
    shards = [Shard.parse(name) for name in shard_names(count)]
    pairs = [(shard.place(number), item) for shard in shards for number, item in enumerate(shard.of(range(size)))]
    assert sorted(pairs) == [(each, each) for each in range(size)]


def test_three_shards_play_the_same_episodes_as_one(tiny_folder, tmp_path):
    changes = {"evaluate__temperature": 1, "train__steps": 2}
    whole, shared = (evaluated(begin(tmp_path / str(n), tiny_folder, n, **changes), n) for n in (1, 3))
    for stage in ("rollout", "evaluate-baseline", "evaluate-champion", "evaluate-final"):
        assert played(shared, stage) == played(whole, stage)
    assert [step["reward"] for step in history(shared)] == [step["reward"] for step in history(whole)]
    assert not list((tmp_path / "3").glob("artifacts/shards/*/*"))


def test_shards_that_refill_take_different_tasks(tiny_folder, tmp_path):
    run = begin(tmp_path, tiny_folder, 3, env__name="toy_envs:HalfConstant", rollout__refill_rounds=2, train__steps=1)
    keys = [key for key, _ in played(train(run), "rollout")]
    assert 4 < len(keys) == len(set(keys)) <= run.record("rollout")["position"]


def test_the_merge_refuses_a_missing_or_repeated_shard(tiny_folder, tmp_path):
    run, names = prepared(tmp_path, tiny_folder), shard_names(3)
    sft(run)
    for name in names[:2]:
        rollout_shard(run, Shard.parse(name))
    for given_names in (names, names[:2], [*names[:2], names[1]], []):
        with pytest.raises(TurncreditError, match="rollout needs the shards"):
            rollout(run, given_names)
    shutil.copytree(*(run.store.uri(f"shards/rollout/{name}") for name in names[1:]))
    with pytest.raises(TurncreditError, match="and has 1-of-3, 2-of-3, 2-of-3"):
        rollout(run, names)
    run.store.delete("shards/rollout/3-of-3")
    rollout_shard(run, Shard.parse(names[2]))
    assert rollout(run, names)["metrics"]["n"] == 16
