"""`turncredit doctor` on an environment, and `turncredit init`."""

import json
import socket

import pytest

from playing import completion, serving, write_rows
from runs import prepared
from turncredit.cli import main

BASE = """
import random, socket, threading, copy
from turncredit.envs import *

class Base(Environment):
    def __init__(self, task):
        super().__init__(task)
        self.notes = []
    def start(self):
        return [Message("user", self.task.data["text"])]
    @tool
    def note(self, text: str) -> int:
        "Take a note."
        self.notes.append(text)
        return len(self.notes)
    def outcome(self):
        return Outcome(len(self.notes), False)

class Mine(Base):
"""
TASKS = [{"key": key, "text": f"Task {key}."} for key in range(30)]


@pytest.fixture
def doctor(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def doctor(body="    pass", tasks=TASKS, *sets):
        (tmp_path / "mine.py").write_text(BASE + body)
        write_rows(tmp_path / "tasks", tasks)
        config = "{model: m, env: {name: mine.py, data: tasks}}"
        return main(["doctor", config, "--only=environment", *sets]), "".join(capsys.readouterr())

    return doctor


def test_a_sound_environment_passes(doctor):
    status, output = doctor()
    assert status == 0 and output.count(" ok: ") == 5 and "10 calls on 5 tasks" in output


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("    def start(self): return [Message('user', str(random.random()))]", "started in two ways"),
        ("    def note(self, text: str): return random.random()", "the tool note said"),
        ("    notes = []\n    def __init__(self, task): self.task = task", "not on the class"),
        ("    def outcome(self): return Outcome(random.random(), False)", "the reward was"),
        ("    def note(self, text: str): return txet", "note raised NameError"),
        ("    def fork(self): return copy.copy(self)", "does not stand alone"),
        ("    def end_turn(self): self.lock = threading.Lock()", "fork failed: TypeError"),
        ("    tools = [{'function': {'name': 'f', 'parameters': {'type': 'dict'}}}]", "f.type is not JSON Schema"),
        ("    def start(self): return [Message('user', self.task.data['prompt'])]", "(tasks, line "),
    ],
)
def test_a_fault_is_found_and_named(doctor, body, words):
    status, output = doctor(body)
    assert status == 1 and words in output


def test_made_up_calls_reach_no_service_unless_the_class_says_that_they_may(doctor):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        body = f"    def note(self, text: str): socket.socket().connect({listener.getsockname()})\n"
        assert "it tried to reach ('127.0.0.1'" in doctor(body)[1]
        assert "no tool was called" in doctor(body + "    forking = 'never'")[1]
        with pytest.raises(BlockingIOError):
            listener.accept()
        assert doctor(body + "    forking = 'copy'")[0] == 0 and listener.accept()


def test_copies_across_the_split_fail_and_prepare_leaves_them_out(doctor, tmp_path, tiny_folder):
    copies = [*TASKS, *(task | {"key": f"again-{task['key']}"} for task in TASKS)]
    status, output = doctor("    pass", copies)
    assert status == 1 and "are copies of training tasks" in output
    run = prepared(tmp_path / "run", tiny_folder, env__name="mine.py", env__data="tasks", sft__steps=0)
    assert not {t.data["text"] for t in run.tasks("training")} & {t.data["text"] for t in run.tasks("held_out")}
    reworded = [task | {"extra": task["key"]} for task in copies]
    assert "open with the same request" in doctor("    pass", reworded)[1]
    assert "Overlap    ok" in doctor("    pass", reworded, "--set=env.split_by=text")[1]


def test_a_warm_start_that_shows_held_out_requests_is_noted(doctor, tmp_path):
    rows = [
        {"messages": [{"role": "user", "content": t["text"]}, {"role": "assistant", "content": "."}]} for t in TASKS
    ]
    sft = f"--set=sft={{steps: 1, data: {write_rows(tmp_path / 'shown', rows)}}}"
    assert "sft.data has the request of 7 held-out tasks" in doctor("    pass", TASKS, sft)[1]


@pytest.mark.parametrize(("verdict", "status"), [("SCORE: 1", 0), ("Fine.", 1)])
def test_the_judge_is_asked_once(doctor, verdict, status):
    asked = []
    with serving(lambda *request: asked.append(request) or completion(verdict)) as url:
        sets = "--set=env.reward=judge", f"--set=env.judge={json.dumps({'url': url, 'model': 'm'})}"
        assert doctor("    pass", TASKS, *sets)[0] == status and len(asked) == 1


@pytest.mark.parametrize("kind", [[], ["--mcp"]])
def test_a_starter_passes_doctor_and_its_tool_earns_the_reward(tmp_path, monkeypatch, capsys, kind):
    assert main(["init", str(tmp_path / "new"), *kind]) == 0
    monkeypatch.chdir(tmp_path / "new")
    assert main(["init"]) == 1 and "is already there" in capsys.readouterr().err
    assert main(["doctor", "config.yaml", "--only=environment"]) == 0
    assert "Overlap    ok" in capsys.readouterr().out
    task = json.loads((tmp_path / "new" / "tasks.jsonl").read_text().splitlines()[0])
    look = [{"name": "stock", "arguments": {"item": task["item"]}}]
    rows = [{"task": task["key"], "turns": [look, answer]} for answer in (task["answer"], "maybe")]
    assert main(["replay", "config.yaml", write_rows(tmp_path / "episodes", rows)]) == 0
    assert [json.loads(line)["success"] for line in capsys.readouterr().out.splitlines()] == [True, False]
