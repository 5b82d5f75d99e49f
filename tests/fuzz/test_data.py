"""Rows in each format, and what is made of them: tasks, conversations, pictures, a corpus and the benchmarks' rows."""

import base64
import csv
import gzip
import io
import json
import pickle
import zlib

import PIL.Image
import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fuzz.junk import MARKS, edited, json_values, nested, quickly, read_or_refused, soup, sweep, words
from turncredit.envs import Prompted, rows
from turncredit.envs.benchmarks import published
from turncredit.envs.benchmarks.code import CodeFields
from turncredit.envs.benchmarks.ftrl import FtrlFields
from turncredit.envs.benchmarks.math import MathFields
from turncredit.envs.benchmarks.presets import PRESETS
from turncredit.envs.columns import read_tasks
from turncredit.envs.conversations import Conversation
from turncredit.envs.corpus import Corpus
from turncredit.envs.prompted import Prompt
from turncredit.envs.rows import read_rows
from turncredit.envs.snapshot import split
from turncredit.episodes.forest import Image
from turncredit.episodes.images import FORMATS, data_uri, encoded, opened, plain
from turncredit.errors import TurncreditError

PICTURE = data_uri(encoded(PIL.Image.new("RGB", (4, 4), "red")))
ROWS = [{"key": "a", "prompt": 'Say "é", twice', "more": [{"n": 1.5}]}, {"key": "b", "prompt": "1\n2", "more": []}]
TEXTS = {
    "t.jsonl": "\n".join(map(json.dumps, ROWS)),
    "t.json": json.dumps(ROWS, indent=1),
    "t.csv": 'key,prompt\na,"Say ""é"", twice"\nb,"1\n2"\n',
    "t.tsv": "key\tprompt\na\tSay é\nb\t2\n",
}


@pytest.fixture(scope="module")
def save(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")

    def save(name, data):
        (folder / name).write_bytes(data if isinstance(data, bytes) else data.encode())
        return folder / name

    return save


def parquet(table):
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(table), file := io.BytesIO(), compression="none")
    return file.getvalue()


def stored(path, model=Prompt):
    return list(split(read_tasks(path, model=model), 2)[1])


def values(path):
    return [row for _, row in read_rows(path)]


@pytest.mark.parametrize("name", TEXTS)
@given(st.data())
def test_an_edited_file_gives_tasks_or_is_refused_by_name(save, name, data):
    tasks = read_or_refused(stored, save(name, data.draw(edited(TEXTS[name]))), naming=name)
    assert all(Prompted(task).start() for task in tasks or ())


@pytest.mark.parametrize("name", ["t.parquet", "t.jsonl.gz"])
@given(st.data())
def test_a_damaged_binary_file_gives_tasks_or_is_refused_by_name(save, name, data):
    sample = parquet(ROWS) if name == "t.parquet" else gzip.compress(TEXTS["t.jsonl"].encode(), mtime=0)
    place, byte = data.draw(st.integers(0, len(sample) - 1)), data.draw(st.binary(min_size=1, max_size=1))
    tasks = read_or_refused(stored, save(name, sample[:place] + byte + sample[place + 1 :]), naming=name)
    assert tasks is None or len(tasks) <= len(ROWS)


@given(st.lists(st.dictionaries(words, json_values, max_size=3), max_size=3), st.integers(1, 9), st.booleans())
def test_json_rows_come_back_wherever_a_chunk_ends(save, table, chunk, escaped):
    lines = "\n".join(json.dumps(row, ensure_ascii=escaped) for row in table)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(rows, "_CHUNK", chunk)
        assert values(save("t.json", json.dumps(table, ensure_ascii=escaped, indent=1))) == table
        assert values(save("t.json", lines)) == values(save("t.jsonl", lines)) == table


@given(st.lists(soup(*"a ,;|\"'\n\\é\u2028"), max_size=3), st.sampled_from(",;|\t"))
def test_cells_come_back_from_csv_and_parquet(save, cells, separator):
    table = [{"key": str(number), "text": cell} for number, cell in enumerate(cells)]
    csv.writer(file := io.StringIO(), delimiter=separator).writerows([("key", "text"), *map(dict.values, table)])
    assert values(save("t.csv", file.getvalue())) == values(save("t.parquet", parquet(table))) == table


def test_a_date_past_python_s_last_is_refused_by_name(save):
    with pytest.raises(TurncreditError, match=r"t\.parquet"):
        values(save("t.parquet", parquet([{"until": pyarrow.scalar(2**31 - 1, pyarrow.date32())}])))


@pytest.mark.parametrize("name", ["t.jsonl", "t.json", "t.csv"])
def test_a_row_that_unzips_past_the_limit_is_refused(save, name, monkeypatch):
    monkeypatch.setattr(rows, "MAX_ROW_CHARACTERS", 100_000)
    with pytest.raises(TurncreditError, match="line 1 is over the limit of 100,000 characters"):
        values(save(f"{name}.gz", gzip.compress(b'{"a": "' + b"a" * 10**6)))


def test_a_row_is_read_up_to_64_levels_deep(save):
    assert stored(save("t.jsonl", json.dumps({"prompt": "Hi", "more": nested(62)})))
    with pytest.raises(TurncreditError, match=r"line 1 .*over 64 levels"):
        stored(save("t.jsonl", json.dumps({"prompt": "Hi", "more": nested(63)})))


def test_a_very_wide_row_is_read_in_linear_time(save):
    names = ["prompt", *(f"c{number}" for number in range(50_000))]
    with quickly():
        assert len(stored(save("t.csv", f"{','.join(names)}\n{'x,' * 50_000}x"))[0].data) == len(names)
    with quickly(), pytest.raises(TurncreditError, match="'c49999' is given twice"):
        values(save("t.jsonl", json.dumps(dict.fromkeys(names, 0))[:-1] + ', "c49999": 1}'))


PARTS = [{"type": "text", "text": "Hi"}, {"type": "image_url", "image_url": {"url": PICTURE}}]
CALL = {"role": "assistant", "tool_calls": [{"id": "1", "function": {"name": "f", "arguments": "{}"}}]}
TALK = [{"role": "user", "content": "<image>?"}, CALL, {"role": "tool", "tool_call_id": "1", "content": "ok"}]
CASES = [{"input": "1", "output": "2"}]
SAMPLES = {
    Prompt: {"key": 1, "stratum": "s", "prompt": [{"role": "user", "content": PARTS}], "images": [PICTURE], "x": 1},
    Conversation: {"messages": TALK, "image": {"bytes": PICTURE}, "tools": [{"name": "f"}]},
    MathFields: {"question": "1 + 1?", "answer": "<<1+1=2>>2\n#### 2"},
    CodeFields: {"prompt": "p", "test": "assert 1", "entry_point": None, "private_test_cases": CASES, "metadata": {}},
    FtrlFields: {"question": "q", "tools": {"f": {"name": "f"}}, "codes": ["pass"], "unsolved_set": {"f": ["x"]}},
}


@pytest.mark.parametrize("model", SAMPLES, ids=lambda model: model.__name__)
def test_an_odd_value_anywhere_in_a_row_gives_a_task_or_is_refused_with_its_line(save, model):
    def read(row):
        (task,) = stored(save("t.jsonl", json.dumps(row)), model)
        if model is Conversation:
            return list(Conversation.of(task).replies())
        return Prompted(task).start()

    sweep(read, SAMPLES[model], naming="line 1")


def test_columns_that_are_mapped_from_odd_values_are_refused_with_their_line(save):
    def read(row):
        return list(read_tasks(save("t.jsonl", json.dumps(row)), {"key": "id", "prompt": "body.text"}, Prompt))

    sweep(read, {"id": 1, "body": {"text": "Hi"}}, naming="line 1")


PUBLISHED = {
    "vstar": {"question_id": 0, "text": "Which?\n(A) red\n(B) blue", "label": "B", "category": "c", "image": PICTURE},
    "hr-bench": {"index": 0, "question": "Which?", "answer": "A", "category": "c", "cycle_category": "0"}
    | {"A": "red", "B": "blue", "C": None, "D": "", "image": PICTURE},
    "gaia": {"task_id": "t", "Question": "How many?", "Level": 1, "Final answer": "3", "file_name": "t.jsonl"},
    "browsecomp": {"problem": "fw==", "answer": "bw==", "canary": "c", "problem_topic": "Art"},
    "vdr-bench": {"id": "hard_Art_1", "question": "Who?", "answer": "x", "image": {"bytes": PICTURE}},
}


def preset_tasks(name, path):
    return list(split(PRESETS[name].applied(Prompted).tasks(path), 2)[1])


@pytest.mark.parametrize("name", PRESETS)
def test_an_odd_value_in_a_benchmark_s_row_gives_a_task_or_is_refused_with_its_line(save, name):
    sweep(lambda row: preset_tasks(name, save("t.jsonl", json.dumps(row))), PUBLISHED[name], naming="line 1")


@pytest.mark.parametrize("name", PRESETS)
def test_a_benchmark_s_headings_may_be_in_capitals_and_its_values_padded(save, name):
    row = PUBLISHED[name] | {"file_name": ""}
    retyped = {key.replace("_", " ").upper(): f" {v} " if isinstance(v, str) else v for key, v in row.items()}
    assert preset_tasks(name, save("t.jsonl", json.dumps(retyped))) == preset_tasks(
        name, save("t.jsonl", json.dumps(row))
    )


def test_blanks_around_an_option_are_not_part_of_it_and_a_question_cannot_be_blank(save):
    row = PUBLISHED["vstar"] | {"text": "Which?\r\n(A)\xa0red\r\n(B) blue \r\nAnswer."}
    assert preset_tasks("vstar", save("t.jsonl", json.dumps(row)))[0].data["options"] == {"A": "red", "B": "blue"}
    with pytest.raises(TurncreditError, match=r"line 1 is not a row of Gaia\.question"):
        preset_tasks("gaia", save("t.jsonl", json.dumps(PUBLISHED["gaia"] | {"Question": " "})))


def test_a_corpus_keeps_the_columns_that_are_headed_in_capitals(save, tmp_path, monkeypatch):
    monkeypatch.setenv("TURNCREDIT_CACHE", str(tmp_path))
    found = Corpus.of(save("t.csv", f'Title,text,URL,Image\nPorts,A harbour,a.test,"{PICTURE}"'))
    assert (found.document(1).title, found.document(1).url, found.has_images) == ("Ports", "a.test", True)


def test_an_attachment_over_the_limit_is_refused(save, monkeypatch):
    monkeypatch.setattr(published, "MAX_BYTES", 10)
    with pytest.raises(TurncreditError, match=r"its attachment t\.jsonl is over the limit of 10 bytes"):
        preset_tasks("gaia", save("t.jsonl", json.dumps(PUBLISHED["gaia"])))


def packed(data):
    return json.dumps({"prompt": "p", "private_test_cases": base64.b64encode(zlib.compress(data)).decode()})


@given(edited(pickle.dumps(json.dumps(CASES), 4)))
def test_damaged_packed_tests_are_read_or_refused(save, data):
    tasks = read_or_refused(stored, save("t.jsonl", packed(data)), CodeFields, naming="line 1")
    assert tasks is None or len(tasks) == 1


def test_packed_tests_are_never_unpickled(save, tmp_path):
    class Marker:
        def __reduce__(self):
            return open, (str(tmp_path / "unpickled"), "w")

    assert stored(save("t.jsonl", packed(pickle.dumps([json.dumps(CASES), Marker()]))), CodeFields)
    assert not (tmp_path / "unpickled").exists()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", FORMATS)
@given(st.data())
def test_a_damaged_image_is_refused_or_made_plain_for_good(kind, data):
    PIL.Image.new("RGB", (9, 5), "red").save(file := io.BytesIO(), kind)
    if image := read_or_refused(plain, Image(data.draw(edited(file.getvalue()))), "the scan", naming="the scan"):
        assert opened(image).mode == "RGB" and plain(image, "it") == image


def test_a_sliver_that_padding_would_make_vast_is_refused():
    with pytest.raises(TurncreditError, match="over the limit of 80,000,000 pixels"):
        plain(encoded(PIL.Image.new("1", (70_000, 1))), "the scan")


def test_an_odd_value_in_a_corpus_gives_a_document_or_is_refused_with_its_line(save, tmp_path, monkeypatch):
    monkeypatch.setenv("TURNCREDIT_CACHE", str(tmp_path))
    sample = {"text": "A harbour", "title": "Ports", "image": PICTURE}
    sweep(lambda row: Corpus.of(save("t.jsonl", json.dumps(row))).document(1), sample, naming="line 1")


@pytest.fixture(scope="module")
def corpus(save, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TURNCREDIT_CACHE", str(tmp_path_factory.mktemp("cache")))
        return Corpus.of(save("corpus.csv", "text\nA harbour\nA hill\n"))


@given(soup(*MARKS, "NEAR", " AND ", " NOT ", "title:", "^", "(", "_", "\ud83d"))
def test_nothing_in_a_query_is_an_operator(corpus, text):
    assert [each.id for each in corpus.search(f"{text} harbour {text}", 5)] == [1]
