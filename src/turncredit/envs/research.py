"""`research`: search and read a local corpus. Its image tools answer in text, so any model can call them."""

import asyncio
from collections.abc import Mapping, Sequence
from math import ceil
from typing import Annotated, Any, ClassVar, Self

import PIL.Image
from pydantic import Field

from turncredit.config import Count, Section, Text
from turncredit.envs.base import Environment
from turncredit.envs.corpus import Corpus, Document
from turncredit.envs.prompted import Prompted
from turncredit.envs.tools import Schema, ToolError, schemas_of, tool
from turncredit.envs.viewer import Viewer
from turncredit.episodes.forest import Image, Task
from turncredit.episodes.images import encoded, opened, plain
from turncredit.errors import TurncreditError

GRID = 1000  # a model that cannot see an image does not know its size either
LONGEST_SIDE = 2048  # of what the vision model is sent
Box = Annotated[
    list[float] | None, Field(description=f"A part of it: [left, top, right, bottom], each from 0 to {GRID}")
]


class Options(Section):
    tools: Annotated[list[Text], Field(min_length=1)] | None = None
    viewer: Viewer | None = None
    results: Count = 5
    page_characters: Count = 4000


class Research(Prompted):
    """A subclass may replace any of its tools, and add others."""

    forking = "copy"  # its tools only read
    corpus: ClassVar[Corpus]  # set by the stage, which fetches what the option names
    options: ClassVar[Options]
    _offered: ClassVar[list[Schema]]
    _unready: ClassVar[str | None]

    def __init__(
        self,
        task: Task,
        system: str | None = None,
        show_images: bool = True,
        corpus: str | None = None,
        tools: list[str] | None = None,
        viewer: dict[str, Any] | None = None,
        results: int | None = None,
        page_characters: int | None = None,
    ) -> None:
        super().__init__(task, system, show_images)
        if self._unready:  # only now, since a recipe leaves the corpus to its user, and must still load
            raise TurncreditError(self._unready)

    @classmethod
    def with_options(cls, options: Mapping[str, Any]) -> type[Self]:
        own = Options(**{name: options[name] for name in Options.model_fields if options.get(name) is not None})
        schemas = {each["function"]["name"]: each for each in schemas_of(cls, Environment)}
        lacking = cls._lacking(own)
        for name in own.tools or ():
            if name not in schemas:
                raise TurncreditError(f"env.options.tools: there is no tool {name!r}; use {', '.join(schemas)}")
            if name in lacking:
                raise TurncreditError(f"env.options.tools: {lacking[name]}")
        offered = [each for name, each in schemas.items() if name in (own.tools or schemas) and name not in lacking]
        return cls.variant(options=own, _offered=offered, _unready=None if own.tools else lacking.get("search"))

    @classmethod
    def _lacking(cls, options: Options) -> dict[str, str]:
        """Why each tool that cannot work cannot. One that a subclass replaces needs nothing of ours."""
        has_corpus = hasattr(cls, "corpus")
        needs = {
            "search": (has_corpus, "env.options.corpus"),
            "read": (has_corpus, "env.options.corpus"),
            "search_image": (has_corpus and cls.corpus.has_images, "an env.options.corpus with images"),
            "ask_image": (bool(options.viewer), "env.options.viewer"),
        }
        ours = (name for name in needs if getattr(cls, name) is getattr(Research, name))
        return {name: f"{name} needs {needs[name][1]}" for name in ours if not needs[name][0]}

    @property
    def tools(self) -> list[Schema]:
        return self._offered

    @tool
    def search(self, query: str) -> str:
        """Search the documents by keywords. Gives the best ones, each with its id and an excerpt."""
        return _listed(self.corpus.search(query, self.options.results))

    @tool
    def read(self, id: int, page: int = 1) -> str:
        """Read a page of the document with this id."""
        if not (document := self.corpus.document(id)):
            raise ToolError(f"there is no document {id}")
        size = self.options.page_characters
        pages = ceil(len(document.text) / size) or 1
        if not 1 <= page <= pages:
            raise ToolError(f"the page must be from 1 to {pages}")
        return f"{_heading(document)}, page {page} of {pages}\n{document.text[(page - 1) * size : page * size]}"

    @tool
    def search_image(self, image: int = 1, box: Box = None) -> str:
        """Find the documents that show the attached image with this number."""
        return _listed(self.corpus.resembling(self.picture(image, box), self.options.results))

    @tool
    async def ask_image(self, question: Annotated[str, Field(max_length=4000)], image: int = 1, box: Box = None) -> str:
        """Ask a vision model about the attached image with this number."""

        def view() -> Image:
            picture = self.picture(image, box)
            picture.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
            return plain(encoded(picture), "the box")

        assert self.options.viewer
        return await self.options.viewer.ask(await asyncio.to_thread(view), question)

    def picture(self, image: int, box: Sequence[float] | None) -> PIL.Image.Image:
        """One of the task's images, counted from 1, or a box of it."""
        if not 1 <= image <= len(self.task.images):
            raise ToolError(f"there is no image {image}; this task has {len(self.task.images)}")
        box = (0, 0, GRID, GRID) if box is None else box
        if not (len(box) == 4 and 0 <= box[0] < box[2] <= GRID and 0 <= box[1] < box[3] <= GRID):
            raise ToolError(f"the box must be [left, top, right, bottom], each from 0 to {GRID}, and not be empty")
        whole = opened(self.task.images[image - 1])
        left, top, right, bottom = (edge * side / GRID for edge, side in zip(box, whole.size * 2, strict=True))
        return whole.crop((int(left), int(top), ceil(right), ceil(bottom)))


def _heading(document: Document) -> str:
    return " ".join(filter(None, [f"[{document.id}]", document.title[:200], document.url and f"({document.url})"]))


def _listed(documents: Sequence[Document]) -> str:
    return "\n\n".join(f"{_heading(each)}\n{' '.join(each.text.split())}" for each in documents) or "Nothing was found."
