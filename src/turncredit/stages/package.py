"""Makes the folder that is registered and served. The trained weights stay as they are, for retraining."""

import shutil
from collections import defaultdict
from pathlib import Path
from typing import Any

from turncredit.envs.snapshot import family
from turncredit.evaluation.card import model_card
from turncredit.seeds import digest
from turncredit.stages.ancestry import TRAINED_TASKS
from turncredit.stages.run import Record, Run
from turncredit.stages.summary import records_of, summarise
from turncredit.tracking.results import read_episodes


def package(run: Run) -> Record:
    return run.stage("package", lambda artifact: _package(run, artifact / "model"))


def _package(run: Run, folder: Path) -> Record:
    from turncredit.training.hub import fetch_model
    from turncredit.training.servable import write_servable

    trained, tools = fetch_model(run.trained), _common_tools(run)
    write_servable(trained, folder, run.config, tools)
    if (trained / TRAINED_TASKS).exists():
        shutil.copy(trained / TRAINED_TASKS, folder)
    card = model_card(run.config, run.facts, summarise(run, records_of(run)), tools)
    (folder / "README.md").write_text(card, encoding="utf-8")
    size = sum(path.stat().st_size for path in folder.glob("*.safetensors"))
    return {
        "metrics": {"bytes": size, "tools": len(tools)},
        "note": f"{size / 1e6:,.0f} MB in bf16, {len(tools)} tools",
    }


def _common_tools(run: Run) -> list[dict[str, Any]]:
    """As evaluation showed them. A schema that differs between customers, or that only one has, may hold their data."""
    groups = read_episodes(run.store, "evaluate-final").groups
    schemas: defaultdict[str, dict[str, Any]] = defaultdict(dict)
    families: defaultdict[str, set[str]] = defaultdict(set)
    for group in groups:
        for tool in group.tools:
            schemas[name := tool["function"]["name"]][digest(tool)] = tool
            families[name].add(family(group.task, run.facts.get("split_by")))
    return [tool for name, own in schemas.items() if len(own) == 1 < len(families[name]) for tool in own.values()]
