"""TACO: its numbers, its probes, and the tokens that each channel trains."""

import asyncio
import json
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import tiny
from playing import write_rows
from scripted import Script, call, play, tokenizer
from scripted import rollout as scripted
from toy_envs import Notebook
from turncredit.cli import main
from turncredit.credit import Credit, build_method, credit_group
from turncredit.credit.base import centre, standardise
from turncredit.credit.explain import explain
from turncredit.envs import Prompted, exact, tool
from turncredit.envs.driver import Driver
from turncredit.episodes.chat import Chat
from turncredit.episodes.dialects import Code
from turncredit.errors import TurncreditError
from turncredit.training.batch import build_batch
from turncredit.training.loss import Objective, policy_loss

T1, C, T2 = "<think>Look.</think>\n", "<code>\nx\n</code>", "<think>Seen.</think>\n<answer>{}</answer>"
END = "<|im_end|>"


class Lookup(Prompted):
    @tool
    def python(self, code: str) -> str:
        """Run it."""
        return f"It says {code}."


def probed(replies, answers, samples=1, family="smollm2", limits={}, **options):  # noqa: B006
    """`answers` gives a probe's, from its prompt's text. The right one is 7."""
    run = scripted(Lookup, [], family, keep_states=True, **limits)
    run.chat = Chat(tokenizer(family), dialect=Code())
    run.driver = Driver(Lookup, {}, 30, 0, exact)
    run.sampler = Script(run.chat, [*replies, *[lambda request: answers(run.chat.decode(request.prompt))] * 99])
    group, method = play(run, samples, prompt="What?", answer="7"), build_method("taco", options)
    policy = SimpleNamespace(fork=lambda forks: run.fork(forks, 0), answer=run.chat.answer, answering=run.answering)
    asyncio.run(method.gather([group], policy))
    return run, group, method


def evidence(episode):
    return [episode.turns[0].evidence.get(key) for key in ("probe_before", "probe_after")]


def test_the_vector_through_the_command(tmp_path, capsys):
    probes = [(-1, 1), (1, 1), (1, -1), (1, -1)]
    episodes = [{"reward": b, "probe_before": a, "probe_after": b, "turns": [{}, {}]} for a, b in probes]
    episodes += [{"reward": 0, "turns": [{}]}, {"reward": None, "probe_before": -1, "probe_after": 1, "turns": [{}]}]
    assert main(["credit", "--method", "taco", write_rows(tmp_path / "groups", [{"episodes": episodes}])]) == 0
    result = json.loads(capsys.readouterr().out)
    assert [row[-1] for row in result["tool_advantages"]] == pytest.approx([1.5076, 0.3015, 0, 0, 0, 0], abs=1e-4)
    assert [row[-1] for row in result["advantages"]] == pytest.approx([1.118, 1.118, -1.118, -1.118, 0, 0], abs=1e-3)
    assert result["masks"] == [[1, 1, 1], [1, 0, 1], [0, 1, 1], [0, 1, 1], [1, 1, 1], [0, 0, 0]]

    def ablated(**options):
        found = credit_group(build_method("taco", options), {"episodes": episodes[:4]}, "mean")
        return [row[0] for row in found["tool_advantages"]], found["masks"]

    assert ablated(gate=False)[0] == [2.5, 0.5, -1.5, -1.5]
    assert ablated(routing=False) == ([2.5, 0.5, 0, 0], [[1, 1, 1]] * 4)
    assert ablated(redundant_answer=False)[1][1] == [1, 0, 0]
    assert ablated(probes="sum")[0] == [-0.5, 1.5, -0.5, -0.5]


def test_one_probe_alone_is_refused():
    with pytest.raises(TurncreditError, match=r"episodes\.0 needs both probes"):
        credit_group(build_method("taco"), {"episodes": [{"reward": 1, "probe_after": 1, "turns": [{}]}]})


ROWS = {"useful": ("3", "7"), "misleading": ("7", "3"), "redundant": ("7", "7"), "futile": ("3", "3")}


@pytest.mark.parametrize("family", ["smollm2", "qwen3"])
@pytest.mark.parametrize("redundant_answer", [True, False])
def test_each_row_of_the_routing_table_puts_each_channel_s_loss_on_exactly_its_tokens(family, redundant_answer):
    replies = [each for row, (_, last) in ROWS.items() for each in (T1.replace("Look", row) + C, T2.format(last))]

    def answers(prompt):
        return next(ROWS[row]["It says" in prompt] for row in ROWS if row in prompt) + "</answer>"

    run, group, method = probed([*replies, T2.format(7)], answers, 5, family, redundant_answer=redundant_answer)
    assert list(map(evidence, group.episodes)) == [[-1, 1], [1, -1], [1, 1], [-1, -1], [None, None]]
    credit = Credit(group.episodes, method.assign(group.episodes, standardise))
    batch = build_batch([credit], "token", keep_idle=True)
    ids = np.concatenate([path.ids[path.targets] for path in batch.paths])
    edges = np.cumsum([sum(len(turn.tokens) for turn in episode.turns) for episode in group.episodes])
    assert len(ids) == edges[-1] and batch.shares == pytest.approx(
        1 / len(ids)
    )  # masked tokens count, and probes do not

    def trained(channel):
        log_probs = torch.zeros(len(ids), requires_grad=True)
        weights = torch.tensor(batch.weights) * torch.eye(2)[channel]
        policy_loss(
            log_probs, log_probs.detach(), torch.tensor(batch.advantages), weights, Objective()
        ).sum().backward()
        pieces = list(zip(np.split(ids, edges[:-1]), np.split(-log_probs.grad.numpy(), edges[:-1]), strict=True))
        return [run.chat.decode(own[pull != 0].tolist()) for own, pull in pieces], [
            {*pull[pull != 0]} for _, pull in pieces
        ]

    t1 = {row: T1.replace("Look", row) for row in ROWS}
    c, right, wrong = C + END, T2.format(7) + END, T2.format(3) + END
    texts, pulls = trained(0)
    assert texts == [
        t1["useful"] + c + right,
        c + wrong,
        t1["redundant"] + right * redundant_answer,
        t1["futile"] + wrong * redundant_answer,
        right,
    ]
    assert [each for (each,) in pulls] == pytest.approx(standardise([1.5, -0.5, 1.5, -0.5, 1.5]))
    texts, pulls = trained(1)  # Δ is 2, -2, 0 and 0, so only the first is both above the mean and let through
    assert texts == [t1["useful"] + c + right, "", "", "", ""] and [*pulls[0]] == pytest.approx([0.15 * 2**0.5])
    logged = explain([credit])
    assert [logged[f"credit/{name}"] for name in ("useful", "redundant", "misleading")] == [0.25, 0.5, 0.25]


def test_a_redundant_call_below_the_mean_is_pushed_down_on_every_token():
    replies = [each for row in ("useful", "redundant") for each in (T1.replace("Look", row) + C, T2.format(7))]
    _, group, method = probed(replies, lambda prompt: "3" if "useful" in prompt and "says" not in prompt else "7", 2)
    assert method.assign(group.episodes, centre)[1].advantages == [[1, 1], [-1, -1]]


@pytest.mark.parametrize("early", ["<think>It is 7.</think>", "It is 7.", "<answer>7</answer> It is 7."])
def test_an_answer_stated_early_in_t1_earns_no_delta(early):
    def reads(prompt):
        return "7</answer>" if "It is 7." in prompt or "It says" in prompt else "3</answer>"

    _, group, method = probed([early + C, T2.format(7), T1 + C, T2.format(7)], reads, 2)
    assert list(map(method.delta, group.episodes)) == [0, 2]


@pytest.mark.parametrize(
    ("replies", "turns", "before", "after"),
    [
        ([T1 + C, T2.format(7)], 9, T1, "<think>Seen.</think>\n"),
        (["<think>a</think>" + C, "<think>b</think><answer>7</answer>"], 9, "<think>a</think>", "<think>b</think>"),
        (
            [C, "Then. " + C + C, "So <think><answer>1</think>I see. <answer>7"],
            9,
            "",
            "So <think><answer>1</think>I see. ",
        ),
        ([T1 + C, "It is 7."], 9, T1, ""),
        ([T1 + C, "<think>Hm"], 9, T1, "<think>Hm</think>"),
        ([T1 + C], 1, T1, ""),
    ],
)
def test_the_probes_come_before_the_first_call_and_after_the_last_result_s_reasoning(replies, turns, before, after):
    run, group, _ = probed(replies, lambda _: "7</answer>", limits={"max_turns": turns})
    first, second = run.sampler.requests[len(replies) :]
    for request, lead in ((first, before), (second, after)):
        assert run.chat.decode(request.prompt).endswith(f"assistant\n{lead}<answer>")
        assert (request.temperature, request.max_tokens) == (0, 64)
    assert [run.chat.decode(each.prompt).count("It says") for each in (first, second)] == [0, "".join(replies).count(C)]
    assert evidence(group.episodes[0]) == [1, 1] and {each.turns[-1].origin for each in group.branches} == {"probe"}


@pytest.mark.parametrize(
    ("reply", "score"),
    [("<answer>7</answer>", 1.5), ("7", 1), ("<answer>3</answer>", -0.5), ("<answer>3</answer>!", -1), ("Hm.", 0)],
)
def test_the_outcome_score_is_the_answer_s_and_half_the_format_s(reply, score):
    assert probed([reply], None)[1].episodes[0].turns[0].evidence == {"outcome_score": score}
    assert not probed([reply], None, outcome="reward")[1].episodes[0].turns[0].evidence


@pytest.mark.parametrize("said", ["</answer>", "on and " * 99, C])
def test_a_probe_that_gives_no_answer_scores_0(said):
    assert evidence(probed([C, T2.format(7)], lambda _: said)[1].episodes[0]) == [0, 0]


def test_a_probe_ends_with_its_answer_though_the_model_goes_on_to_call():
    _, group, _ = probed([C, T2.format(7)], lambda _: "7</answer>" + C)
    assert evidence(group.episodes[0]) == [1, 1] and not any(each.turns[-1].calls for each in group.branches)


def test_episodes_that_agree_share_their_probes():
    replies = [T1 + C, T2.format(7), T1 + C, T2.format(3), T1 + C.replace("x", "y"), T2.format(7)]
    assert len(probed(replies, lambda _: "7", 3)[1].branches) == 3


def test_text_tools_in_the_model_s_own_syntax_and_a_failed_probe():
    class Tagged(Notebook):
        def respond(self, answer):
            return super().respond(answer.removeprefix("<answer>"))

    script = [call("add", a=41), "<answer>42", call("add", a=1), "<answer>42", "5", "42", "crash"]
    run, method = scripted(Tagged, script, "qwen2_5"), build_method("taco")
    group = play(run, 2)
    policy = SimpleNamespace(fork=lambda forks: run.fork(forks, 0), answer=run.chat.answer, answering=run.answering)
    asyncio.run(method.gather([group], policy))
    assert list(map(evidence, group.episodes)) == [[-1, 1], [None, None]]
    assert explain([Credit(group.episodes, method.assign(group.episodes, centre))])["credit/probes_failed"] == 0.5


def test_code_tags_need_the_python_tool_and_take_a_fence():
    chat = Chat(tiny.tokenizer(), dialect=Code())
    (found,) = chat.parse(
        [], chat.encode('<think><code>a</code></think><code>\n```python\nx = "\\n"\n```\n</code>')
    ).calls
    assert (found.name, found.arguments) == ("python", {"code": 'x = "\\n"'})
    run = scripted(Notebook, [])
    run.chat = chat
    with pytest.raises(TurncreditError, match=r"only tool must be python\(code\)"):
        play(run)
