"""`env.benchmark`: published questions and their scoring, for an environment that brings only the tools."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError

from turncredit.config import JudgeConfig
from turncredit.envs.attempt import Scorer, exact
from turncredit.envs.base import Environment
from turncredit.envs.benchmarks.answers import AnswerJudge, multiple_choice, quasi_exact
from turncredit.envs.benchmarks.published import BrowseComp, Gaia, HrBench, Published, VdrBench, VStar
from turncredit.envs.columns import tasks_of
from turncredit.envs.headings import respelt
from turncredit.envs.prompted import Prompted
from turncredit.envs.rows import Row, read_rows
from turncredit.episodes.forest import Task
from turncredit.errors import TurncreditError
from turncredit.plugins import refused


@dataclass(frozen=True)
class Preset:
    shape: type[Published]
    files: tuple[str, ...]  # in a folder, the first of these patterns that matches anything gives the rows
    rule: Scorer | None = None  # without one, a judge if there is one, and otherwise an exact match
    split_by: str | None = None
    secret: bool = False  # its authors ask that its text is not spread

    def scorer(self, judge: JudgeConfig | None) -> Scorer:
        return self.rule or (AnswerJudge.of(judge) if judge else exact)

    def applied(self, environment: type[Environment]) -> type[Environment]:
        if not issubclass(environment, Prompted) or environment.provides("tasks"):
            raise TurncreditError(
                f"env.benchmark: {environment.__name__} does not take its tasks as prompts; "
                "use research, image-code, prompts, mcp, a file of functions or a subclass of Prompted"
            )
        tasks = classmethod(lambda cls, data: self._tasks(cls, data))
        return environment.variant(tasks=tasks, split_by=self.split_by or environment.split_by)

    def _tasks(self, environment: type[Environment], data: Path | None) -> Iterator[Task]:
        if data is None:
            raise TurncreditError("env.data is required: give the benchmark's file or folder, or its short name")
        found = (sorted(data.glob(pattern)) for pattern in self.files)
        files = next(filter(None, found), None) if data.is_dir() else [data]
        if not files:
            raise TurncreditError(f"{data} has no {' or '.join(self.files)}; name the file that holds the rows")
        for file in files:
            yield from tasks_of(self._rows(file), file.parent, environment._task_columns, environment.task_model)

    def _rows(self, file: Path) -> Iterator[tuple[str, Row]]:
        for where, published in read_rows(file):
            try:
                row = self.shape.model_validate(respelt(published, self.shape.model_fields)).row(file.parent)
            except ValidationError as error:
                raise TurncreditError(f"{where} is not a row of {refused(self.shape.__name__, error)}") from None
            except ValueError as error:
                raise TurncreditError(f"{where}: {error}") from None
            if row:
                yield where, row


_GAIA_FILES = tuple(f"{folder}metadata.{kind}" for folder in ("", "2023/validation/") for kind in ("parquet", "jsonl"))
PRESETS = {
    "vstar": Preset(VStar, ("test_questions.jsonl", "**/*.parquet"), multiple_choice, "picture"),
    "hr-bench": Preset(HrBench, ("*.parquet", "*.tsv"), multiple_choice, "question"),
    "gaia": Preset(Gaia, _GAIA_FILES, quasi_exact),
    "browsecomp": Preset(BrowseComp, ("*.csv",), secret=True),
    "vdr-bench": Preset(VdrBench, ("**/*.parquet",), split_by="picture"),
}


def preset_of(name: str | None) -> Preset | None:
    if name and name not in PRESETS:
        raise TurncreditError(f"env.benchmark: {name!r} is unknown; use {', '.join(PRESETS)}")
    return PRESETS[name] if name else None
