"""Documents on disk, to search by words or by an image. The same query always gives the same results."""

import hashlib
import re
import sqlite3
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import PIL.Image
from filelock import FileLock
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict

from turncredit.caches import cache_folder
from turncredit.envs.columns import checked, named
from turncredit.envs.headings import respelt
from turncredit.envs.pictures import COLUMNS, take_images
from turncredit.envs.rows import data_files, read_rows
from turncredit.episodes.images import opened
from turncredit.errors import TurncreditError
from turncredit.seeds import digest

FORMAT = 2  # of the index
MOST_WORDS = 64  # of a query
EXCERPT_CHARACTERS = 400
SIDE, SCALE = 12, 1000  # a thumbnail's pixels, and its length as a vector
LEAST_LIKENESS = 0.6  # a cosine
_TEXT = ("text", "contents", "content")
_COLUMNS = (*_TEXT, "title", "url", *COLUMNS)
_TABLES = """
CREATE VIRTUAL TABLE documents USING fts5(title, text, url UNINDEXED, tokenize = 'porter unicode61');
CREATE TABLE thumbnails(document INTEGER, pixels BLOB);
"""


class _Row(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)
    text: str = named(*_TEXT)
    title: str | None = None
    url: str | None = None


@dataclass(frozen=True)
class Document:
    id: int  # its place in the corpus, from 1
    title: str
    url: str
    text: str  # in a search's results, an excerpt


@dataclass(frozen=True)
class Corpus:
    index: Path

    @classmethod
    def of(cls, path: Path) -> Self:
        """The index is kept in the cache, under a digest of the file or the folder."""
        files = sorted(each for each in path.rglob("*") if each.is_file()) if path.is_dir() else [path]
        name = digest([FORMAT, *((str(each.relative_to(path)), _sha256(each)) for each in files)])
        corpus = cls(cache_folder("corpora") / f"{name}.sqlite")
        with FileLock(corpus.index.with_suffix(".lock")):
            # The images that a lone file names are not in the digest, and may have changed.
            if not corpus.index.exists() or (path.is_file() and corpus.has_images):
                _build(path, corpus.index)
            corpus.index.touch()  # a retention period counts from its last use
        return corpus

    @property
    def has_images(self) -> bool:
        return bool(self._select("1 FROM thumbnails LIMIT 1"))

    def document(self, id: int) -> Document | None:
        rows = self._select("rowid, title, url, text FROM documents WHERE rowid = ?", id) if 0 < id < 2**63 else []
        return Document(*rows[0]) if rows else None

    def search(self, query: str, most: int) -> list[Document]:
        """By BM25, over any of the query's words. Each is quoted, so none is read as an operator."""
        words = list(dict.fromkeys(re.findall(r"\w+", query.lower())))[:MOST_WORDS]
        if not (match := " OR ".join(f'"{word}"' for word in words)):
            return []
        ranked = "rowid FROM documents(?) ORDER BY bm25(documents, 4.0, 1.0), rowid LIMIT ?"
        excerpt = "rowid, title, url, substr(snippet(documents, 1, '', '', '...', 40), 1, ?) FROM documents(?)"
        return [
            Document(*self._select(f"{excerpt} WHERE rowid = ?", EXCERPT_CHARACTERS, match, id)[0])
            for (id,) in self._select(ranked, match, most)
        ]

    def resembling(self, picture: PIL.Image.Image, most: int) -> list[Document]:
        """Those with a near copy of the picture, at any size. Whole numbers keep the order the same everywhere."""
        ids, thumbnails = self._thumbnails
        likeness = np.einsum("ij,j->i", thumbnails, _thumbnail(picture), dtype=np.int32)
        near = np.flatnonzero(likeness >= LEAST_LIKENESS * SCALE**2)
        best = list(dict.fromkeys(ids[place] for place in near[np.argsort(-likeness[near], kind="stable")]))[:most]
        excerpt = "rowid, title, url, substr(text, 1, ?) FROM documents WHERE rowid = ?"
        return [Document(*self._select(excerpt, EXCERPT_CHARACTERS, id)[0]) for id in best]

    @cached_property
    def _thumbnails(self) -> tuple[list[int], NDArray[np.int16]]:
        rows = self._select("document, pixels FROM thumbnails ORDER BY rowid")
        pixels = np.frombuffer(b"".join(each for _, each in rows), np.int16)
        return [id for id, _ in rows], pixels.reshape(-1, 3 * SIDE**2)

    def _select(self, query: str, *values: object) -> list[Any]:
        """A connection for each query, since every episode has a thread of its own."""
        with closing(sqlite3.connect(f"{self.index.absolute().as_uri()}?immutable=1&mode=ro", uri=True)) as database:
            return database.execute(f"SELECT {query}", values).fetchall()


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _thumbnail(picture: PIL.Image.Image) -> NDArray[np.int16]:
    pixels = np.asarray(picture.resize((SIDE, SIDE), PIL.Image.Resampling.BOX), np.float64).ravel()
    pixels -= pixels.mean()
    return np.round(pixels * SCALE / max(float(np.linalg.norm(pixels)), 1)).astype(np.int16)


def _build(path: Path, index: Path) -> None:
    partial, id = index.with_suffix(".partial"), 0
    partial.unlink(missing_ok=True)
    rows = ((file.parent, where, respelt(row, _COLUMNS)) for file in data_files(path) for where, row in read_rows(file))
    with closing(sqlite3.connect(partial)) as database, database:
        database.executescript(f"PRAGMA journal_mode = OFF; {_TABLES}")
        for id, (folder, where, row) in enumerate(rows, 1):
            thumbnails = [(id, _thumbnail(opened(each)).tobytes()) for each in take_images(row, folder, where)]
            fields = checked(row, _Row, where)
            # Scraped text can hold half of a character, which SQLite refuses.
            texts = [(fields[name] or "").encode(errors="replace").decode() for name in ("title", "text", "url")]
            database.execute("INSERT INTO documents(rowid, title, text, url) VALUES (?, ?, ?, ?)", [id, *texts])
            database.executemany("INSERT INTO thumbnails VALUES (?, ?)", thumbnails)
    if not id:
        raise TurncreditError(f"the corpus {path} has no documents")
    partial.replace(index)
