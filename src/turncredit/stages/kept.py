"""The sample of its training groups that a run keeps. Which steps it holds depends only on how many were taken."""

import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from random import Random
from typing import Self

from turncredit.credit.base import Credit
from turncredit.credit.explain import explain
from turncredit.episodes.files import EPISODES, write_forest
from turncredit.episodes.forest import Forest, Group
from turncredit.errors import one_line
from turncredit.tracking.store import Store

FOLDER = "training-sample"
MOST_STEPS, GROUPS_A_STEP = 32, 2


def kept_steps(taken: int) -> dict[int, str]:
    """Each with its artifact's name. The stride doubles as a run goes on, so they spread evenly wherever it ends."""
    stride = 1 << (max(taken - 1, 0) // MOST_STEPS).bit_length()
    return {step: f"{FOLDER}/step-{step + 1:08d}" for step in range(0, taken, stride)}


def worth_showing(groups: Sequence[Group], count: int, seed: int, dull: Callable[[Group], bool]) -> list[Group]:
    """At random, and dull ones only to make up the count."""
    good: list[Group] = []
    rest: list[Group] = []
    for group in Random(seed).sample(groups, len(groups)):
        (rest if dull(group) else good).append(group)
        if len(good) == count:
            break
    return (good + rest)[:count]


class Keeper:
    """Stores on a thread of its own, which leaving the `with` block waits for."""

    def __init__(self, store: Store) -> None:
        self._store, self._thread = store, ThreadPoolExecutor(1)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._thread.shutdown()

    def offer(self, step: int, forest: Forest, credit: Callable[[Group], Credit]) -> None:
        """The forest has been trained on, and must not change again."""
        if step in kept_steps(step + 1):
            groups = worth_showing(forest.groups, GROUPS_A_STEP, step, lambda group: credit(group).tied)
            explain(list(map(credit, groups)))
            self._thread.submit(self._write, step, Forest(groups, forest.fingerprint))

    def _write(self, step: int, forest: Forest) -> None:
        """Also deletes those between the strides, and what an earlier attempt kept of this step and later ones."""
        *earlier, name = kept_steps(step + 1).values()
        try:
            for stale in set(self._store.folders(FOLDER)) - set(earlier):
                self._store.delete(stale)
            with self._store.publish(name) as folder:
                write_forest(forest, folder / EPISODES)
        except Exception as error:  # no reason to stop training
            print(f"step {step + 1}'s episodes were not kept for the report: {one_line(error)}", file=sys.stderr)
