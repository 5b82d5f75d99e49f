"""The question benchmarks, on made-up rows in the published shapes."""

import base64
import hashlib
import json

import PIL.Image
import pyarrow
import pyarrow.parquet
import pytest

from playing import Played, completion, heard, serving, write_rows
from turncredit.config import Config, EnvConfig
from turncredit.envs import Call
from turncredit.episodes.images import encoded
from turncredit.errors import TurncreditError
from turncredit.stages.checks import check_fit
from turncredit.stages.datasets import load_split
from turncredit.stages.parts import make_driver

VSTAR = "What colour is the kite?\n(A) red\n(B) dark blue\n(C) a green\nAnswer with the option's letter directly."
TOOLS = '''
import base64
from turncredit.envs import Task, tool

@tool
def size(task: Task) -> int:
    """The attachment's size."""
    return len(base64.b64decode(task.data["file"]))

def always(attempt):
    return 1
'''


def png(shade=0):
    return encoded(PIL.Image.new("RGB", (8, 8), (shade, 0, 0))).data


def parquet(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), path)
    return path


def vstar(folder, **changes):
    (folder / "direct_attributes").mkdir()
    (folder / "direct_attributes/1.png").write_bytes(png())
    (folder / "direct_attributes/1.json").write_text('{"bbox": []}')
    row = {"image": "direct_attributes/1.png", "text": VSTAR, "category": "direct_attributes", "question_id": "0"}
    write_rows(folder / "test_questions.jsonl", [row | {"label": "B"} | changes])
    return folder


def gaia(folder, *rows):
    usual = {"Question": "How many?", "Level": "2", "Final answer": "3", "file_name": ""}
    rows = [usual | {"task_id": f"t{n}"} | row for n, row in enumerate(rows)]
    parquet(folder / "metadata.level2.parquet", rows)
    return parquet(folder / "metadata.parquet", rows).parent


def browsecomp(folder, canary="canary", count=1):
    def sealed(text):
        pad = hashlib.sha256(b"canary").digest() * 9
        return base64.b64encode(bytes(a ^ b for a, b in zip(text.encode(), pad, strict=False))).decode()

    asked = (f"Which café opened beside the old harbour in year {n}?" for n in range(count))
    lines = (f"{sealed(each)},{sealed('Café Nord')},History,{canary}\n" for each in asked)
    (folder / "set.csv").write_text("problem,answer,problem_topic,canary\n" + "".join(lines))
    return folder


def sides(benchmark, data):
    env = EnvConfig(name="prompts", benchmark=benchmark, data=str(data))
    return [list(each.tasks) for each in load_split(env, make_driver(env), 0.5)]


def test_vstar_asks_for_a_letter_and_takes_only_one_option(tmp_path):
    play = Played("prompts", vstar(tmp_path), benchmark="vstar")
    (task,) = play.tasks
    assert (task.key, task.stratum, task.images[0].data) == ("0", "direct_attributes", png())
    assert "(B) dark blue" in task.data["prompt"] and "directly" not in task.data["prompt"]
    right = ["B", "Not A. <answer>(b)</answer>", "**B.** Dark blue", "The answer is B.", "dark blue", "\\boxed{B}"]
    assert [each for each in right if not play(each).success] == []
    unclear = ["A B C", "B, A", "B or C", "(B) red", "(B) dark blue (A) red", "<answer>BA</answer>", "D", ""]
    assert [each for each in unclear if play(each).success or not play(each).metrics["no_choice"]] == []
    wrong = play("<answer>B</answer><answer>a green</answer>")
    assert (wrong.success, wrong.metrics["no_choice"]) == (False, 0)


def test_the_cycles_of_an_hr_bench_question_stay_on_one_side(tmp_path):
    rows = [
        {"index": 4 * n + turn, "question": f"What is on sign {n}?", "answer": "ABCD"[turn], "category": "single"}
        | {letter: str((place - turn) % 4) for place, letter in enumerate("ABCD")}
        | {"cycle_category": f"cycle{turn}", "image": base64.b64encode(png(n)).decode()}
        for n in range(12)
        for turn in range(4)
    ]
    training, held_out = sides("hr-bench", parquet(tmp_path / "hr_bench_4k.parquet", rows))
    assert training and held_out and len(training + held_out) == 48
    assert not {task.images for task in training} & {task.images for task in held_out}
    assert all(f"({task.data['answer']}) 0" in task.data["prompt"] for task in training)


def test_vdr_bench_keeps_the_questions_about_an_image_together(tmp_path):
    rows = [
        {"id": f"{level}_Art&Music_{n}", "question": "Who?", "answer": "x", "image": {"bytes": png(n), "path": level}}
        for n in range(12)
        for level in ("base", "hard")
    ]
    parquet(tmp_path / "data/train-00000-of-00001.parquet", rows)
    training, held_out = sides("vdr-bench", tmp_path)
    assert training and held_out and not {task.images for task in training} & {task.images for task in held_out}
    assert {(task.stratum, task.data["difficulty"]) for task in training} == {
        ("Art&Music", "base"),
        ("Art&Music", "hard"),
    }


@pytest.mark.parametrize(
    ("gold", "right", "wrong"),
    [
        ("1200", ["$1,200", "1200.0", "1200%"], ["1200 metres", "12.00", ""]),
        ("St. Sea-Gull", ["st seagull", "So <answer>ST SEA GULL!</answer>"], ["the st seagull"]),
        ("a.b, 3; c", ["A.B;$3.0,c"], ["ab, 3, c", "3, a.b, c", "a.b, 3", "a.b, 3, c, d"]),
    ],
)
def test_gaia_compares_numbers_text_and_lists_by_its_own_rules(gold, right, wrong, tmp_path):
    play = Played("prompts", gaia(tmp_path, {"Final answer": gold}), benchmark="gaia")
    assert [each for each in right + wrong if play(each).success] == right


def test_every_gaia_attachment_is_shown_or_kept_for_tools_and_counted(tmp_path):
    files = {"a.png": png(), "b.csv": b"x,y\n1,2", "c.xlsx": b"PK\3\4", "d.txt": b"x" * 30000, "e.txt": b"\xff"}
    for name, data in files.items():
        (tmp_path / name).write_bytes(data)
    (tmp_path / "tools.py").write_text(TOOLS)
    data = gaia(tmp_path, *({"file_name": name} for name in files), {}, {"task_id": "0-0-0-0-0"})
    play = Played(tmp_path / "tools.py", data, benchmark="gaia")
    tasks = sorted(play.tasks, key=lambda task: task.key)
    assert [task.data["attachment"] for task in tasks] == ["image", "text", "file", "file", "file", "none"]
    assert tasks[0].images and "x,y\n1,2" in tasks[1].data["prompt"] and "c.xlsx" in tasks[2].data["prompt"]
    shown, kept = play.all([(tasks[1], ["3"]), (tasks[2], [[Call("size")], "3"])])
    assert heard(kept) == ["4"]
    assert [each.metrics["attachment_not_shown"] for each in (shown, kept)] == [0, 1]


def test_browsecomp_is_decrypted_and_matched_unless_a_reward_is_named(tmp_path):
    play = Played("prompts", browsecomp(tmp_path), benchmark="browsecomp")
    assert play.tasks[0].data["prompt"].startswith("Which café opened beside the old harbour in year 0?")
    assert play("<answer>café nord</answer>").success and not play("Nord").success
    (tmp_path / "tools.py").write_text(TOOLS)
    assert Played("prompts", tmp_path, benchmark="browsecomp", reward=f"{tmp_path}/tools.py:always")("Nord").success


def test_the_judge_compares_the_last_reply_with_the_reference(tmp_path):
    asked = []

    def answer(path, request, headers):
        asked.append(request["messages"])
        return completion("SCORE: 1")

    with serving(answer) as url:
        play = Played("prompts", browsecomp(tmp_path), benchmark="browsecomp", judge={"url": url, "model": "m"})
        assert play([Call("browse")], "The Nord").success
        assert not play([Call("browse")]).success
    ((brief, record),) = asked
    assert "same as the reference" in brief["content"] and "browse" not in record["content"]
    assert json.loads(record["content"])["reference_answer"] == "Café Nord"


@pytest.mark.parametrize("traces", [True, ["prompts"]])
def test_browsecomp_is_kept_out_of_mlflow(traces, tmp_path):
    env = EnvConfig(name="prompts", benchmark="browsecomp", data=str(browsecomp(tmp_path, count=30)))
    check_fit(Config(model="m", env=env, mlflow={"traces": ["orders"]}), make_driver(env))
    with pytest.raises(TurncreditError, match=r"mlflow\.traces would copy"):
        check_fit(Config(model="m", env=env, mlflow={"traces": traces}), make_driver(env))


@pytest.mark.parametrize(
    ("benchmark", "make", "error"),
    [
        ("vstar", lambda at: vstar(at, label="D"), r"line 1: its answer 'D' is not one of its options \(A, B, C\)"),
        ("vstar", lambda at: vstar(at, image="gone.png"), "line 1: its image is missing"),
        ("vstar", lambda at: at, "has no test_questions.jsonl"),
        ("vstar", lambda at: None, "env.data is required"),
        ("hr-bench", lambda at: gaia(at, {}), "row 1 is not a row of HrBench.index: Field required"),
        ("gaia", lambda at: gaia(at, {"Final answer": "?"}), "its answer is withheld"),
        ("gaia", lambda at: gaia(at, {"file_name": "a.pdf"}), "its attachment a.pdf is not beside it"),
        ("gaia", lambda at: gaia(gaia(at, {}) / "in", {"file_name": "../metadata.parquet"}), "is not beside it"),
        ("browsecomp", lambda at: browsecomp(at, "other"), "line 2: its canary does not decrypt it"),
        ("v*", lambda at: at, "is unknown; use vstar, "),
    ],
)
def test_data_that_does_not_fit_is_refused_with_its_cause(benchmark, make, error, tmp_path):
    with pytest.raises(TurncreditError, match=error):
        Played("prompts", make(tmp_path), benchmark=benchmark)


def test_a_short_name_brings_the_files_that_its_rows_name(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.snapshot_download", lambda *_, **__: tmp_path)
    (gaia(vstar(tmp_path) / "2023/validation", {"file_name": "a.png"}) / "a.png").write_bytes(png(9))
    assert Played("prompts", "vstar", benchmark="vstar").tasks[0].images[0].data == png()
    assert Played("prompts", "gaia-validation", benchmark="gaia").tasks[0].images[0].data == png(9)


def test_an_environment_with_tasks_of_its_own_takes_no_benchmark():
    with pytest.raises(TurncreditError, match="Orders does not take its tasks as prompts"):
        Played("orders", benchmark="gaia")
