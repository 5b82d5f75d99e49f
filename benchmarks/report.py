"""The report of a synthetic run of 100,000 episodes: what its sample costs a step, and its size and time to open.

Each step's groups go through the code that training uses. Episodes have 4 turns, long results, and a few images.
"""

import argparse
import shutil
import statistics
import tempfile
import time
from pathlib import Path
from random import Random

import numpy as np
import PIL.Image

from turncredit.config import load_config
from turncredit.credit.base import Credit, centre
from turncredit.credit.grpo import Grpo
from turncredit.episodes.files import EPISODES, write_forest
from turncredit.episodes.forest import Call, Episode, Forest, Group, Message, Task, Turn
from turncredit.episodes.images import encoded
from turncredit.evaluation.metrics import describe
from turncredit.stages.kept import FOLDER, Keeper, kept_steps
from turncredit.stages.report import REPORT, report_of
from turncredit.stages.run import Run, write_record
from turncredit.stages.summary import records_of, summarise

GROUPS, GROUP_SIZE, TURNS, HELD_OUT = 25, 8, 4, 200
WORDS = " ".join(Random(0).choices(["order", "refund", "the", "status", "parcel", "of", "was", "sent"], k=2000))
IDS, LOGPROBS = list(range(100)), [-0.25] * 100


def episode(random, skill):
    turns = []
    for _ in range(TURNS):
        choice = random.randrange(3)
        turn = Turn(turns[-1] if turns else None, 0, IDS, [choice, *IDS[1:]], LOGPROBS, text=WORDS[choice:][:200])
        turn.calls = [Call("look_up", {"order": choice})]
        turn.observations = [Message("tool", WORDS[: 200 + 900 * choice], name="look_up")]
        turns.append(turn)
    success = random.random() < skill
    return Episode(turns, float(success), success)


def batch(random, name, groups, size, skill, images):
    forest = Forest([])
    for number in range(groups):
        opening = [Message("user", WORDS[:300], (random.choice(images),) * (number % 4 == 0))]
        episodes = [episode(random, skill) for _ in range(size)]
        forest.groups.append(Group(Task(f"{name}-{number}"), opening, episodes=episodes))
    return forest


def credit(group):
    return Credit(group.scored, Grpo().assign(group.scored, centre))


def build(folder, steps):
    """Returns the run, and the seconds that each step spent on the sample."""
    run, random = Run(str(folder), load_config("demo"), "model", "model", None, ""), Random(0)
    noise = np.random.default_rng(0).integers(0, 256, (16, 12, 16, 3), np.uint8)
    images = [encoded(PIL.Image.fromarray(each).resize((1024, 768), PIL.Image.NEAREST)) for each in noise]
    history, costs = [], []
    with Keeper(run.store) as keeper:
        for step in range(steps):
            forest = batch(random, f"task-{step}", GROUPS, GROUP_SIZE, 0.3 + 0.6 * step / steps, images)
            history.append(describe(forest) | {"seconds": 10.0})
            began = time.perf_counter()
            keeper.offer(step, forest, credit)
            costs.append(time.perf_counter() - began)
    with run.store.publish("grpo") as artifact:
        write_record(artifact, {"history": history, "steps": steps, "stopped": None, "seconds": 10.0 * steps})
    for role, skill in (("baseline", 0.3), ("final", 0.9)):
        forest = batch(random, "held-out", HELD_OUT, 1, skill, images)
        outcomes = {group.task.key: group.episodes[0].reward for group in forest.groups}
        with run.store.publish(f"evaluate-{role}") as artifact:
            write_forest(forest, artifact / EPISODES)
            write_record(artifact, {"metrics": describe(forest), "outcomes": outcomes, "seconds": 60.0})
    return run, costs


def time_to_open(path, repeats):
    """From the request to the first frame after the script has run, each time in a fresh profile."""
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser, times = playwright.chromium.launch(executable_path=shutil.which("chromium")), []
        for _ in range(repeats):
            page = browser.new_page(offline=True)
            began = time.perf_counter()
            page.goto(path.as_uri())
            page.evaluate("new Promise(done => requestAnimationFrame(() => setTimeout(done)))")
            times.append(time.perf_counter() - began)
            said = page.inner_text("#sample")
            page.close()
    return times, said


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--episodes", type=int, default=100_000)
    steps = max(parser.parse_args().episodes // (GROUPS * GROUP_SIZE), 1)
    with tempfile.TemporaryDirectory() as folder:
        run, costs = build(Path(folder), steps)
        stored = sum(path.stat().st_size for path in Path(run.store.uri(FOLDER)).rglob(EPISODES))
        print(f"sample: {len(kept_steps(steps))} of {steps} steps, {stored / 1e6:.1f} MB")
        print(f"cost to a step: mean {statistics.mean(costs) * 1e3:.2f} ms, most {max(costs) * 1e3:.0f} ms")
        began = time.perf_counter()
        run.home.write(REPORT, page := report_of(run, summarise(run, records_of(run))))
        print(f"write: {time.perf_counter() - began:.1f} s\nsize: {len(page) / 1e6:.1f} MB")
        times, said = time_to_open(Path(folder, REPORT), 3)
        print(f"open: median {statistics.median(times):.2f} s, slowest {max(times):.2f} s\n{said}")


if __name__ == "__main__":
    main()
