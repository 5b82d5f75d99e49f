"""Credits the first batch, and stops a run whose method has nothing to learn from it."""

import time
from collections.abc import Sequence
from pathlib import Path

from turncredit.credentials import quoted
from turncredit.credit import Credit
from turncredit.credit.explain import explain
from turncredit.episodes.files import EPISODES, write_forest
from turncredit.errors import TurncreditError
from turncredit.seeds import derive_seed
from turncredit.stages.parts import make_method
from turncredit.stages.rollout import nothing_to_learn
from turncredit.stages.run import Record, Run
from turncredit.tracking.results import read_episodes

SHOWN_EPISODES, SHOWN_TURNS = 16, 12


def score(run: Run) -> Record:
    return run.stage("score", lambda artifact: _score(run, artifact))


def _score(run: Run, artifact: Path) -> Record:
    from turncredit.stages.agent import Agent

    config = run.config
    if "fork" not in make_method(config).needs:  # it samples nothing, so it starts no server
        config = config.model_copy(update={"sampler": type(config.sampler)()})
    forest = read_episodes(run.store, "rollout")
    with Agent(run.start, config) as agent:
        began = time.monotonic()
        agent.gather(forest.groups, derive_seed(config.seed, "score"))
        credits = [agent.credit(group) for group in forest.groups]
        metrics = explain(credits) | {"credit/seconds": time.monotonic() - began} | agent.take_spent()
    write_forest(forest, artifact / EPISODES)
    if not (useful := [credit for credit in credits if not credit.tied]):
        raise TurncreditError(nothing_to_learn(run, forest, artifact / EPISODES))
    note = f"{len(useful)} of {len(credits)} groups to learn from"
    note += f", and credit on {metrics['credit/credited_turns']:.0%} of turns"
    if failed := [branch.error for group in forest.groups for branch in group.branches if branch.error]:
        note += f"; {len(failed)} forks failed, the first with {quoted(failed[0][:200])}"
    return {"metrics": metrics, "table": _table(useful[0]), "note": note}


def _table(credit: Credit) -> list[Sequence[str]]:
    """One group's advantages, for Kubeflow's UI. It holds numbers alone."""
    episodes = credit.episodes[:SHOWN_EPISODES]
    width = min(max(len(episode.turns) for episode in episodes), SHOWN_TURNS)
    rows: list[Sequence[str]] = [["Reward", *(f"Turn {k + 1}" for k in range(width))]]
    for episode in episodes:
        cells = [f"{turn.evidence['credit']['advantage']:+.3f}" for turn in episode.turns]
        rows.append([f"{episode.reward:.3g}", *(cells + [""] * width)[:width]])
    return rows
