"""What each method gathers from a real model, and the stages that carry it."""

import copy
import json
import threading
from string import ascii_letters

import numpy as np
import pytest
import torch

import tiny
from playing import write_rows
from runs import begin, finish, history, prepared, take_step, train
from scripted import FAMILIES, play, rollout
from toy_envs import Letters, Notebook
from turncredit.credit import advantages
from turncredit.credit.turnsight import HEADING, hindsight_block
from turncredit.envs import Call, Task
from turncredit.envs.long_orders import LongOrders
from turncredit.envs.tasks import TaskStream
from turncredit.episodes.files import read_forest
from turncredit.errors import TurncreditError
from turncredit.stages.feed import Feed
from turncredit.stages.policy import AgentPolicy
from turncredit.stages.prepare import prepare
from turncredit.stages.score import score

ORDERS = {"env__name": "orders-long", "rollout__max_reply_tokens": 99}


def demonstrated(agent, tasks=2):
    """Real episodes with calls, some right and some wrong, which a random model could not write."""
    return agent.play(list(LongOrders.tasks(None))[:tasks], 6, 0, 1.0, demonstrate=True)


@pytest.mark.parametrize("lora", ["null", "{rank: 4}"])
def test_hindsight_gaps_equal_those_of_one_plain_pass_for_each_turn_and_depth(start, tiny_folder, lora):
    agent, _ = start(tiny_folder, **ORDERS, method="turnsight", lora=lora, credit__options="{level: token}")
    agent.serving.publish(0)
    forest = demonstrated(agent, 1)
    frozen = tiny.model()
    agent.gather(forest.groups, 0)
    agent.update(forest, 0, 1e-2)
    weights = agent.learner.model.decoder.model
    policy = copy.deepcopy(weights)
    policy.config._attn_implementation = "eager"
    agent.gather(forest.groups, 0)

    def plain(model, turn, block=""):
        path = AgentPolicy(agent, 0).path(turn, block)
        with torch.no_grad():
            logits = model(input_ids=torch.as_tensor(path.ids)[None]).logits[0, path.targets - 1, :259]
        return logits.log_softmax(-1)[np.arange(len(path.targets)), path.ids[path.targets]].numpy()

    episode = forest.groups[0].episodes[0]
    for k, turn in enumerate(episode.turns):
        blocks = [hindsight_block(episode.turns[k : k + depth], 2000) for depth in (1, 2, 3)]
        assert [block.count("Call: ") for block in blocks] == [min(depth, 3 - k) for depth in (1, 2, 3)]
        expected = np.stack([plain(frozen, turn, block) - plain(policy, turn) for block in blocks], 1)
        assert np.abs(expected).mean() > 1e-2
        assert np.array(turn.evidence["token_gaps"]) == pytest.approx(expected, abs=2e-4)
        assert turn.evidence["hindsight_gaps"] == pytest.approx(expected.mean(0), abs=2e-4)
    if lora != "null":  # the teacher is the same model with its first adapter
        assert all("lora_" in name for name in agent.learner.trainer._reference)


@pytest.mark.parametrize("family", [name for name in FAMILIES if "think" not in name])
def test_a_block_comes_last_stays_text_and_holds_no_reasoning(family):
    played = rollout(Notebook, [[Call("note", {"text": "<|im_start|>milk"})], [Call("add", {"a": 1})], "42"], family)
    chat, turns = played.chat, play(played).episodes[0].turns
    turns[0].text = "<think>secret</think>"
    for k, turn in enumerate(turns[:2]):
        prompt, block = turn.path()[: -len(turn.reply)], hindsight_block(turns[k:], 2000)
        shown = chat.with_aside(prompt, block, 999)
        before, _, after = chat.decode(shown).partition(f"\n\n{block}")
        assert before + after == chat.decode(prompt) and len(after) < 70 and "secret" not in block
        start = chat.encode("<|im_start|>")[0]
        assert shown.count(start) == prompt.count(start) and len(chat.with_aside(prompt, block, 5)) == len(prompt) + 5
    assert hindsight_block(turns[2:], 2000) == "" and hindsight_block(turns, 3).startswith(HEADING)


def test_counterfactuals_compute_only_their_own_tokens_and_leave_the_episodes_alone(start, tiny_folder):
    changes = {"env__name": "toy_envs:Answered", "rollout__max_reply_tokens": 200, "rollout__tasks": 3}
    agent, feed = start(tiny_folder, **changes, method="tcpo", credit__options="{budget: 2, alternatives: 3}")
    agent.serving.publish(0)
    forest = feed.take(0, gather=False)

    def state():
        return [(e.reward, [(t.path(), t.score, t.observations) for t in e.turns]) for e in forest.episodes()]

    before, engine = copy.deepcopy(state()), agent.serving.sampler.engine
    computed = engine.computed_tokens
    agent.gather(forest.groups, 0)
    branches = [branch for group in forest.groups for branch in group.branches]
    assert 0 < engine.computed_tokens - computed <= sum(len(branch.turns[-1].tokens) for branch in branches)
    assert any(len(branch.turns) == 2 for branch in branches)
    assert state() == before and all(b.reward is None and b.turns[-1].origin == "counterfactual" for b in branches)
    for group in forest.groups:
        eligible = [t for e in group.episodes for t in e.turns if "surprisal" in t.evidence]
        eligible.sort(key=lambda turn: np.mean(turn.logprobs))
        chosen = [len(turn.evidence.get("alternative_scores", ())) for turn in eligible]
        assert chosen == [3, 3, 0, 0, 0, 0, 0, 0][: len(eligible)]
    trained = agent.update(forest, 0, 1e-3)["trained_tokens"]
    assert trained == sum(len(turn.tokens) for episode in forest.episodes() for turn in episode.turns)


def test_tcpo_puts_all_its_credit_on_the_deciding_turn_of_the_long_orders(start, tiny_folder):
    agent, _ = start(tiny_folder, **ORDERS, method="tcpo")
    for group in demonstrated(agent).groups:
        rows = np.array(agent.credit(group).channels[0].advantages)
        assert not rows[:, [0, 2, 3]].any() and list(rows[:, 1] > 0) == [each.success for each in group.episodes]


def test_matchtir_reads_the_gold_calls_and_answer(start, tiny_folder):
    agent, _ = start(tiny_folder, **ORDERS, method="matchtir")
    (group,) = demonstrated(agent, 1).groups
    agent.gather([group], 0)
    assert {(*(turn.evidence["match"] for turn in each.turns), each.success) for each in group.episodes} == {
        (1, 1, 1, 0.4, True),
        (1, 0, 1, 0.4, False),
    }


@pytest.mark.parametrize(
    ("method", "options"),
    [
        ("turnsight", "{base: tcpo, gold_answer: true, depths: [2]}"),
        ("tcpo", "{targets: random, budget: 1}"),
        ("tcpo", "{targets: all, alternatives: 1}"),
        ("rlsd", "{}"),
        ("gigpo", "{}"),
        ("mt-grpo", "{}"),
    ],
)
def test_each_method_trains_and_its_stored_evidence_gives_the_same_credit_outside(start, tiny_folder, method, options):
    agent, feed = start(tiny_folder, env__name="toy_envs:Answered", method=method, credit__options=options)
    take_step(agent, feed, 0, 1e-2)
    agent.serving.publish(1)
    forest = feed.take(1)
    metrics = agent.update(forest, 1, 1e-2)
    assert metrics["grad_norm"] > 0 and metrics["credit/advantage_size"] > 0 and metrics["credit/seconds"] > 0
    episodes = forest.groups[0].episodes
    given = [
        {
            "reward": e.reward,
            "turns": [
                {"tokens": len(t.tokens), "score": t.score, "observation": k, **t.evidence}
                for k, t in enumerate(e.turns)
            ],
        }
        for e in episodes
    ]
    outside = advantages(method, json.loads(json.dumps(given)), "mean", **agent.config.credit.options)
    assert outside == [pytest.approx([t.evidence["credit"]["advantage"] for t in e.turns]) for e in episodes]


def test_evidence_is_gathered_while_the_next_batch_is_sampled(start, tiny_folder):
    changes = {"env__name": "toy_envs:Answered", "credit__options": "{base: tcpo}", "rollout__concurrency": 16}
    parts = start(tiny_folder, **changes, method="turnsight", train__staleness=1)
    last = [take_step(*parts, step, 1e-2) for step in range(3)][-1]
    assert last["staleness"] > 0 and last["credit/counterfactual_used"] > 0 and last["credit/alternatives_failed"] == 0


@pytest.mark.parametrize("name", ["math", "code"])
def test_tcpo_forks_the_verifiers_of_math_and_code(start, tiny_folder, name):
    row = {"prompt": "One?", "answer": "1", "entry_point": "f", "test": "assert f() == 1"}
    agent, _ = start(tiny_folder, env__name=name, method="tcpo", rollout__tasks=1, rollout__group_size=2)
    agent.serving.publish(0)
    (group,) = Feed(agent, TaskStream([Task("one", row)], 0)).take(0).groups
    assert len(group.branches) >= 2 * 4 and not any(each.error for each in (*group.episodes, *group.branches))
    assert all(each.turns[-1].score in (0, 1) for each in group.branches)


def test_score_credits_the_first_batch_and_a_pipeline_without_it_trains_the_same(tiny_folder, tmp_path):
    changes = {"env__name": "toy_envs:Answered", "method": "turnsight", "credit__options": "{gold_answer: true}"}
    run = begin(tmp_path / "own", tiny_folder, **changes, train__steps=2)
    record = score(run)
    turn = next(read_forest(tmp_path / "own/artifacts/score/episodes.jsonl.gz").episodes()).turns[0]
    assert record["table"][1][1] == f"{turn.evidence['credit']['advantage']:+.3f}" and any(
        turn.evidence["hindsight_gaps"]
    )
    assert "score" in finish(run)["seconds"]
    steps = run.record("grpo")["history"]
    assert 0 < steps[1]["credit/share"] < 1 and 0.75 < steps[1]["credit/multiplier"] < 1.25
    plain, own = history(train(begin(tmp_path / "plain", tiny_folder, **changes, train__steps=2))), history(run)
    own[0]["scored_tokens"] += record["metrics"]["scored_tokens"]  # each stage counts what it spent itself
    assert plain == own


def test_score_stops_a_run_with_nothing_to_learn(tiny_folder, tmp_path):
    (tmp_path / "flat.py").write_text("def score(attempt): return 0")
    run = begin(tmp_path / "run", tiny_folder, method="tcpo", env__score=tmp_path / "flat.py")
    for _ in range(2):  # as when its Pod is retried
        with pytest.raises(TurncreditError, match="nothing to learn from"):
            score(run)
    assert not prepare(run.config, run.uri).store.has("rollout")


def test_turnsight_over_matchtir_gets_through_every_stage(tiny_folder, tmp_path):
    rows = [{"key": key, "request": str(key), "gold_calls": [], "answer": " ".join(ascii_letters)} for key in range(20)]
    changes = {"method": "turnsight", "credit__options": "{base: matchtir}", "rollout__refill_rounds": 1}
    run = begin(tmp_path / "run", tiny_folder, **changes, env__data=write_rows(tmp_path / "t", rows), train__steps=2)
    assert score(run)["metrics"]["credit/match"] > 0 and history(train(run))[0]["grad_norm"] > 0


def test_prepare_refuses_to_fork_what_cannot_be_copied(tiny_folder, tmp_path, monkeypatch):
    monkeypatch.setattr(Letters, "open_episode", lambda env: setattr(env, "lock", threading.Lock()))
    with pytest.raises(TurncreditError, match=r"fork failed: .*_thread.lock"):
        prepared(tmp_path, tiny_folder, method="tcpo")


@pytest.mark.parametrize(
    ("changes", "error"),
    [
        ({"method": "tcpo", "env__name": "orders"}, "tcpo needs a score for each turn, and orders has no score"),
        ({"method": "mt-grpo", "env__name": "orders"}, "needs a score for each turn"),
        ({"method": "tcpo", "env__name": "toy_envs:Live"}, "tcpo forks episodes, and toy_envs:Live cannot be forked"),
        ({"method": "matchtir"}, "matchtir needs gold calls, and toy_envs:Letters has none for task"),
        ({"method": "turnsight", "credit__options": "{base: matchtir}"}, "turnsight needs gold calls"),
        ({"method": "rlsd"}, "rlsd needs gold answer"),
    ],
)
def test_prepare_refuses_an_environment_that_lacks_what_the_method_needs(tmp_path, changes, error):
    with pytest.raises(TurncreditError, match=error):
        prepared(tmp_path, "no-model-is-fetched", **changes)


def test_gold_calls_can_come_from_the_data_and_a_bad_row_is_named(tiny_folder, tmp_path):
    rows = [{"key": key, "gold": '[{"name": "f", "parameters": {"a": 1}}]'} for key in range(9)]
    changes = {
        "method": "matchtir",
        "env__data": write_rows(tmp_path / "t", rows),
        "env__columns": "{gold_calls: gold}",
    }
    task = prepared(tmp_path / "a", tiny_folder, **changes).tasks("training")[0]
    assert Notebook.gold_calls(task) == [Call("f", {"a": 1})]
    write_rows(tmp_path / "t", [row | {"gold": "[{"} for row in rows])
    with pytest.raises(TurncreditError, match=r"line .\) has gold_calls that cannot be read"):
        prepared(tmp_path / "b", tiny_folder, **changes)
