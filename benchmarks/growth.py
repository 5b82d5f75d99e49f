"""How a step's time and memory grow with its size, and over many steps."""

import argparse
import tempfile

from harness import Clock, Contender, heading, median, peak_bytes, row

BASE = {"turns": 3, "group_size": 8, "tasks": 4, "context": 400}


def table(options: argparse.Namespace) -> None:
    """Memory is the peak, less what the process held once it had loaded the model."""
    heading("ten times the size", "Ten times the", "Distinct tokens", "Attended pairs", "CPU time", "Memory")
    units = {"tokens": (1, ""), "pairs": (1e3, " K"), "cpu": (1e-3, " ms"), "added": (1e6, " MB")}
    first = None
    for name in ("", *BASE):
        sizes = {key: size * ((2 if options.tiny else 10) if key == name else 1) for key, size in BASE.items()}
        laps = Contender(name, "growth:train", {"steps": options.steps, **sizes}).laps()
        found = {key: median(laps, key) for key in units} | {"added": laps[-1]["added"]}
        first = first or found
        cells = (f"{found[key] / by:,.0f}{unit} ({found[key] / first[key]:.1f}x)" for key, (by, unit) in units.items())
        row(name or BASE, *cells)


def flat(options: argparse.Namespace) -> None:
    steps, sizes = 10 if options.tiny else options.flat_steps, BASE | {"tasks": 2, "context": 100, "turns": 2}
    laps = Contender("flat", "growth:train", {"steps": steps, **sizes}).laps()
    heading("many steps", "Step", "Peak memory", "Median CPU time since the last row")
    marks = sorted({max(1, steps * tenths // 10) for tenths in (1, 2, 4, 6, 8, 10)})
    for start, end in zip([0, *marks], marks, strict=False):
        row(end, f"{laps[end - 1]['peak'] / 1e6:.0f} MB", f"{1000 * median(laps[start:end], 'cpu'):.0f} ms")


def train(clock: Clock, steps: int, turns: int, group_size: int, tasks: int, context: int) -> None:
    import numpy as np

    from small import save_model
    from turncredit.config import Config
    from turncredit.envs.tasks import Task, TaskStream
    from turncredit.stages.agent import Agent
    from turncredit.stages.feed import Feed
    from turncredit.training.batch import token_paths

    env = {"name": "small:Talk", "options": {"turns": turns, "context": context}}
    rollout = {"tasks": tasks, "group_size": group_size, "max_turns": turns, "max_reply_tokens": 128}
    with tempfile.TemporaryDirectory() as folder:
        config = Config(model=save_model(folder), env=env, rollout=rollout, train={"steps": steps + 1})
        with Agent(config.model, config, "rl") as agent:
            agent.chat.stop_ids |= frozenset(range(0, 256, 8))  # a reply that is cut short would end its episode
            feed, loaded = Feed(agent, TaskStream([Task(str(key)) for key in range(5000)], 0)), peak_bytes()
            for step in range(steps + 1):
                agent.serving.publish(step)
                agent.update(forest := feed.take(step), step, 1e-4)
                clock.lap(0, added=peak_bytes() - loaded)
                turns_of = [each.turns for each in forest.episodes()]
                assert sum(map(len, turns_of)) > 0.8 * turns * len(turns_of)
                paths = [p for own in turns_of for p in token_paths(own, np.ones(own[-1].length, bool))]
                (pack,) = agent.learner.model.decoder.packs(paths, 2**30)
                for lap in clock.laps[-1:]:
                    lap.update(tokens=len(pack.ids), pairs=int((pack.depths + 1).sum()))
                clock.start()
