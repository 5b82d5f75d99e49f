"""`advise`, `study` and `compare`."""

import json
from itertools import product

import numpy as np
import pytest

from playing import write_rows
from runs import begin, evaluate_roles, evaluated, history, prepared
from scripted import rollout
from toy_envs import settings
from turncredit.cli import main
from turncredit.config import AdviseConfig, StudyConfig, load_config
from turncredit.credit import advantages, build_method
from turncredit.envs import Environment, Message, Outcome, Task
from turncredit.episodes.files import read_forest
from turncredit.errors import TurncreditError
from turncredit.evaluation.advice import rank
from turncredit.evaluation.comparison import Trial, compare, difference
from turncredit.evaluation.truth import true_advantages
from turncredit.sampling.loop import Loop
from turncredit.stages import study
from turncredit.stages.advise import advise, plan_advice
from turncredit.stages.arms import plan_study
from turncredit.stages.candidates import own_name, variant
from turncredit.stages.compare import compare_runs, conclude_study
from turncredit.stages.run import Run
from turncredit.stages.sft import sft

CHANCES = (0.3, 0.5, 0.6)  # of the policy's saying 1, at each turn


def payoff(bits):
    """The second turn is a decoy, and the third matters only after a 1 at the first."""
    return 0.2 * bits[0] + 0.8 * bits[0] * bits[2]


def value(bits):
    rest = list(product((0, 1), repeat=3 - len(bits)))
    odds = [np.prod([p if bit else 1 - p for bit, p in zip(each, CHANCES[len(bits) :], strict=True)]) for each in rest]
    return sum(odd * payoff([*bits, *each]) for odd, each in zip(odds, rest, strict=True))


class Bits(Environment):
    _never_waits = True

    def start(self):
        self.bits = []
        return [Message("user", "Next?")]

    def respond(self, answer):
        self.bits.append(int(answer))
        return "Next?" if len(self.bits) < 3 else None

    def outcome(self):
        return Outcome(payoff(self.bits), payoff(self.bits) == 1)


def test_true_advantages_are_the_exact_ones_within_their_intervals_and_rank_exact_credit_first():
    def policy(request):
        turn = run.chat.decode(request.prompt).count("Next?") - 1
        return str(int(np.random.default_rng(request.seed).random() < CHANCES[turn]))

    run, loop, seeds = rollout(Bits, iter(lambda: policy, None), keep_states=True), Loop(False), iter(range(99))
    groups = loop.wait(run.play([Task(str(n)) for n in range(16)], 8, 0, 1.0)).groups
    found = true_advantages(groups, lambda forks: loop.wait(run.fork(forks, next(seeds))), 48)
    loop.close()
    exact = {}
    for episode in (episode for group in groups for episode in group.episodes):
        bits = [int(turn.text) for turn in episode.turns]
        exact |= {turn: value(bits[: k + 1]) - value(bits[:k]) for k, turn in enumerate(episode.turns)}
    distinct = {(each, exact[turn]) for turn, each in found.items()}
    inside = np.mean([each.low <= wanted <= each.high for each, wanted in distinct])
    errors = np.array([found[turn].mean - exact[turn] for turn in exact])
    print(f"{inside:.1%} of {len(distinct)} inside; mean error {errors.mean():.4f}, typical {errors.std():.3f}")
    assert found.keys() == exact.keys() and inside >= 0.95
    assert abs(errors.mean()) < 0.01 and errors.std() < 0.05 and np.mean([e.high - e.low for e in found.values()]) < 0.3

    def by_task(number):
        return [[number(e, turn, g) for e in g.episodes for turn in e.turns] for g in groups]

    credits = {"grpo": by_task(lambda e, _, g: e.reward - np.mean([each.reward for each in g.episodes]))}
    credits |= {"exact": by_task(lambda _, turn, __: exact[turn]), "flat": by_task(lambda *_: 0.0)}
    best, middle, worst = rank(by_task(lambda _, turn, __: found[turn].mean), credits)
    assert [each["method"] for each in (best, middle, worst)] == ["exact", "grpo", "flat"]
    assert best["agreement"]["mean"] > 0.95 and best["best_in"] == 1 and best["over_grpo"]["low"] > 0.2
    wanted = np.corrcoef(np.concatenate(credits["exact"]), np.concatenate(credits["grpo"]))[0, 1]
    assert middle["agreement"]["low"] < wanted < middle["agreement"]["high"]


def test_advise_tries_each_method_that_fits_and_says_why_not_the_others(tiny_folder, tmp_path):
    changes = {"advise": "{tasks: 4, continuations: 2}", "rollout__max_reply_tokens": 4, "sft__steps": 0}
    record = advise(run := prepared(tmp_path, tiny_folder, **changes))
    rows = {row["method"]: row for row in record["methods"]}
    assert rows.keys() == {"grpo", "turnsight", "tcpo", "turnsight-over-tcpo", "mt-grpo", "gigpo"}
    assert "gold calls" in record["left_out"]["matchtir"] and "gold answer" in record["left_out"]["rlsd"]
    spent = {name: (bool(row["sampled_tokens"]), bool(row["scored_tokens"])) for name, row in rows.items()}
    assert [spent[name] for name in ("grpo", "turnsight", "tcpo", "turnsight-over-tcpo")] == [
        (0, 0),
        (0, 1),
        (1, 0),
        (1, 1),
    ]
    turn = next(read_forest(tmp_path / "artifacts/advise/episodes.jsonl.gz").episodes()).turns[0]
    assert turn.evidence.keys() == {"truth", "credits"} and turn.evidence["credits"].keys() == rows.keys()
    assert json.loads((tmp_path / "advice.json").read_text())["methods"] == record["methods"]
    with pytest.raises(TurncreditError, match=r"advise\.methods: rlsd: .*needs gold answer"):
        plan_advice(run, AdviseConfig(methods=["rlsd"]))
    plan_advice(run, AdviseConfig(methods=["gigpo"], tasks=4, continuations=2))
    assert [row["method"] for row in advise(run)["methods"]] == ["gigpo"]


def test_a_config_s_options_are_for_its_own_method_and_base_alone():
    config = load_config("demo-turnsight", ["credit.options={base: gigpo, base_options: {step_weight: 2}}"])
    options = [variant(config, name).credit.options for name in ("turnsight", "turnsight-over-tcpo", own_name(config))]
    assert options == [{}, {"base": "tcpo"}, config.credit.options]


def test_intervals_over_seeds_and_tasks_cover_the_true_difference():
    random, covered, alone = np.random.default_rng(0), [], []
    for _ in range(300):
        ease = random.uniform(0.2, 0.7, 200)
        before, after = (random.random((3, 200)) < ease + gain + random.normal(0, 0.06, (3, 1)) for gain in (0, 0.1))
        for kept, seeds in ((covered, 3), (alone, 1))[: 1 + (len(alone) < 60)]:
            found = difference(before[:seeds] * 1.0, after[:seeds] * 1.0, np.arange(200), len(covered) % 2)
            kept.append(found.low <= 0.1 <= found.high)
    assert 0.92 <= np.mean(covered) < 1 and np.mean(alone) < 0.85  # one seed says nothing of the method


def test_tokens_and_time_to_a_success_rate_count_all_that_came_before():
    def trial(seed, rates, **ahead):
        steps = [{"n": 48, "success": rate, "sampled_tokens": 100, "seconds": 2} for rate in rates]
        return Trial(seed, [1, 0, None if seed == 2 else 1], steps, ahead)

    arms = {"grpo": [trial(1, [0.2, 0.4, 0.6, 1]), trial(2, [0.2, 0.4, 0.6, 0.6])], "idle": [trial(1, [])]}
    arms["quick"] = [trial(1, [1, 0.8, 1], sampled_tokens=50, seconds=7)]
    result = compare(arms, "grpo", None)
    grpo, idle, quick = result["arms"]
    assert (result["target"], result["tasks"], result["errors"]) == (pytest.approx(0.7), 2, 1)
    assert grpo["to_target"] == {"sampled_tokens": 400, "scored_tokens": None, "seconds": 8}
    assert [bool(each) for each in grpo["to_target_by_seed"]] == [True, False] and not idle["to_target"]
    assert (quick["to_target"]["sampled_tokens"], quick["to_target"]["seconds"], quick["spent"]["seconds"]) == (
        250,
        11,
        13,
    )


def test_a_study_keeps_its_finished_arms_and_takes_more(tiny_folder, tmp_path, monkeypatch, capsys):
    trunk = prepared(tmp_path, tiny_folder, train__steps=2)
    sft(trunk)
    evaluate_roles(trunk, "baseline")
    arms = {"grpo": None, "cheap": {"method": "tcpo", "credit.options.budget": 1}}
    plan_study(trunk, StudyConfig(arms=arms, seeds=[1]))
    trained, train = [], study.grpo

    def failing_once(run):
        trained.append(run.uri.rpartition("/")[2])
        return train(run) if len(trained) > 1 else 1 / 0

    monkeypatch.setattr(study, "grpo", failing_once)
    with pytest.raises(TurncreditError, match="1 of 2 arms failed, and the rest are kept; grpo-1: ZeroDivision"):
        study.run_arms(trunk)
    plan_study(trunk, StudyConfig(arms=arms, seeds=[1, 2]))
    study.run_arms(trunk)
    assert trained == ["grpo-1", "cheap-1", "grpo-1", "grpo-2", "cheap-2"]
    runs = [Run.open(tmp_path / "arms" / name) for name in ("grpo-1", "grpo-2", "cheap-1")]
    assert {run.start for run in runs} == {trunk.start} and history(runs[0]) != history(runs[1])
    assert not trunk.tracker.client.search_registered_models()

    conclude_study(trunk)
    grpo, cheap = json.loads((tmp_path / "comparison.json").read_text())["arms"]
    assert (grpo["seeds"], cheap["seeds"], grpo["difference"]) == ([1, 2], [1, 2], None)
    sampled = [sum(step["n"] * step["turns"] * step["reply_tokens"] for step in history(run)) for run in runs[:2]]
    assert cheap["spent"]["sampled_tokens"] > grpo["spent"]["sampled_tokens"] == pytest.approx(np.mean(sampled))
    capsys.readouterr()
    assert main(["compare", str(tmp_path), "--baseline", "cheap", "--out", str(tmp_path / "page.html")]) == 0
    assert "Over cheap" in (printed := capsys.readouterr().out) and "credit.options.budget was 1" in printed
    assert (tmp_path / "page.html").read_text().count("<svg") == 2

    assert len(plan_study(trunk, StudyConfig(arms={"gigpo": None}, seeds=[7]))["arms"]) == 5
    with pytest.raises(TurncreditError, match=r"grpo-1 has begun, and train\.kl was"):
        plan_study(trunk, StudyConfig(arms={"grpo": {"train.kl": 0.5}}, seeds=[1, 2]))
    with pytest.raises(TurncreditError, match="holds a study"):
        prepared(tmp_path, tiny_folder, train__steps=2)
    with pytest.raises(TurncreditError, match=r"study\.arms: grpo: .*cannot differ in this: evaluate\.tasks"):
        plan_study(trunk, StudyConfig(arms={"grpo": {"evaluate": {"tasks": 3}}}))


def test_the_study_pipeline_runs_arms_side_by_side(tiny_folder, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(__file__.rpartition("/stages")[0])
    changes = [word for each in settings(tiny_folder, sft__steps=0, train__steps=1) for word in ("--set", each)]
    command = ["study", "demo", *changes, "--methods", "grpo", "gigpo", "--seeds", "1", "--parallel", "2"]
    assert main([*command, "--out", str(tmp_path)]) == 0
    assert "arm gigpo-1" in (printed := capsys.readouterr().out) and "Over grpo" in printed and "\nThe plots" in printed
    assert json.loads((tmp_path / "summary.json").read_text())["result"] == "comparison.json"


def test_compare_refuses_runs_whose_tasks_differ_under_the_same_keys(tiny_folder, tmp_path):
    for name, words in (("a", "Write"), ("b", "Sing")):
        data = write_rows(tmp_path / f"{name}.jsonl", [{"key": n, "request": f"{words} {n}."} for n in range(20)])
        evaluated(begin(tmp_path / name, tiny_folder, env__data=data, sft__steps=0, train__steps=1))
    with pytest.raises(TurncreditError, match="were evaluated on different tasks"):
        compare_runs([str(tmp_path / "a"), str(tmp_path / "b")])
    with pytest.raises(TurncreditError, match="there is no run at"):
        compare_runs([str(tmp_path / "a"), str(tmp_path / "c")])


def test_anchors_go_before_any_method_that_has_no_stages_of_its_own():
    group = [{"turns": [{"score": score} for score in row]} for row in ([0.3, 1], [1, 0.6], [0, 0])]
    assert advantages("toolanchor", group, base="tcpo") == advantages("tcpo", group)
    layered = build_method("toolanchor", {"base": "turnsight", "base_options": {"base": "tcpo"}})
    assert layered.needs == {"replay", "reference", "fork", "turn_scores"} and layered.scores
    assert not build_method("toolanchor").scores
    with pytest.raises(TurncreditError, match="cannot be a base"):
        build_method("turnsight", {"base": "critical-state"})
