"""What TurnSight's and TCPO's evidence costs, and whether their credit finds the turn that decides an episode."""

import argparse
import copy
import statistics
import time
from collections import defaultdict

import numpy as np
import torch
from transformers import AutoModelForCausalLM

from turncredit.config import Config, load_config
from turncredit.credit import build_method
from turncredit.credit.turnsight import hindsight_block
from turncredit.envs.benchmarks.bfcl import Bfcl
from turncredit.envs.long_orders import LongOrders
from turncredit.envs.tasks import TaskStream
from turncredit.stages.agent import Agent
from turncredit.stages.feed import Feed
from turncredit.stages.policy import AgentPolicy
from workload import MODEL

DECISIVE = 1
KEYS = ("miss_param_100", "base_1", "base_0")


def hindsight(keys: list[str], precision: str) -> None:
    """One gold episode at a time, so nothing is shared between episodes."""
    tasks = {task.key: task for task in Bfcl.tasks(None)}
    with Agent(
        MODEL, Config(model=MODEL, precision=precision, env={"name": "bfcl"}, rollout={"max_turns": 40})
    ) as agent:
        policy = AgentPolicy(agent, 0)
        plain = AutoModelForCausalLM.from_pretrained(MODEL, dtype=agent.learner.model.decoder.like.dtype)
        for key in keys:
            turns = next(agent.play([tasks[key]], 1, 0, 1.0, demonstrate=True).episodes()).turns
            ahead = ((turn, turns[k : k + depth]) for k, turn in enumerate(turns) for depth in (1, 2, 3))
            asked = [(turn, hindsight_block(each, 2000)) for turn, each in ahead]
            began = time.perf_counter()
            ours = policy.score([turn for turn, _ in asked], True, [block for _, block in asked])
            middle, theirs, distinct = time.perf_counter(), [], {}
            for each in asked:
                path, started = policy.path(*each), time.perf_counter()
                with torch.no_grad():
                    ids = torch.as_tensor(path.ids)
                    logits = plain(ids[None, :-1], logits_to_keep=len(path.targets), use_cache=False).logits[0]
                theirs.append(logits.float().log_softmax(-1).gather(1, ids[path.targets, None]).mean().item())
                distinct[each] = time.perf_counter() - started
            forest, apart = middle - began, time.perf_counter() - middle
            gap = np.abs(np.array([each.mean() for each in ours]) - theirs).max()
            print(
                f"{key}: {len(turns)} turns, {turns[-1].length} tokens, {len(asked)} passes; forest {forest:.1f} s, "
                f"plain {apart:.1f} s, {apart / forest:.1f}x; "
                f"{len(distinct)} distinct passes {sum(distinct.values()):.1f} s; means differ by {gap:.2g} at most",
                flush=True,
            )


def counterfactuals(model: str, tasks: int, steps: int) -> None:
    """Each budget gathers on the same batches. The first step warms up, and the weights barely move."""
    budgets = [(5, 4), (1, 4), (1, 2), (1, 1)]
    spent, rest = defaultdict(list), []
    with Agent(model, load_config("demo-tcpo", [f"rollout.tasks={tasks}"]), "rl") as agent:
        for step in range(steps + 1):
            for budget in budgets:
                agent.method = build_method("tcpo", dict(zip(("budget", "alternatives"), budget, strict=True)))
                feed = Feed(agent, TaskStream(list(LongOrders.tasks(None)), step))
                agent.serving.publish(step)  # which empties the cache
                began = time.perf_counter()
                forest = feed.take(step, gather=False)
                sampled, engine = time.perf_counter(), agent.serving.sampler.engine
                before = engine.computed_tokens
                agent.gather(forest.groups, step)
                new = sum(len(branch.turns[-1].tokens) for group in forest.groups for branch in group.branches)
                spent[budget].append((time.perf_counter() - sampled, engine.computed_tokens - before, new))
            updating = time.perf_counter()
            agent.update(forest, step, 1e-9)
            rest.append(sampled - began + time.perf_counter() - updating)
    others = statistics.mean(rest[1:])
    print(f"Sampling and the update take {others:.1f} s")
    for (budget, alternatives), rows in spent.items():
        seconds, computed, new = np.mean(rows[1:], 0)
        share = seconds / (seconds + others)
        print(f"L {budget}, M {alternatives}: {seconds:.2f} s, {share:.1%}; {computed:.0f} tokens for {new:.0f} new")


def decisive(model: str, tasks: int, shuffles: int = 200) -> None:
    """Of the whole episodes that get any credit, how many get their largest on the deciding turn. Ties are shared."""
    random = np.random.default_rng(0)
    with Agent(model, load_config("demo-tcpo")) as agent:
        groups = agent.play(list(LongOrders.tasks(None))[:tasks], 12, 0, 1.0).groups

        def hits(groups: list) -> np.ndarray:
            """In all, in successes and in failures."""
            found = {True: [], False: []}
            for credit in map(agent.credit, groups):
                for episode, row in zip(credit.episodes, credit.channels[0].advantages, strict=True):
                    if len(row) == 4 and (sizes := np.abs(row)).any():
                        top = np.isclose(sizes, sizes.max())
                        found[episode.success].append(top[DECISIVE] / top.sum())
            return np.array([np.mean(found[True] + found[False]), np.mean(found[True]), np.mean(found[False])])

        def shuffled() -> list:
            """Each episode's evidence and scores, dealt out again among its turns."""
            copies = [copy.copy(group) for group in groups]
            for group in copies:
                group.episodes = [copy.copy(episode) for episode in group.episodes]
                for episode in group.episodes:
                    dealt = [episode.turns[at] for at in random.permutation(len(episode.turns))]
                    episode.turns = [copy.copy(turn) for turn in episode.turns]
                    for turn, other in zip(episode.turns, dealt, strict=True):
                        turn.evidence, turn.score = other.evidence, other.score
            return copies

        for name in ("grpo", "turnsight", "tcpo"):
            agent.method = build_method(name)
            agent.gather(groups, 0)
            real, chance = hits(groups), np.array([hits(shuffled()) for _ in range(shuffles)])
            odds = (1 + (chance >= real - 1e-9).sum(0)) / (1 + shuffles)
            cells = zip(("all", "successes", "failures"), real, chance.mean(0), odds, strict=True)
            print(
                name,
                *(f"{part} {own:.2f} against {other:.2f} (p {p:.3f});" for part, own, other, p in cells),
                flush=True,
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["hindsight", "counterfactuals", "decisive"])
    parser.add_argument("--model", help="a warm start on orders-long: DIR/artifacts/sft/model of a demo")
    parser.add_argument("--keys", nargs="+", default=[f"multi_turn_{key}" for key in KEYS])
    parser.add_argument("--tasks", type=int, default=6, help="in a step, for counterfactuals")
    parser.add_argument("--steps", type=int, default=2)
    parser.add_argument("--precision", default="auto", help="for hindsight")
    options = parser.parse_args()
    if options.part == "hindsight":
        hindsight(options.keys, options.precision)
    elif options.part == "counterfactuals":
        counterfactuals(options.model, options.tasks, options.steps)
    else:
        decisive(options.model, 24)


if __name__ == "__main__":
    main()
