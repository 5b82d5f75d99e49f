"""A vision model that answers questions about an image, for a policy that reads only text."""

import asyncio

from filelock import FileLock
from pydantic import Field, JsonValue

from turncredit.caches import cache_folder
from turncredit.config import Section, Text, Url
from turncredit.endpoint import Endpoint
from turncredit.envs.outages import EnvironmentFailure
from turncredit.episodes.forest import Image
from turncredit.episodes.images import data_uri
from turncredit.errors import TurncreditError
from turncredit.seeds import digest

KEY_VARIABLE = "TURNCREDIT_VISION_KEY"


class Viewer(Section):
    url: Url
    model: Text
    request: dict[str, JsonValue] = Field(default_factory=dict)

    async def ask(self, image: Image, question: str) -> str:
        """A server's replies vary even at temperature 0, so the first is kept, and a replay meets it again."""
        name = digest([self.model_dump(), image.digest, question])
        if kept := await asyncio.to_thread(_kept, name):
            return kept
        content = [{"type": "image_url", "image_url": {"url": data_uri(image)}}, {"type": "text", "text": question}]
        request = {"temperature": 0, **self.request, "messages": [{"role": "user", "content": content}]}
        try:
            choice, _ = await Endpoint(self.url, self.model, KEY_VARIABLE).complete(request)
        except TurncreditError as error:  # such as a wrong key, which is not the policy's fault
            raise EnvironmentFailure(f"the vision model: {error}") from error
        if not (reply := str(choice["message"].get("content") or "").strip()):
            raise EnvironmentFailure(f"the vision model {self.model} gave an empty reply")
        return await asyncio.to_thread(_kept, name, reply)


def _kept(name: str, reply: str = "") -> str:
    """The reply that is kept under this name. If there is none yet, the given one becomes it."""
    folder = cache_folder("vision")
    path = folder / name
    with FileLock(folder / "lock"):
        if reply and not path.exists():
            path.write_bytes(reply.encode(errors="replace"))
        return path.read_bytes().decode() if path.exists() else ""
