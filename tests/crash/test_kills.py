"""Each pipeline is killed 20 times on its way, and must end as it does when it is left alone. `-s` shows where."""

import re
import signal
from collections import defaultdict
from itertools import cycle, islice, pairwise
from random import Random

import pytest

from endings import SEED, assert_same, command, ending
from runs import warmed

KILLS = 20
CHECKPOINT = (r"(half of|PUT) .*checkpoints/.*safetensors", r"(rename|delete|DELETE) .*checkpoints/")
PROMOTION = (r"commit register|POST .*/(logged-models|model-versions/create)", r"commit .*_contend|POST .*/alias")
ANSWERED = {"env__name": "toy_envs:Answered", "evaluate__tasks": 8}
PIPELINES = {
    "grpo": {"mlflow__traces": "true"},
    "turnsight": {"method": "turnsight", "rollout__tasks": 2, "rollout__group_size": 2, "train__steps": 3},
    "tcpo": {"method": "tcpo", "credit__options": "{budget: 1}", **ANSWERED},
    "taco": {"method": "taco", "credit__options": "{outcome: reward}", **ANSWERED},
    "critical-state": {
        "method": "critical-state",
        "env__name": "toy_envs:Planted",
        "sft": "{}",
        "credit__options": "{turn: turn-2, prefixes: 8, actions: 4, continuations: 2}",
        "evaluate__tasks": 8,
    },
    "toolanchor": {
        "method": "toolanchor",
        "env__name": "toy_envs:Vault",
        "sft": "{}",
        "rollout": "{tasks: 2, group_size: 2, max_reply_tokens: 70, temperature: 0.3}",
        "anchor": "{teachers: [{model: scripted}], tasks: 4, resumes: 4, epochs: 3}",
        "evaluate__tasks": 6,
    },
    "study": {"verb": "study", "study": "{arms: {grpo: null, tcpo: null}, seeds: [1]}", "train__steps": 2},
    "advise": {"verb": "advise", "advise": "{tasks: 4, continuations: 2, methods: [grpo, tcpo]}"},
}
WARMED = ("critical-state", "toolanchor")


def choose(trace, random):
    """Plans, in the run's order: some for checkpoints and promotion, and the rest dealt over the stages in turn."""
    stages = [line.partition(": ")[0] for line in trace]
    places = defaultdict(lambda: defaultdict(list))
    for index, line in enumerate(trace):
        if "/.locks/" not in line and stages[index] != "conclude":
            places[stages[index]][line].append(index)
    chosen = set()
    for pattern in (*CHECKPOINT, *PROMOTION):
        if matching := [index for index, line in enumerate(trace) if re.search(pattern, line)]:
            chosen.add(random.choice(matching))
    for stage in islice(cycle(random.sample(list(places), len(places))), 10 * KILLS):
        untried = [indices for indices in places[stage].values() if chosen.isdisjoint(indices)]
        if untried and len(chosen) < KILLS:
            chosen.add(random.choice(random.choice(untried)))
    for previous, index in pairwise([-1, *sorted(chosen)]):
        last = max(each for each, stage in enumerate(stages) if stage == stages[index])
        beyond = sorted(set(stages) - set(stages[:last]) - {stages[index]})
        yield {
            "at": re.escape(trace[index]),
            "nth": trace[previous + 1 : index + 1].count(trace[index]),
            "beyond": beyond,
        }


def kill_throughout(attempt, arguments, out, trace, seed, **options):
    kills = []
    for plan in choose(trace.splitlines(), Random(f"{SEED} {seed}")):
        killed = attempt(arguments, out, **plan, **options)
        assert killed.process.wait(600) == -signal.SIGKILL, (kills, killed.noted("errors"))
        kills.append(killed.noted("killed"))
    print("", *kills, sep="\n")
    assert len(kills) == KILLS and len({kill.partition(": ")[0] for kill in kills}) >= 3
    attempt(arguments, out, **options).succeeds()


@pytest.mark.parametrize("pipeline", PIPELINES)
def test_a_pipeline_that_is_killed_again_and_again_ends_the_same(pipeline, attempt, tiny_folder, tmp_path):
    changes, out = PIPELINES[pipeline], tmp_path / "run"
    model = warmed(tmp_path / "warm", tiny_folder, changes["env__name"]) if pipeline in WARMED else tiny_folder
    arguments = command(model, **changes)
    trace = attempt(arguments, tmp_path / "straight").succeeds().noted("trace")
    kill_throughout(attempt, arguments, out, trace, pipeline)
    assert_same(found := ending(out), ending(tmp_path / "straight"))
    assert found["summary.json"]["status"] == "succeeded"


def test_a_run_on_s3_that_is_killed_again_and_again_ends_the_same(attempt, tiny_folder, s3, client, straight):
    kill_throughout(attempt, command(tiny_folder, "killed"), s3, straight.trace, "s3", impatient=True)
    assert_same(ending(s3, "killed"), straight.ending)
