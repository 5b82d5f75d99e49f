"""The commands that score a model, a recording, or another trainer's episodes."""

import json
import re
import sys
from argparse import Namespace as Options
from contextlib import redirect_stdout
from pathlib import Path

from turncredit.credentials import scrub
from turncredit.errors import TurncreditError, printable


def evaluate_command(options: Options) -> None:
    from turncredit.stages.sources import read_config

    if options.samples < 1 or (options.limit is not None and options.limit < 1):
        raise TurncreditError("--samples and --limit should be at least 1")
    if options.url and not (options.model and re.fullmatch(r"https?://[^\s@]+", options.url)):
        raise TurncreditError("--url should be as in http://HOST:8000/v1, with no password in it, and needs --model")
    chosen = [f"model={json.dumps(options.model, ensure_ascii=False)}"] if options.model else []
    config = read_config(options.config, options.set + chosen)

    from turncredit.evaluation.scorecard import scorecard_rows
    from turncredit.stages.assess import assess

    with redirect_stdout(sys.stderr):  # where what the tools print cannot spoil the result
        card = assess(config, options.url, options.samples, options.all, options.limit, options.out)
    if options.json:
        print(scrub(json.dumps(card, indent=2)))
        return
    times = "once" if card["samples"] == 1 else f"{card['samples']} times"
    tasks = f"{card['tasks']} {'held-out ' * card['held_out']}tasks of {card['env']}"
    print(f"{card['model']} on {tasks}, {times} each at temperature {card['temperature']:g}, with 95% intervals")
    seen = [("Not a fair test", f"it was trained on {card['trained_on']} of these tasks")] * bool(card["trained_on"])
    for name, text in (*scorecard_rows(card), *seen):
        print(printable(f"  {name:<20} {text}"))


def replay_command(options: Options) -> int:
    from turncredit.stages.replay import replay
    from turncredit.stages.sources import read_config

    failed, output = False, sys.stdout
    with redirect_stdout(sys.stderr):
        for result in replay(read_config(options.config, options.set), options.file):
            failed |= "error" in result
            shown = {key: value for key, value in result.items() if key != "metrics" or options.metrics}
            print(json.dumps(shown), file=output)
    return int(failed)


def credit_command(options: Options) -> None:
    from turncredit.config import parse_overrides
    from turncredit.credit import build_method, credit_group
    from turncredit.envs.rows import read_rows

    method = build_method(options.method, parse_overrides(options.set))
    for where, group in read_rows(Path("/dev/stdin" if options.file == "-" else options.file)):
        try:
            print(json.dumps(credit_group(method, group, options.normalise)), flush=options.file == "-")
        except TurncreditError as error:
            raise TurncreditError(f"{where}: {error}") from None
