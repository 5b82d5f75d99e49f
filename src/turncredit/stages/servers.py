"""The vLLM servers of each node, and the folder from which they load weights."""

import shutil
import socket
from collections.abc import Callable, Sequence
from pathlib import Path

from turncredit.sampling.vllm.server import LOOPBACK, Launch, Server
from turncredit.stages.team import Member, Team, everywhere
from turncredit.training.hub import fetch_model


class Servers(Member):
    """Each node's first rank keeps that node's. `folder` has the same name on all of them."""

    def __init__(self, team: Team, folder: Path) -> None:
        super().__init__(team)
        self.folder = folder
        self._own: dict[str, Server] = {}

    @everywhere
    def start(self, model: str, launch: Launch, gpus: Sequence[Sequence[int]]) -> dict[str, Callable[[], str | None]]:
        """Returns every node's URLs, each with its last words where they can be heard."""
        # Their routes for weights take no key, so they leave the machine only where another node must reach them.
        host = socket.gethostbyname(socket.gethostname()) if self.team.nodes > 1 else LOOPBACK
        for each in gpus if self.team.leads_node else ():
            server = Server(str(fetch_model(model)), launch, host, each)
            self._own[server.url] = server
        urls = [url for node in self.team.gather(list(self._own)) for url in node]
        return {url: self._own[url].last_words if url in self._own else lambda: None for url in urls}

    @everywhere
    def discard(self, folder: Path) -> None:
        if self.team.leads_node:
            shutil.rmtree(folder, ignore_errors=True)

    def close(self) -> None:
        for server in self._own.values():
            server.stop()
        if self.team.leads_node:
            shutil.rmtree(self.folder, ignore_errors=True)
