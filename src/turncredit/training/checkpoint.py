"""A trainer's state as a folder of safetensors and JSON. Nothing is pickled."""

import json
from pathlib import Path
from typing import Any

from safetensors import safe_open
from safetensors.torch import save_file

from turncredit.episodes.files import check_format
from turncredit.training.trainer import Trainer

FORMAT = 1


def save_checkpoint(trainer: Trainer, progress: dict[str, Any], folder: Path) -> None:
    master, state = trainer.weights.master, trainer.optimiser.state
    moments = {f"{name}/{kind}": value for name in master for kind, value in state.get(master[name], {}).items()}
    save_file(master, folder / "weights.safetensors")
    save_file(moments, folder / "optimiser.safetensors")
    (folder / "progress.json").write_text(json.dumps({"format": FORMAT, **progress}))


def load_checkpoint(trainer: Trainer, folder: Path) -> dict[str, Any]:
    progress: dict[str, Any] = json.loads((folder / "progress.json").read_text())
    check_format(folder, progress.pop("format"), FORMAT)
    master = trainer.weights.master
    with safe_open(folder / "weights.safetensors", "pt") as file:
        for name, weight in master.items():
            weight.copy_(file.get_tensor(name))
    with safe_open(folder / "optimiser.safetensors", "pt") as file:
        for key in file.keys():  # noqa: SIM118 (not a dict)
            name, _, kind = key.rpartition("/")
            trainer.optimiser.state[master[name]][kind] = file.get_tensor(key).to(master[name].device, copy=True)
    trainer.weights.refresh()
    return progress
