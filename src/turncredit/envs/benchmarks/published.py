"""A row of each question benchmark as it is published, and the task's row that it becomes."""

import base64
import hashlib
import re
from abc import abstractmethod
from collections.abc import Mapping
from contextlib import suppress
from itertools import cycle
from os.path import isfile
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict

from turncredit.config import Text
from turncredit.envs.pictures import read_image
from turncredit.envs.rows import Row
from turncredit.episodes.images import MAX_BYTES, SUFFIXES
from turncredit.seeds import digest

LETTER = "Give the letter of one option between <answer> and </answer>."
SHORT = "Give a short, exact answer between <answer> and </answer>."
GAIA_FORMAT = (
    "Give the answer between <answer> and </answer>: a number, the fewest words that will do, or a list of those with "
    "commas between. Unless the question says otherwise, write a number in digits with no separators or unit, and "
    "words with no articles or abbreviations."
)
TEXT_SUFFIXES = (".txt", ".md", ".csv", ".tsv", ".json", ".jsonl", ".jsonld", ".xml", ".html", ".py", ".pdb")
MOST_SHOWN_BYTES = 20_000  # of an attachment, in the prompt


class Published(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True, str_strip_whitespace=True)

    @abstractmethod
    def row(self, folder: Path) -> Row | None:
        """None if it is no task. A ValueError says what is wrong with it."""


class VStar(Published):
    question_id: Text
    text: Text  # the question, a line for each option, and an instruction to answer directly
    label: Text
    category: Text
    image: Any

    def row(self, folder: Path) -> Row:
        options = dict(re.findall(r"^\(([A-Z])\)[^\S\n]*+(.*\S)", self.text, re.MULTILINE))
        asked = _choices(self.text.partition("\n(A)")[0], options, self.label)
        return {"key": self.question_id, "stratum": self.category, **asked, **_pictured(self.image, folder)}


class HrBench(Published):
    index: Text
    question: Text
    A: str | None
    B: str | None
    C: str | None
    D: str | None
    answer: Text
    category: Text
    cycle_category: Text
    image: Any

    def row(self, folder: Path) -> Row:
        options = {letter: text for letter in "ABCD" if (text := getattr(self, letter))}
        asked = _choices(self.question, options, self.answer)
        # The question is what its cycles share, in the 4K set and the 8K set alike.
        facts = {"question": self.question, "cycle": self.cycle_category}
        return {"key": self.index, "stratum": self.category, "image": self.image, **asked, **facts}


class Gaia(Published):
    task_id: Text
    question: Text
    level: Text
    final_answer: Text
    file_name: str | None

    def row(self, folder: Path) -> Row | None:
        if self.task_id == "0-0-0-0-0":  # a placeholder
            return None
        if self.final_answer == "?":
            raise ValueError("its answer is withheld, as in all of the test split; use 2023/validation")
        note, attached = _attachment(folder, self.file_name) if self.file_name else ("", {"attachment": "none"})
        facts = {"answer": self.final_answer, "level": self.level, **attached}
        prompt = _paragraphs(self.question, note, GAIA_FORMAT)
        return {"key": self.task_id, "stratum": f"level-{self.level}", "prompt": prompt, **facts}


class BrowseComp(Published):
    problem: Text
    answer: Text
    canary: Text
    problem_topic: str | None = None

    def row(self, folder: Path) -> Row:
        """The key is of the encrypted text, since keys reach logs and reports."""
        asked = {"prompt": _paragraphs(self._decrypted(self.problem), SHORT), "answer": self._decrypted(self.answer)}
        return {"key": digest(self.problem)[:20], "stratum": self.problem_topic, **asked}

    def _decrypted(self, text: str) -> str:
        pad = cycle(hashlib.sha256(self.canary.encode()).digest())
        try:
            return bytes(byte ^ next(pad) for byte in base64.b64decode(text, validate=True)).decode()
        except ValueError:
            raise ValueError("its canary does not decrypt it; give the file as it is published") from None


class VdrBench(Published):
    id: Text  # as in hard_Sports_632
    question: Text
    answer: Text
    image: Any

    def row(self, folder: Path) -> Row:
        parts = self.id.split("_")
        difficulty, domain = parts[:2] if len(parts) > 2 else ("", "")
        asked = {"prompt": _paragraphs(self.question, SHORT), "answer": self.answer, "difficulty": difficulty}
        return {"key": self.id, "stratum": domain, **asked, **_pictured(self.image, folder)}


def _paragraphs(*texts: str) -> str:
    return "\n\n".join(text.strip() for text in texts if text)


def _choices(question: str, options: Mapping[str, str], answer: str) -> Row:
    if answer not in options:
        raise ValueError(f"its answer {answer!r:.40} is not one of its options ({', '.join(options) or 'none'})")
    listed = "\n".join(f"({letter}) {text}" for letter, text in options.items())
    return {"prompt": _paragraphs(question, listed, LETTER), "options": options, "answer": answer}


def _pictured(image: Any, folder: Path) -> Row:
    """`picture` keeps the questions about one image on one side of the split."""
    return {"image": image, "picture": read_image(image, folder, "its image").digest[:20]}


def _attachment(folder: Path, name: str) -> tuple[str, Row]:
    """What the prompt says of it, and the task's fields. One that cannot be shown is kept for the user's tools."""
    path = folder / name
    if path.name != name or not isfile(path):
        raise ValueError(f"its attachment {name:.200} is not beside it. On S3 or the hub, name the whole folder")
    if path.suffix.lower() in SUFFIXES:
        return "", {"attachment": "image", "image": name}
    if path.stat().st_size > MAX_BYTES:
        raise ValueError(f"its attachment {name} is over the limit of {MAX_BYTES:,} bytes")
    data = path.read_bytes()
    if path.suffix.lower() in TEXT_SUFFIXES and len(data) <= MOST_SHOWN_BYTES:
        with suppress(UnicodeDecodeError):
            return f"The attached file {name} holds:\n{data.decode('utf-8-sig')}", {"attachment": "text"}
    kept = {"attachment": "file", "file_name": name, "file": base64.b64encode(data).decode()}
    return f"The file {name} is attached, and is not shown here.", kept
