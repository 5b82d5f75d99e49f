"""Against the checker in BFCL's own wheel."""

import copy
import json
import sys
import zipfile
from collections import Counter
from dataclasses import replace
from random import Random

import pytest

from playing import Played, heard, write_rows
from turncredit.cli import main
from turncredit.envs import Call
from turncredit.envs.benchmarks import bfcl_wheel
from turncredit.envs.snapshot import split
from turncredit.errors import TurncreditError


@pytest.fixture(scope="module")
def bfcl():
    return Played("bfcl")


@pytest.fixture(scope="module")
def official():
    """Takes a task's key, and for each user turn its replies' calls."""
    sys.path.append(str(bfcl_wheel.wheel()))
    from bfcl_eval.eval_checker.multi_turn_eval import multi_turn_checker, multi_turn_utils

    with zipfile.ZipFile(sys.path.pop()) as archive:
        rows, answers = (
            {row["id"]: row for suite in bfcl_wheel.SUITES for row in map(json.loads, archive.open(name.format(suite)))}
            for name in (f"bfcl_eval/data/{folder}BFCL_v4_multi_turn_{{}}.json" for folder in ("", "possible_answer/"))
        )

    def spelt(call):
        return f"{call['name']}({','.join(f'{key}={value!r}' for key, value in call['arguments'].items())})"

    def check(key, turns):
        for name in [name for name in vars(multi_turn_utils) if name.startswith("ours_")]:
            delattr(multi_turn_utils, name)
        texts = [[list(map(spelt, reply)) for reply in turn] for turn in turns]
        return multi_turn_checker.multi_turn_checker(texts, answers[key]["ground_truth"], rows[key], "", "ours")[
            "valid"
        ]

    return check


def replies(turns):
    return [each for turn in turns for each in (*([Call(**call) for call in reply] for reply in turn), "")]


def task_of(bfcl, key):
    return next(task for task in bfcl.tasks if task.key == key)


def offered(task, turn):
    late = {name for when, names in task.data["late_tools"].items() if int(when) > turn for name in names}
    return {name for kind in task.data["simulators"] for name in bfcl_wheel.simulators()[kind][1]} - late


def perturbed(task, kind, random, others):
    """The gold calls with one fault, cut into replies at random."""
    turns = copy.deepcopy(task.data["gold"])
    at = random.choice([number for number, calls in enumerate(turns) if calls])
    calls = turns[at]
    place = random.randrange(len(calls))
    if kind == "dropped":
        del calls[place]
    elif kind == "added":
        at = random.randrange(len(turns))
        extra = random.choice([call for call in others if call["name"] in offered(task, at)])
        turns[at].insert(random.randint(0, len(turns[at])), extra)
    elif kind == "repeated":
        calls.insert(place, calls[place])
    elif kind == "reordered":
        random.shuffle(max(turns, key=len))
    elif kind == "early":
        turns[max(at - 1, 0)].append(calls[place] if random.random() < 0.5 else calls.pop(place))
    elif kind == "late":
        turns[min(at + 1, len(turns) - 1)].insert(0, calls.pop(place))
    elif arguments := calls[place]["arguments"]:
        name = random.choice(list(arguments))
        value = arguments.pop(name)
        other = value + 1 if isinstance(value, int | float) else value * 2 if isinstance(value, str | list) else {}
        same = float(value) if type(value) is int else value
        arguments |= random.choice([{}, {name: other}, {name: other}, {name: str(value)}, {name: same}, {"x": value}])
    if any(call["name"] not in offered(task, number) for number, calls in enumerate(turns) for call in calls):
        return None
    sizes = [random.randint(1, 3) for _ in turns]
    return [
        [calls[at : at + size] for at in range(0, len(calls), size)] for calls, size in zip(turns, sizes, strict=True)
    ]


def test_the_gold_calls_pass_all_800_through_replay(bfcl, tmp_path, capsys):
    def turns(task):
        return [reply for calls in task.data["gold"] for reply in (*([call] for call in calls), [])]

    file = write_rows(tmp_path / "gold.jsonl", [{"task": task.key, "turns": turns(task)} for task in bfcl.tasks])
    assert main(["replay", "demo", "--set", "env.name=bfcl", file]) == 0
    results = list(map(json.loads, capsys.readouterr().out.splitlines()))
    assert results == [{"task": task.key, "success": True, "reward": 1.0} for task in bfcl.tasks]
    assert Counter(task.stratum for task in bfcl.tasks) == dict.fromkeys(bfcl_wheel.SUITES, 200)


def test_every_verdict_equals_the_official_checker_s(bfcl, official):
    random, cases = Random(0), []
    others = [call for task in bfcl.tasks[:200] for calls in task.data["gold"] for call in calls]
    for task in bfcl.tasks:
        for kind in random.sample(["dropped", "added", "repeated", "reordered", "early", "late", "changed"], 3):
            if turns := perturbed(task, kind, random, others):
                cases.append((task, kind, turns))
    ours = bfcl.all([(task, replies(turns)) for task, _, turns in cases])
    theirs = [official(task.key, turns) for task, _, turns in cases]
    assert [case for case, a, b in zip(cases, ours, theirs, strict=True) if a.error or a.success != b] == []
    seen = Counter((kind, verdict) for (_, kind, _), verdict in zip(cases, theirs, strict=True))
    print(len(cases), sum(theirs), seen)
    assert len(cases) >= 2000 and len(seen) == 14  # each kind of fault both passes and fails


def test_a_withheld_tool_runs_only_once_the_user_has_offered_it(bfcl):
    task, sort = task_of(bfcl, "multi_turn_miss_func_0"), [Call("sort", {"file_name": "x"})]
    said = heard(bfcl.all([(task, [sort, "", "", "", sort, [Call("_load_scenario")]])])[0])
    assert said[0] == "Error: there is no tool named 'sort'" and '"name": "sort"' in said[3]
    assert "No such file" in said[4] and "no tool named" in said[5]


def test_an_episode_that_stops_early_or_runs_on_fails(bfcl):
    task = task_of(bfcl, "multi_turn_base_0")
    gold, idle = replies([[calls] for calls in task.data["gold"]]), [[Call("pwd")]]
    episodes = bfcl.all([(task, gold[:-2]), (task, idle * 19 + gold), (task, idle * 20 + gold)])
    assert [episode.success for episode in episodes] == [False, True, False]


def test_the_suites_of_one_scenario_stay_on_one_side(bfcl):
    sides = split(bfcl.tasks, 0.2, bfcl.driver.environment.split_by)
    assert all(set(Counter(task.data["scenario"] for task in side).values()) == {4} for side in sides)


def test_forks_and_episodes_share_no_state(bfcl):
    long = next(t for t in bfcl.tasks if t.stratum == "long_context" and "TravelAPI" in t.data["simulators"])
    original, other = bfcl.driver.environment(long), bfcl.driver.environment(long)
    before, fork = copy.deepcopy(original.world.state()), original.fork()
    for card in fork.world.simulators["TravelAPI"].credit_card_list.values():
        card["balance"] = -1
    fork.call(Call("list_all_airports"))
    for card in other.world.simulators["TravelAPI"].credit_card_list.values():
        card["balance"] = -2
    assert original.world.state() == before and not original.results


def test_a_sum_that_would_freeze_the_process_is_an_error(bfcl):
    task = next(task for task in bfcl.tasks if "MathAPI" in task.data["simulators"] and task.stratum == "base")
    calls = [Call("power", {"base": 7, "exponent": 10**6}), Call("square_root", {"number": 2, "precision": 10**5})]
    calls += [Call("multiply", {"a": "x", "b": 10**7}), Call("power", {"base": 2, "exponent": 10})]
    assert heard(bfcl.all([(task, [calls])])[0]) == ["Error during execution: the result would be too large"] * 3 + [
        '{"result": 1024}'
    ]


def test_a_cached_wheel_with_another_digest_is_never_loaded(tmp_path, monkeypatch):
    monkeypatch.setenv("TURNCREDIT_CACHE", str(tmp_path))
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    (tmp_path / "benchmarks").mkdir()
    (tmp_path / "benchmarks" / f"bfcl_eval-{bfcl_wheel.VERSION}-py3-none-any.whl").write_text("tampered")
    with pytest.raises(TurncreditError, match="pip could not fetch BFCL"):
        bfcl_wheel.wheel()


def test_the_label_needs_no_write_at_the_decision_and_a_recovery_that_passes(bfcl):
    marking = copy.copy(bfcl)
    marking.driver = replace(bfcl.driver, candidates=True)
    tasks = [task for task in bfcl.tasks if task.stratum in ("miss_func", "miss_param")]

    def script(task, change=lambda turns, decision: None):
        turns = [[Call(**call) for call in calls] for calls in task.data["gold"]]
        change(turns, next(k for k in range(len(turns)) if not turns[k] and turns[k + 1]))
        return task, [reply for calls in turns for reply in [*([calls] if calls else []), "Done."]]

    def labels(scripts):
        return [(episode.label("decision"), episode.label("recovery")) for episode in marking.all(scripts)]

    for episode in marking.all(list(map(script, tasks))):
        decision, recovery = episode.action("decision"), episode.action("recovery")
        assert (decision.stop - decision.start, decision.stop, recovery.stop - recovery.start) == (1, recovery.start, 2)
        assert episode.metrics["label.decision"] == episode.metrics["label.recovery"] == 1
    assert set(labels([script(task, lambda turns, k: turns[k + 1].clear()) for task in tasks])) == {(0, 0)}

    def at_decision(*calls):
        return script(
            next(t for t in tasks if t.key == "multi_turn_miss_func_0"), lambda turns, k: turns[k].extend(calls)
        )

    undone = [Call(name, {"file_name": "new.txt"}) for name in ("touch", "rm")]
    assert labels([at_decision(Call("ls")), at_decision(*undone)]) == [(1, 1), (0, 0)]
    assert marking.all([at_decision(*undone)])[0].success  # BFCL's own checker does not look there
    assert set(marking("Hello.").candidates) == {None}
