"""Critical-State RL's diagnosis on synthetic tasks whose critical turn is known.

An episode has a decoy turn, whose action changes nothing; then a stroke of luck; then a planted turn, whose action is
good or bad with equal chance. The reward is 1 with the chance 0.5 +- LUCK +- the effect.
"""

import argparse
from collections import Counter

import numpy as np

from turncredit.credit.critical_state import CriticalState
from turncredit.credit.diagnosis import chosen, diagnose

LUCK = 0.2
NAMES = ("decoy", "planted")


def prefix(name, effect, seed, number, shape):
    """The same for a run that stops early as for one that does not."""
    random = np.random.default_rng([seed, NAMES.index(name), number])
    luck = random.choice([-LUCK, LUCK], shape if name == "decoy" else ())
    action = random.choice([-effect, effect], shape if name == "decoy" else (shape[0], 1))
    rewards = (random.random(shape) < 0.5 + luck + action).astype(float)
    return rewards, rewards


def findings(effect, seed, stop_early):
    method, drawn = CriticalState(stop_early=stop_early), Counter()

    def sample(wanted):
        numbers = {name: range(drawn[name], drawn[name] + count) for name, count in wanted.items()}
        drawn.update(wanted)
        shape = method.actions, method.continuations
        return {name: [prefix(name, effect, seed, each, shape) for each in numbers[name]] for name in wanted}

    return diagnose(NAMES, sample, method)


def study(effect, seeds):
    counts = Counter()
    for seed in range(seeds):
        full, early = (findings(effect, seed, stop_early) for stop_early in (False, True))
        picks = [getattr(chosen(each), "name", "none") for each in (full, early)]
        counts.update([f"full: {picks[0]}", f"early: {picks[1]}"])
        counts[f"reward variance: {max(full, key=lambda each: each.reward_variance).name}"] += 1
        counts["same verdicts"] += [each.verdict for each in full] == [each.verdict for each in early]
        counts["share of samples"] += sum(each.prefixes for each in early) / sum(each.prefixes for each in full) / seeds
    return counts


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=100)
    seeds = parser.parse_args().seeds
    for effect in (0.3, 0.2, 0.15, 0.0):
        print(
            f"effect {effect}:", "; ".join(f"{key} {value:.3g}" for key, value in sorted(study(effect, seeds).items()))
        )
