"""A model that sees, through the stages; and the screens before the warm start and before RL."""

import pytest

import tiny
from playing import write_rows
from runs import begin, finish, history, prepared
from scripted import Script
from turncredit.envs.corners import Corners
from turncredit.episodes.files import read_forest
from turncredit.episodes.images import data_uri
from turncredit.errors import TurncreditError
from turncredit.stages.agent import Agent
from turncredit.stages.resume import inherit
from turncredit.stages.screen import screen
from turncredit.stages.sft import sft

CORNERS = {"env__name": "corners", "method": "taco", "rollout__calls": "code", "rollout__max_reply_tokens": 90}
CORNERS |= {"rollout__max_turns": 2, "evaluate__tasks": 4}


@pytest.fixture(scope="module")
def smolvlm(tmp_path_factory):
    return tiny.save(tmp_path_factory.mktemp("smolvlm"), "smolvlm")


def answering(monkeypatch, reply):
    """The model's replies come from `reply`, which is given each prompt's text."""
    enter = Agent.__enter__

    def scripted(agent):
        agent.rollout.sampler = Script(agent.chat, [lambda request: reply(agent.chat.decode(request.prompt))] * 9999)
        return enter(agent)

    monkeypatch.setattr(Agent, "__enter__", scripted)


def test_taco_trains_a_model_that_sees_through_the_sandbox(smolvlm, tmp_path, monkeypatch):
    monkeypatch.setattr("turncredit.envs.corners.DEMONSTRATED_CROPS", 0.7)
    warm = "{steps: 70, tasks: 2, samples: 6, learning_rate: 8e-3}"
    run = begin(
        tmp_path, smolvlm, **CORNERS, sft=warm, rollout__temperature=0.6, rollout__group_size=16, train__steps=2
    )
    summary = finish(run)
    assert summary["status"] == "succeeded" and "env/call_rate_needed" in summary["final"]
    assert all(step["mismatch"] < 1e-4 and step["grad_norm"] for step in history(run))
    assert {"credit/useful", "credit/redundant", "credit/misleading", "call_rate", "reply_tokens"} <= {*history(run)[0]}
    turns = [t for each in read_forest(tmp_path / "artifacts/rollout/episodes.jsonl.gz").episodes() for t in each.turns]
    assert {len(turn.images) for turn in turns} == {1, 2}


def test_probes_compute_only_their_own_tokens(smolvlm, start):
    agent, _ = start(smolvlm, **CORNERS, credit__options="{probe_tokens: 3}")
    agent.serving.publish(0)
    (group,) = agent.play(list(Corners.tasks(None))[:1], 8, 0, 1.0, demonstrate=True).groups
    agent.gather([group], 0)  # a demonstration is not sampled, so this is what fills the cache
    engine = agent.serving.sampler.engine
    cold = engine.computed_tokens
    agent.gather([group], 0)
    assert len(group.branches) == 4 and engine.computed_tokens - cold <= 6 < cold / 20


def test_the_sft_screen_keeps_samples_whose_code_runs_and_is_needed(smolvlm, tmp_path, monkeypatch):
    def sample(question, code):
        call = {"role": "assistant", "tool_calls": [{"function": {"name": "python", "arguments": {"code": code}}}]}
        used = [call, {"role": "tool", "content": [{"type": "image", "image": picture}]}] if code else []
        said = [{"role": "user", "content": question}, *used, {"role": "assistant", "content": "<answer>7</answer>"}]
        return {"messages": said, "image": picture}

    picture = data_uri(tiny.picture(0))
    rows = [sample("Hard?", "image"), sample("Hard?", "imag"), sample("Easy?", "image"), sample("Easy?", None)]
    tasks = [{"prompt": f"Task {n}?", "answer": "7", "image": picture} for n in range(20)]
    data = {
        "env__data": write_rows(tmp_path / "t", tasks),
        "sft": f"{{steps: 1, data: {write_rows(tmp_path / 'c', rows)}}}",
    }
    run = prepared(tmp_path / "run", smolvlm, **CORNERS | {"env__name": "image-code"}, **data, screen__sft="true")
    answering(monkeypatch, lambda prompt: "7</answer>" if prompt.endswith("<answer>") and "Easy" in prompt else "3")
    assert screen(run, "sft")["metrics"] == {"kept": 2, "with_a_failed_call": 1, "solved_with_no_tool": 1}
    assert sorted(task.key for task in run.tasks_for("sft")) == ["1", "4"]
    assert sft(run)["history"][0]["trained_tokens"]


def test_the_rl_screen_drops_tasks_that_are_solved_every_time(tiny_folder, tmp_path, monkeypatch):
    rows = [{"key": n, "prompt": f"{('Always', 'Mostly', 'Never')[n % 3]} {n}", "answer": "7"} for n in range(30)]
    changes = {"env__name": "prompts", "env__data": write_rows(tmp_path / "t", rows), "screen__rl": "true"}
    changes |= {"rollout__concurrency": 1, "sft__steps": 0}
    run, luck = prepared(tmp_path / "run", tiny_folder, **changes), iter([*"77777773"] * 999)
    answering(monkeypatch, lambda prompt: "7" if "Always" in prompt else next(luck) if "Mostly" in prompt else "3")
    assert "always solved" in screen(run, "rl")["note"]
    kept = [task.key for task in run.tasks_for("rl")]
    assert kept == [task.key for task in run.tasks("training") if int(task.key) % 3]
    later = prepared(tmp_path / "later", tiny_folder, **changes, resume_from=tmp_path / "run")
    inherit(later)
    assert [task.key for task in later.tasks_for("rl")] == kept


def test_a_screen_that_leaves_nothing_says_so(tiny_folder, tmp_path, monkeypatch):
    data = write_rows(tmp_path / "t", [{"prompt": f"Task {n}", "answer": "7"} for n in range(20)])
    answering(monkeypatch, lambda _: "7")
    with pytest.raises(TurncreditError, match=r"screen\.rl left nothing to train on"):
        screen(
            prepared(
                tmp_path / "run", tiny_folder, env__name="prompts", env__data=data, screen__rl="true", sft__steps=0
            ),
            "rl",
        )
