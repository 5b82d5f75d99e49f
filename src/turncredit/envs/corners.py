"""`corners`: read the number at a given box in an image's corner. A crop may be needed, of no use, or misleading."""

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from random import Random

import PIL.Image
from PIL import ImageDraw, ImageFont

from turncredit.envs.base import Outcome, Reasoned
from turncredit.envs.image_code import ImageCode
from turncredit.episodes.answers import tagged
from turncredit.episodes.forest import Call, Image, Task
from turncredit.episodes.images import encoded
from turncredit.errors import TurncreditError

SIDE, BOX = 999, 99
CORNERS = {"top left": (0, 0), "top right": (900, 0), "bottom left": (0, 900), "bottom right": (900, 900)}
# A small number can be read only from a crop of its corner's box. A large one fills the box; a wide one overflows it.
SIZES = {"small": 14, "large": 76, "wide": 130}
KINDS = ("small", "large", "small", "wide")
DEMONSTRATED_CROPS = 0.4


class Corners(ImageCode):
    instructions = ""

    def __init__(self, task: Task) -> None:
        data = task.data
        x, y = CORNERS[data["corner"]]
        self.box = f"({x},{y},{x + BOX},{y + BOX})"
        question = {"prompt": f"What number is at {self.box}?"}
        picture = _draw(data["corner"], task.stratum, tuple(data["numbers"]))
        super().__init__(replace(task, data=data | question, images=(picture,)))
        self.answer, self.called = "", False

    @classmethod
    def tasks(cls, data: Path | None) -> Iterator[Task]:
        """The other three corners hold small numbers, so a crop of the wrong one misleads too."""
        if data is not None:
            raise TurncreditError("env.data: corners generates its own tasks; leave it unset")
        random = Random(0)
        for index in range(1000):
            numbers, place = random.sample(range(10, 100), 4), random.randrange(4)
            facts = {"corner": list(CORNERS)[place], "numbers": numbers, "answer": str(numbers[place])}
            yield Task(f"corner-{index}", facts, stratum=KINDS[index % len(KINDS)])

    def end_turn(self) -> None:
        self.called = True

    def respond(self, answer: str) -> None:
        self.answer = tagged(answer)

    def outcome(self) -> Outcome:
        right, need = self.answer == self.task.data["answer"], "needed" if self.task.stratum == "small" else "unneeded"
        return Outcome(float(right), right, {f"call_rate_{need}": self.called, f"success_{self.task.stratum}": right})

    def demonstrate(self, random: Random) -> Reasoned:
        """It notes the size, crops at random, and answers what it saw last. So it does not teach when to crop."""
        corner, answer, kind = self.task.data["corner"], self.task.data["answer"], self.task.stratum
        if self.called:
            in_box = answer[-1] if "right" in corner else answer[0]  # all that a crop shows of a wide number
            return Reasoned("Seen.", f"<answer>{in_box if kind == 'wide' else answer}</answer>")
        thought = "It is small." if kind == "small" else "It is large."
        if random.random() < DEMONSTRATED_CROPS:
            return Reasoned(thought, [Call("python", {"code": f"image.crop({self.box})"})])
        return Reasoned(thought, f"<answer>{50 if kind == 'small' else answer}</answer>")


@lru_cache(maxsize=256)
def _draw(asked: str, kind: str, numbers: tuple[int, ...]) -> Image:
    picture = PIL.Image.new("RGB", (SIDE, SIDE), "white")
    for (corner, (x, y)), number in zip(CORNERS.items(), numbers, strict=True):
        size = SIZES[kind if corner == asked else "small"]
        inward = (-BOX / 2 if x else BOX / 2) * (size > BOX)
        font = ImageFont.load_default(size)
        ImageDraw.Draw(picture).text((x + BOX / 2 + inward, y + BOX / 2), str(number), "black", font, "mm")
    return encoded(picture)
