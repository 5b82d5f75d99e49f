"""The process that torchrun starts for each rank."""

import json
import os
import pkgutil
import sys
import traceback
from functools import partial
from pathlib import Path

from turncredit import tether
from turncredit.credentials import scrub_output
from turncredit.errors import TurncreditError, one_line


def work(uri: str, stage: str, train: str) -> None:
    from turncredit.stages.layout import visible_gpus
    from turncredit.stages.run import Run
    from turncredit.stages.team import Team

    run, team = Run.open(uri), Team()
    team.join(on_gpu=bool(visible_gpus(run.config)))
    if team.rank:
        team.follow()
    else:
        run.stage(stage, partial(pkgutil.resolve_name(train), run, team))
        team.dismiss()


def main(uri: str, stage: str, train: str, notes: str, launcher: str) -> int:
    tether.end_with(int(launcher))
    scrub_output()
    try:
        work(uri, stage, train)
    except Exception as error:
        rank = os.environ["RANK"]
        draft = Path(notes, rank)
        draft.write_text(
            json.dumps({"rank": rank, "error": one_line(error), "expected": isinstance(error, TurncreditError)})
        )
        draft.rename(draft.with_suffix(".json"))
        traceback.print_exc()
        return 1
    return 0


if __name__ == "__main__":
    code = main(*sys.argv[1:])
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(code)  # an orderly exit would wait for ranks that may be gone
