"""`image-code`: Think, Code, Answer. The model writes Python that transforms an image, and is shown the result."""

import base64

from turncredit.envs.base import Result
from turncredit.envs.sandboxed import Sandboxed
from turncredit.envs.tools import ToolError, tool
from turncredit.episodes.forest import Image, Task
from turncredit.episodes.images import ImageError, plain
from turncredit.sandbox import Limits, pool
from turncredit.sandbox.job import MIB

LIMITS = Limits(seconds=20, memory_bytes=2048 * MIB, output_bytes=192 * MIB, disk_bytes=256 * MIB)  # for an 8K image
MOST_IMAGES = 4  # from one call
MOST_PRINTED = 2000  # characters


class ImageCode(Sandboxed):
    _programs = "turncredit.sandbox.pictures"
    instructions = "Think between <think> and </think>. Give the answer between <answer> and </answer>."

    def __init__(self, task: Task, system: str | None = None) -> None:
        super().__init__(task, system)
        self.images = list(task.images)

    @tool
    async def python(self, code: str) -> Result:
        """Run Python on the PIL `image`, or all `images` so far, and see the image that it ends with."""
        given = [base64.b64encode(each.data).decode() for each in self.images]
        job = pool.Job("transform", {"code": code, "images": given, "most": MOST_IMAGES})
        (ran,) = await pool.run([job], LIMITS, self._programs)
        printed = ran.stdout[:MOST_PRINTED].strip()
        if ran.error or not ran.value:
            fault = ran.error or "the code gave no image; end it with one"
            raise ToolError(f"{fault}. It printed: {printed}" if printed else fault)
        try:  # the code may have written anything in the result's place
            made = tuple(plain(Image(base64.b64decode(each)), "the image") for each in ran.value[:MOST_IMAGES])
        except (ValueError, TypeError) as error:
            raise ToolError(str(error) if isinstance(error, ImageError) else "the code gave no image") from None
        self.images += made
        return Result(printed, made)
