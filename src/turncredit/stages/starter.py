"""`turncredit init`: writes an environment, tasks and a config that train as they are."""

import json
import sys
from collections.abc import Iterable
from importlib import resources
from itertools import product
from pathlib import Path
from random import Random
from typing import Any

from turncredit.errors import TurncreditError

_COLOURS = ("red", "blue", "green", "black", "white", "grey", "yellow", "pink", "brown", "orange", "purple", "silver")
_SOLD = "lamp kettle jacket backpack tent chair rug mug scarf desk towel clock bike sofa hat vase bowl shirt pen bag"
_SHOWN = "door cup boot table sock plate"  # in the conversations alone, so that they give away no task
_REQUESTS = ("Can I buy a {}?", "Do you have a {}?", "Is the {} in stock?")
_SYSTEM = "Check the stock, then answer yes or no."


def write_starter(folder: Path, mcp: bool = False) -> list[Path]:
    bundled, random = resources.files("turncredit") / "starter", Random(0)
    code, config = "server.py" if mcp else "tools.py", (bundled / "config.yaml").read_text()
    if mcp:
        config = config.replace("name: tools.py", "name: mcp\n  reward: exact\n  calls_per_second: 200")
        config = config.replace("  options:\n", f"  options:\n    command: {json.dumps([sys.executable, code])}\n")
    files = {
        "config.yaml": config,
        code: (bundled / code).read_text(),
        "tasks.jsonl": _lines(_task(item, random) for item in _items(_SOLD)),
        "conversations.jsonl": _lines(row for item in _items(_SHOWN) for row in _conversations(item, random)),
    }
    if there := [name for name in files if (folder / name).exists()]:
        raise TurncreditError(f"{folder / there[0]} is already there; give init another folder")
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        (folder / name).write_text(text)
    return [folder / name for name in files]


def _items(things: str) -> list[str]:
    return [f"{colour} {thing}" for thing, colour in product(things.split(), _COLOURS)]


def _task(item: str, random: Random) -> dict[str, Any]:
    answer, prompt = random.choice(("yes", "no")), random.choice(_REQUESTS).format(item)
    return {"key": item.replace(" ", "-"), "prompt": prompt, "item": item, "answer": answer, "stratum": answer}


def _conversations(item: str, random: Random) -> Iterable[dict[str, Any]]:
    """Each result is followed by each answer."""
    call = {"id": "1", "type": "function", "function": {"name": "stock", "arguments": json.dumps({"item": item})}}
    for result, guess in product(("available", "sold out"), ("yes", "no")):
        asked = [
            {"role": "system", "content": _SYSTEM},
            {"role": "user", "content": random.choice(_REQUESTS).format(item)},
        ]
        looked = [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "tool_call_id": "1", "content": result}]
        yield {"stratum": f"{result}, {guess}", "messages": [*asked, *looked, {"role": "assistant", "content": guess}]}


def _lines(rows: Iterable[dict[str, Any]]) -> str:
    return "".join(f"{json.dumps(row)}\n" for row in rows)
