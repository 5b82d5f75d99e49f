import csv
import datetime
import gzip
import io
import json

import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from playing import Played, write_rows
from turncredit.envs import Task, rows
from turncredit.envs.columns import read_tasks
from turncredit.errors import TurncreditError

ROWS = [{"key": "1", "city": "Łódź\u2028", "note": 'a, "b"\nc; d'}, {"key": "b", "city": "007", "note": ""}]
TASKS = [Task(row["key"], {"city": row["city"], "note": row["note"]}) for row in ROWS]


def as_csv(table, separator=","):
    text = io.StringIO()
    csv.writer(text, delimiter=separator, lineterminator="\n").writerows([table[0], *(row.values() for row in table)])
    return text.getvalue()


def read(path, text, **options):
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return list(read_tasks(path, **options))


FILES = {
    "tasks.jsonl": "\n\n".join(map(json.dumps, ROWS)),
    "tasks": "\n".join(map(json.dumps, ROWS)),
    "list.json": json.dumps(ROWS, indent=2),
    "lines.json": "\n".join(json.dumps(row, indent=1) for row in ROWS),
    "commas.csv": as_csv(ROWS),
    "semicolons.CSV": as_csv(ROWS, ";") + ";;\n\n",
    "spaced.csv": "sep=,\n" + as_csv(ROWS, "|").replace("|", ", "),
    "tabs.tsv": as_csv(ROWS, "\t").replace("key", " Key "),
}


@pytest.mark.parametrize("name", FILES)
def test_every_format_gives_the_same_tasks_however_it_was_saved(tmp_path, name):
    assert read(tmp_path / name, FILES[name]) == TASKS
    assert read(tmp_path / name, FILES[name].replace("\n", "\r\n").encode("utf-8-sig")) == TASKS
    assert read(tmp_path / f"{name}.gz", gzip.compress(FILES[name].encode())) == TASKS


def test_parquet_adds_no_null_keys_to_tools(tmp_path):
    table = [{"key": 1, "tools": [{"a": {"x": 1}}, {"b": 2}], "day": datetime.date(2027, 1, 2), "cost": float("nan")}]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(table), tmp_path / "tasks.parquet")
    data = {"tools": [{"a": {"x": 1}}, {"b": 2}], "day": "2027-01-02", "cost": None}
    assert list(read_tasks(tmp_path / "tasks.parquet")) == [Task("1", data)]


@given(st.lists(st.dictionaries(st.text(), st.text() | st.integers() | st.none() | st.lists(st.booleans()))), st.data())
def test_a_json_list_reads_the_same_wherever_its_chunks_end(tmp_path_factory, table, data):
    path = tmp_path_factory.getbasetemp() / "table.json"
    path.write_text(json.dumps(table, indent=data.draw(st.sampled_from([None, 1]))))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(rows, "_CHUNK", data.draw(st.integers(1, 30)))
        assert [row for _, row in rows.read_rows(path)] == table


@pytest.mark.parametrize(
    ("name", "text", "error"),
    [
        ("t.jsonl", '{"key": 1}\n{"key": ', "t.jsonl, line 2 is not a whole JSON object"),
        ("t.jsonl", '{"key": 1}\n\n{"id": 1}', 'line 3 has no "key"'),
        ("t.jsonl", '{"key": 1.5}', 'line 1 must be an object whose "key"'),
        ("t.jsonl", '{"key": 1, "key": 2}', "line 1 .* 'key' is given twice"),
        ("t.jsonl", "[1]", "line 1 must be an object"),
        ("t.jsonl", "[" * 9000, "line 1 is not a whole JSON object"),
        ("t.jsonl", "x" * 20_000, "line 1 is over the limit"),
        ("t.jsonl", '{"key": "é"}'.encode("utf-16"), "is not UTF-8"),
        ("t.jsonl.gz", gzip.compress(b'{"key": 1}')[:-6], "not a whole gzip"),
        ("t.json", '[\n{"key": 1},\n{"key": oops}\n]', "line 3 is not a whole JSON object"),
        ("t.json", '[\n{"key": 1}\n{"key": 2}]', "line 3 needs a comma"),
        ("t.json", '[\n{"key": 1},\n{"key": 2}', "line 3 needs a comma, or the ]"),
        ("t.json", '[{"key": "' + "x" * 90_000, "line 1 is over the limit"),
        ("t.csv", 'key,a\n1,"x\ny"\n2,b,c', "line 4 does not fit the header"),
        ("t.csv", "key,a\n1", "line 2 does not fit the header"),
        ("t.csv", "My tasks,,\nkey,a,b\n1,2,3", "line 2 does not fit the header"),
        ("t.csv", 'key,a\n1,"open\n2,b', "line 2 is not CSV"),
        ("t.csv", "key,a,a\n1,2,3", "names the column 'a' twice"),
        ("t.parquet", "PAR1", "not a whole Parquet file"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_row_is_named_by_its_file_and_line(tmp_path, monkeypatch, name, text, error):
    monkeypatch.setattr(rows, "MAX_ROW_CHARACTERS", 10_000)
    with pytest.raises(TurncreditError, match=error):
        read(tmp_path / name, text)


def test_columns_are_mapped_to_fields(tmp_path):
    table = [{"id": 7, "q": "Why?", "meta": {"gold": "So."}}]
    columns = {"key": "id", "prompt": "q", "answer": "meta.gold"}
    played = Played("prompts", write_rows(tmp_path / "tasks", table), columns=columns)
    assert played.tasks[0].key == "7" and played("so").success
    with pytest.raises(TurncreditError, match="line 1 has no 'prompt'; it has id, q, meta"):
        Played("prompts", tmp_path / "tasks")
    with pytest.raises(TurncreditError, match=r"line 1\) has no 'answer'"):
        Played("prompts", tmp_path / "tasks", columns={"prompt": "q"})


def test_rows_with_no_key_are_named_by_content_and_counted_once(tmp_path):
    table = [{"question": text, "answer": "1"} for text in "abca"]
    keys = [task.key for task in Played("prompts", write_rows(tmp_path / "a", table)).tasks]
    assert len(keys) == 3 and keys == [
        task.key for task in Played("prompts", write_rows(tmp_path / "b", table[::-1])).tasks
    ]


def test_a_repeated_key_is_named_by_both_its_lines(tmp_path):
    write_rows(tmp_path / "t", [{"key": key, "prompt": "p", "answer": 1} for key in "aba"])
    with pytest.raises(TurncreditError, match=r"t, line 1 and .*t, line 3"):
        Played("prompts", tmp_path / "t")


def test_only_the_chosen_tasks_are_kept_and_a_misspelt_choice_is_refused(tmp_path):
    (tmp_path / "t.csv").write_text("prompt,answer,level\na,1,1\nb,1,2\nc,1,2\n")
    assert len(Played("prompts", tmp_path / "t.csv", only={"level": [2]}).tasks) == 2
    with pytest.raises(TurncreditError, match="no task has the level '3'"):
        Played("prompts", tmp_path / "t.csv", only={"level": [2, 3]})


def test_a_published_name_reads_only_its_own_files_from_the_hub_s_cache(tmp_path, monkeypatch):
    repository = tmp_path / "datasets--openai--gsm8k"
    (repository / "refs").mkdir(parents=True)
    (repository / "refs" / "main").write_text("a" * 40)
    (folder := repository / "snapshots" / ("a" * 40) / "main").mkdir(parents=True)
    for side, answer in (("train", "#### 1"), ("test", "#### 2"), ("bad", "")):
        table = pyarrow.Table.from_pylist([{"question": "How many?", "answer": answer}])
        pyarrow.parquet.write_table(table, folder / f"{side}-00000-of-00001.parquet")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    assert [task.data["answer"] for task in Played("math", "gsm8k-test").tasks] == ["2"]
    with pytest.raises(TurncreditError, match=r"^hf://datasets/openai/gsm8k/main/bad-00000-of-00001.parquet, row 1"):
        Played("math", "hf://datasets/openai/gsm8k/main")
    with pytest.raises(TurncreditError, match="did not provide openai/other"):
        Played("math", "hf://datasets/openai/other/test.jsonl")
