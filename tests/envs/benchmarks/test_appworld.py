"""Against a stand-in with the routes of AppWorld's environment server, which holds one world at a time."""

import json
import time

import pytest

from playing import Played, completion, serving
from turncredit.cli import main
from turncredit.config import EnvConfig
from turncredit.envs import Call
from turncredit.errors import TurncreditError
from turncredit.stages.parts import make_driver


def world():
    state = {}

    def answer(route, body, _):
        time.sleep(0.002)
        if route == "/initialize" and not state:
            state.update(task=body["task_id"], ran=[])
            person = {"first_name": "A", "last_name": "B", "email": "a@example.com", "phone_number": "1"}
            return 200, {"output": {"instruction": f"Do {body['task_id']}.", "supervisor": person}}
        if route == "/initialize" or state.get("task") != body["task_id"]:
            return 500, "another world is active"
        ran = state["ran"]
        ran += [body["code"]] if route == "/execute" else []
        passes = [{"requirement": code} for code in ("pay", "finish") if code in ran]
        report = {"success": len(passes) == 2, "num_tests": 2, "passes": passes, "failures": []}
        if route == "/close":
            state.clear()
        return 200, {"output": {"/execute": "ok", "/task_completed": "finish" in ran, "/evaluate": report}.get(route)}

    return serving(answer)


def code(text):
    return [Call("execute", {"code": text})]


def test_episodes_take_turns_on_the_servers_and_are_scored_each_turn(tmp_path):
    (tmp_path / "dev.txt").write_text("abc_1\nabc_2\n\nxyz_1:tag\n")
    with world() as first, world() as second:
        played = Played("appworld", tmp_path / "dev.txt", options={"urls": [first, second]})
        episodes = played.all(
            [(task, [code("look"), code("pay"), code("finish"), "More."]) for task in played.tasks * 4]
        )
    assert {(*(turn.score for turn in each.turns), each.success) for each in episodes} == {(0, 0.5, 1, True)}
    with pytest.raises(TurncreditError, match="use one shard"):
        make_driver(EnvConfig(name="appworld", options={"urls": [first]}), sharers=2)


def test_tgc_counts_tasks_and_sgc_whole_scenarios(tmp_path, capsys):
    def model(_, body, __):
        lazy = "abc_2" in body["messages"][1]["content"]
        return completion(calls=[("execute", json.dumps({"code": each})) for each in ("pay", "finish")[lazy:]])

    (tmp_path / "dev.txt").write_text("abc_1\nabc_2\nxyz_1\nxyz_2")
    with world() as url, serving(model) as endpoint:
        env = json.dumps({"name": "appworld", "data": str(tmp_path / "dev.txt"), "options": {"urls": [url]}})
        assert main(["evaluate", "demo", f"--set=env={env}", "--all", "--json", "--model=m", f"--url={endpoint}"]) == 0
    metrics = json.loads(capsys.readouterr().out)["metrics"]
    assert (metrics["tgc"]["mean"], metrics["sgc"]["mean"]) == (0.75, 0.5)
