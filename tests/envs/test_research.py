import base64
import io
import re

import numpy as np
import PIL.Image
import pytest

from playing import Played, completion, heard, serving, write_rows
from turncredit.envs import Call
from turncredit.envs.corpus import Corpus
from turncredit.errors import TurncreditError

DOCUMENTS = [
    {"title": "Rivers", "text": "A heron stood near the lighthouse. " + "Water flows. " * 20},
    {"title": "The lighthouse", "text": "It was built in 1887.", "url": "https://example.org/l", "image": "1.png"},
    {"title": "Mill", "text": "It grinds corn. \ud800", "image": "2.png"},
]
OWN = """
from turncredit.envs.research import Research

class Web(Research):
    def __init__(self, task, site, **options):
        super().__init__(task, **options)
        self.site = site

    def search(self, query: str) -> str:
        return f"{self.site}/{query}"

    def read(self, url: str) -> str:
        return f"the page at {url}"
"""


def picture(seed):
    return PIL.Image.fromarray(np.random.default_rng(seed).integers(0, 256, (6, 6, 3), np.uint8)).resize((120, 120))


@pytest.fixture
def research(tmp_path, monkeypatch):
    """The task's image has document 2's on its left, and document 3's on its right, both enlarged."""
    monkeypatch.setenv("TURNCREDIT_CACHE", str(tmp_path / "cache"))
    scene = PIL.Image.new("RGB", (400, 200))
    for n in (1, 2):
        picture(n).save(tmp_path / f"{n}.png")
        scene.paste(picture(n).resize((200, 200)), (200 * (n - 1), 0))
    scene.save(tmp_path / "scene.png")
    data = write_rows(tmp_path / "tasks.jsonl", [{"prompt": "When?", "answer": "1887", "image": "scene.png"}])

    def make(name="research", documents=DOCUMENTS, **options):
        corpus = {} if documents is None else {"corpus": write_rows(tmp_path / "corpus.jsonl", documents)}
        return Played(name, data, options={"show_images": False} | corpus | options)

    return make


def said(play, name, **arguments):
    return heard(play([Call(name, arguments)]))[0]


def ids(text):
    return [int(each) for each in re.findall(r"^\[(\d+)\]", text, re.MULTILINE)]


def test_search_ranks_documents_and_read_pages_through_one(research):
    play = research(page_characters=200)
    found = said(play, "search", query="Lighthouses")
    assert ids(found) == [2, 1] and found.startswith("[2] The lighthouse (https://example.org/l)\nIt was built in 1887")
    assert ids(said(research(results=1), "search", query="lighthouse")) == [2]
    pages = [said(play, "read", id=1, page=page).partition("\n") for page in (1, 2)]
    assert pages[1][0] == "[1] Rivers, page 2 of 2" and pages[0][2] + pages[1][2] == DOCUMENTS[0]["text"]


def test_a_query_is_only_ever_words(research):
    play = research()
    for query in ['"corn', "NOT corn", "title:corn", "NEAR(corn", "corn* AND -", "corn'); --", "corn\0\ud800 _"]:
        assert 3 in ids(said(play, "search", query=query)), query
    assert {said(play, "search", query=query) for query in ("", "*", "_", "zebra")} == {"Nothing was found."}


def test_a_box_of_the_image_finds_the_document_that_shows_it(research):
    play = research()
    assert ids(said(play, "search_image", box=[0, 0, 500, 1000])) == [2]
    assert ids(said(play, "search_image", box=[520, 20, 1000, 970])) == [3]
    assert said(play, "search_image") == "Nothing was found."


def test_arguments_that_name_nothing_are_refused(research):
    calls = [Call("read", each) for each in ({"id": 4}, {"id": 10**30}, {"id": 1, "page": 2}, {"id": 1, "page": 0})]
    calls += [Call("search_image", {"box": box}) for box in ([], [5, 0, 5, 9], [0, 0, 9, 1001])]
    episode = research()([*calls, Call("search_image", {"image": 0}), Call("search_image", {"image": 2})])
    assert [call.refused for call in episode.turns[0].calls] == [True] * 9


def test_the_vision_model_sees_the_box_and_a_replay_gets_its_first_reply(research, monkeypatch):
    monkeypatch.setenv("TURNCREDIT_VISION_KEY", "marker")
    seen = []

    def answer(path, request, headers):
        image, question = request["messages"][0]["content"]
        sent = PIL.Image.open(io.BytesIO(base64.b64decode(image["image_url"]["url"].partition(",")[2])))
        seen.append((sent.size, question["text"], headers["Authorization"]))
        return completion(f"reply {len(seen)}")

    with serving(answer) as url:
        play = research(viewer={"url": url, "model": "m"})
        replies = [said(play, "ask_image", question="What?", box=[0, 0, right, 500]) for right in (500, 500, 1000)]
    assert replies == ["reply 1", "reply 1", "reply 2"]
    assert seen == [((200, 100), "What?", "Bearer marker"), ((400, 100), "What?", "Bearer marker")]


def test_a_vision_model_that_refuses_is_not_blamed_on_the_policy(research):
    with serving(lambda *_: (401, {})) as url:
        episode = research(viewer={"url": url, "model": "m"})([Call("ask_image", {"question": "What?"})])
    assert "check TURNCREDIT_VISION_KEY" in episode.error


def test_only_the_tools_that_are_chosen_and_can_work_are_offered(research):
    assert "no tool named" in said(research(), "ask_image", question="What?")
    old = research(tools=["search", "read"])
    assert "no tool named" in said(old, "search_image") and ids(said(old, "search", query="corn")) == [3]
    assert "search needs env.options.corpus" in research(documents=None)("1887").error


def test_a_subclass_replaces_search_and_read_and_needs_no_corpus(research, tmp_path):
    (tmp_path / "web.py").write_text(OWN)
    episode = research(tmp_path / "web.py", None, site="s")(
        [Call("search", {"query": "q"}), Call("read", {"url": "s/q"})], "1887"
    )
    assert heard(episode) == ["s/q", "the page at s/q"] and episode.success


def test_the_index_is_reused_until_a_document_or_an_image_changes(research, tmp_path):
    path = tmp_path / "corpus.jsonl"
    write_rows(path, DOCUMENTS[:1])
    assert Corpus.of(path).index.stat().st_ino == Corpus.of(path).index.stat().st_ino
    write_rows(path, DOCUMENTS)
    assert Corpus.of(path).search("corn", 5)
    picture(7).save(tmp_path / "2.png")
    assert [each.id for each in Corpus.of(path).resembling(picture(7), 5)] == [3]


@pytest.mark.parametrize(
    ("settings", "error"),
    [
        ({"tools": ["browse"]}, "there is no tool 'browse'; use search, read, "),
        ({"tools": ["ask_image"]}, "ask_image needs env.options.viewer"),
        ({"tools": ["search_image"], "documents": DOCUMENTS[:1]}, "needs an env.options.corpus with images"),
        ({"viewer": {"model": "m"}}, "env.options.viewer.url: Field required"),
        ({"corpus": "gone.jsonl"}, "env.options.corpus: there is no file gone.jsonl"),
        ({"documents": []}, "has no documents"),
        ({"documents": [{"title": "t"}]}, "line 1 has no 'text'"),
    ],
)
def test_options_that_cannot_work_are_refused(settings, error, research):
    with pytest.raises(TurncreditError, match=error):
        research(**settings)
