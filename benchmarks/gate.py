"""The promotion gate's false passes and power, on simulated outcomes: at one look, and over a year of weekly ones.

A model solves a task if a standard normal number falls under its success rate's quantile. That number has a part that
all models share (the task's difficulty), a part that the model shares within a family, and the model's own luck.
Every simulation has a held-out set of its own.
"""

import argparse
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from scipy.special import ndtri

from turncredit.evaluation.gate import YEAR, beats, level_of, sensitivity

GAIN = 0.1
ARRIVALS = (1, 5, 26, 52)


@dataclass(frozen=True)
class Scenario:
    rate: float = 0.45  # the champion's
    difficulty: float = 0.0  # this part's share of the variance
    tasks: int = 400
    family: int = 1  # tasks in each
    together: float = 0.0  # the family's share of the variance
    fresh: bool = False  # new tasks each week. Otherwise the champion's outcomes repeat, as under greedy decoding.


HARDEST, SPREAD = Scenario(), Scenario(difficulty=0.8)
FAMILIES = Scenario(difficulty=0.5, family=5, together=0.25)
LOOKS = {
    "Independent outcomes, 0.45": HARDEST,
    "Independent outcomes, 0.2": Scenario(0.2),
    "Independent outcomes, 0.8": Scenario(0.8),
    "Spread difficulties, 0.45": SPREAD,
    "Spread difficulties, 0.2": replace(SPREAD, rate=0.2),
    "Spread difficulties, 0.8": replace(SPREAD, rate=0.8),
    "Few tasks differ, 0.8": Scenario(0.8, 0.999),
    "80 families of 5": FAMILIES,
    "6 families of 66": replace(FAMILIES, family=66),
    "Spread, 50 tasks": replace(SPREAD, tasks=50),
    "Independent, 1,000 tasks": Scenario(tasks=1000),
}
YEARS = {
    "Independent outcomes": HARDEST,
    "Spread difficulties": SPREAD,
    "Independent, fresh tasks weekly": Scenario(fresh=True),
}


class HeldOut:
    def __init__(self, scenario, count, seed):
        self.scenario, self.random = scenario, np.random.default_rng(seed)
        self.shape = count, scenario.tasks // scenario.family, scenario.family
        self.draw_tasks()

    def draw_tasks(self):
        self.difficulty = self._part(self.scenario.difficulty, self.shape)

    def play(self, rate):
        """[simulations, families]: the tasks that a new model solves. `rate` is one number, or one a simulation."""
        together = self._part(self.scenario.together, (*self.shape[:2], 1))
        luck = self._part(1 - self.scenario.difficulty - self.scenario.together, self.shape)
        return (self.difficulty + together + luck < ndtri(rate).reshape(-1, 1, 1)).sum(2, dtype=np.int8)

    def _part(self, variance, shape):
        return variance and variance**0.5 * self.random.standard_normal(shape, np.float32)


def totals(gains, family):
    return np.column_stack([gains, np.full(len(gains), float(family))])


@cache
def _beats(tally, family, look):
    return beats(totals(np.repeat(np.arange(-family, family + 1), tally), family), look)


def passes(gains, family, looks):
    """The gate sees only how many families gained each amount, and the level, so equal cases are decided once."""
    tallies = np.stack([(gains == value).sum(1) for value in range(-family, family + 1)], 1).tolist()
    looks = [2 if level_of(look) == level_of(2) else look for look in np.broadcast_to(looks, len(gains)).tolist()]
    return np.array([_beats(tuple(tally), family, look) for tally, look in zip(tallies, looks, strict=True)])


def differences(scenario, gain, count, seed):
    held_out = HeldOut(scenario, count, seed)
    return held_out.play(scenario.rate + gain) - held_out.play(scenario.rate)


def pass_rate(scenario, gain, look, count, seed):
    return passes(differences(scenario, gain, count, seed), scenario.family, look).mean()


def stated_gain(scenario, look, count, seed):
    """The median of what the verdicts say that they could detect, when there is no true gain."""
    cases = (totals(each, scenario.family) for each in differences(scenario, 0, count, seed))
    return np.median([sensitivity(each, look).detectable_gain or np.inf for each in cases])


def weekly(scenario, gains, corrected, count, seed):
    """[weeks, simulations] twice: promotions, and false ones. `gains` are each week's, over the first champion."""
    held_out = HeldOut(scenario, count, seed)
    rates, looks = np.full(count, scenario.rate), np.ones(count, int)
    champion, promoted, false = held_out.play(rates), [], []
    for rate in scenario.rate + np.asarray(gains):
        if scenario.fresh:
            held_out.draw_tasks()
            champion = held_out.play(rates)
        challenger = held_out.play(rate)
        won = passes(challenger - champion, scenario.family, looks if corrected else 1)
        promoted.append(won)
        false.append(won & (rate <= rates))
        champion[won], rates[won], looks[won] = challenger[won], rate, 0  # so a champion keeps the luck that it won by
        looks += 1
    return np.array(promoted), np.array(false)


def look_row(scenario, count, seed):
    for look in (1, 2):
        yield from (f"{pass_rate(scenario, gain, look, count, seed):.1%}" for gain in (0, GAIN))
        stated = stated_gain(scenario, look, min(count, 200), seed)
        if scenario.rate + stated < 1:
            yield f"{stated:.3f} ({pass_rate(scenario, stated, look, min(count, 500), seed):.0%})"
        else:
            yield "none"


def year_row(scenario, corrected, count, seed):
    yield f"{weekly(scenario, [0] * YEAR, corrected, count, seed)[1].any(0).mean():.1%}"
    for week in ARRIVALS:
        promoted, _ = weekly(scenario, [0] * (week - 1) + [GAIN] * 4, corrected, count, seed)
        yield f"{promoted[-4].mean():.0%} ({promoted[-4:].any(0).mean():.0%})"
    yield f"{weekly(scenario, [GAIN] * YEAR, corrected, count, seed)[1].any(0).mean():.1%}"


def print_row(*cells):
    print("|", " | ".join(cells), "|", flush=True)


def print_head(*cells):
    print_row(*cells)
    print("|---" * len(cells) + "|")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--simulations", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    count, seed = arguments.simulations, arguments.seed

    print("One look. In brackets, the power at the gain that the verdicts state.\n")
    columns = ("false passes", "power", "stated gain")
    print_head("Scenario", *(f"{look}: {column}" for look in ("First", "Later") for column in columns))
    for name, scenario in LOOKS.items():
        print_row(name, *look_row(scenario, count, seed))

    print("\nA year. Power in the week that the gain arrives, and in brackets, within four weeks.\n")
    weeks = (f"Gain at week {week}" for week in ARRIVALS)
    print_head("Scenario", "Corrected", "Any false promotion", *weeks, "Any false one after a gain at week 1")
    for name, scenario in YEARS.items():
        for corrected in (False, True):
            print_row(name, "yes" if corrected else "no", *year_row(scenario, corrected, count, seed))
    print("\nAny false promotion in a year, corrected:")
    for size in (5, 20):
        _, false = weekly(replace(FAMILIES, family=size), [0] * YEAR, True, count, seed)
        print(f"{FAMILIES.tasks // size} families of {size}: {false.any(0).mean():.1%}")


if __name__ == "__main__":
    main()
