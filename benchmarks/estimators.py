"""Each credit method's bias and variance, on a task so small that its policy gradient is known exactly.

A score starts at 0 and moves in halves between 0 and 1. For up to four turns, the policy makes a good move (up 80% of
the time, else down), a poor one (up 30%), or stops. The reward is the last score. Each turn and score has a softmax.
"""

import argparse
from collections.abc import Iterator

import numpy as np

from turncredit.credit import build_method, credit_group

TURNS, LEVELS, STOP = 4, 3, 2
UP = np.array([0.8, 0.3])
# [turn, level, action]. It is likelier to stop the higher its score, so length and reward go together.
LOGITS = np.tile([[0.0, 0.0, -1.5], [0.0, 0.0, -0.5], [0.0, 0.0, 0.5]], (TURNS, 1, 1))
ESTIMATORS = {
    "GRPO": ("grpo", {}),
    "TurnSight": ("turnsight", {}),
    "RLSD": ("rlsd", {}),
    "GiGPO": ("gigpo", {}),
    "MT-GRPO": ("mt-grpo", {}),
    "MatchTIR": ("matchtir", {}),
    "TCPO": ("tcpo", {}),
    "TCPO, no counterfactuals": ("tcpo", {"lenses": "hindsight"}),
    "TCPO, retrospective": ("tcpo", {"lenses": "retrospective"}),
    "TCPO, raw scores": ("tcpo", {"lenses": "raw"}),
    "The outcome, within each turn": ("tcpo", {"lenses": "raw", "discount": 1}),
}
Step = tuple[int, int, int]  # the level before, the action, the level after


def softmax(logits: np.ndarray) -> np.ndarray:
    return np.exp(logits) / np.exp(logits).sum(-1, keepdims=True)


def moves(level: int) -> np.ndarray:
    """[action, next level]"""
    table = np.zeros((3, LEVELS))
    table[:2, min(level + 1, LEVELS - 1)] += UP
    table[:2, max(level - 1, 0)] += 1 - UP
    table[STOP, level] = 1
    return table


def enumerate_episodes(policy: np.ndarray, steps: tuple[Step, ...] = (), chance: float = 1) -> Iterator[tuple]:
    if len(steps) == TURNS or (steps and steps[-1][1] == STOP):
        yield steps, chance
        return
    level = steps[-1][2] if steps else 0
    for (action, after), odds in np.ndenumerate(policy[len(steps), level, :, None] * moves(level)):
        if odds:
            yield from enumerate_episodes(policy, (*steps, (level, action, after)), chance * odds)


def gradient(policy: np.ndarray, steps: tuple[Step, ...], credit: list[float]) -> np.ndarray:
    total = np.zeros_like(policy)
    for turn, ((level, action, _), weight) in enumerate(zip(steps, credit, strict=True)):
        total[turn, level] += weight * (np.eye(3)[action] - policy[turn, level])
    return total.ravel()


def exact_gradient(policy: np.ndarray) -> np.ndarray:
    every = enumerate_episodes(policy)
    return sum(chance * gradient(policy, steps, [steps[-1][2] / 2] * len(steps)) for steps, chance in every)


def described(policy: np.ndarray, steps: tuple[Step, ...], random: np.random.Generator) -> dict:
    """TurnSight's teacher knows each move's result, and uses Bayes' rule. RLSD's leans to the best move.

    TCPO gets four alternatives at every turn. MatchTIR's gold calls are two good moves.
    """
    turns, matched = [], 0
    for turn, (level, action, after) in enumerate(steps):
        own, odds = policy[turn, level], moves(level)
        gap = 0 if action == STOP else np.log(odds[action, after] / (own @ odds[:, after]))
        teacher = softmax(np.log(own) + np.eye(3)[STOP if level == LEVELS - 1 else 0])
        matched += action == 0
        turns.append(
            {
                "tokens": 1,
                "score": after / 2,
                "observation": level,
                "match": float(action == 0 and matched <= 2),
                "hindsight_gaps": [gap],
                "token_gaps": [np.log(teacher[action] / own[action])],
                "alternative_scores": (random.choice(LEVELS, 4, p=own @ odds) / 2).tolist(),
            }
        )
    return {"reward": steps[-1][2] / 2, "turns": turns}


def estimates(name: str, normalise: str, groups: list[list[tuple]], policy: np.ndarray) -> np.ndarray:
    method, rows = build_method(*ESTIMATORS[name]), []
    for group in groups:
        episodes = [each for _, each in group]
        if name.startswith("The outcome"):
            episodes = [each | {"turns": [{"score": each["reward"]}] * len(each["turns"])} for each in episodes]
        credit = credit_group(method, {"episodes": episodes}, normalise)["advantages"]
        rows.append(np.mean([gradient(policy, steps, row) for (steps, _), row in zip(group, credit, strict=True)], 0))
    return np.array(rows)


def sample_groups(policy: np.ndarray, count: int, size: int) -> list[list[tuple]]:
    random, (episodes, chances) = np.random.default_rng(0), zip(*enumerate_episodes(policy), strict=True)
    drawn = random.choice(len(episodes), (count, size), p=chances)
    return [[(episodes[each], described(policy, episodes[each], random)) for each in group] for group in drawn]


def judged(found: np.ndarray, truth: np.ndarray) -> tuple[float, float, float]:
    """The angle of the mean from the truth, the angle that noise alone would give, and the relative variance."""
    mean, spread = found.mean(0), found.var(0).sum()
    angle = np.arccos(np.clip(mean @ truth / np.linalg.norm(mean) / np.linalg.norm(truth), -1, 1))
    variance = spread / (mean @ mean)
    return np.degrees(angle), np.degrees(np.sqrt(variance / len(found))), variance


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--groups", type=int, default=5000)
    parser.add_argument("--size", type=int, default=8)
    options, policy = parser.parse_args(), softmax(LOGITS)
    truth, groups = exact_gradient(policy), sample_groups(policy, options.groups, options.size)
    print("| Estimator | Bias, `mean` | Variance | Bias, `std` | Variance |\n|---|---|---|---|---|")
    noise = []
    for name in ESTIMATORS:
        rows = [judged(estimates(name, normalise, groups, policy), truth) for normalise in ("mean", "std")]
        print(f"| {name} |", *(f"{angle:.0f}° | {variance:.1f} |" for angle, _, variance in rows), flush=True)
        noise += [row[1] for row in rows]
    print(f"Sampling noise alone gives {min(noise):.1f}° to {max(noise):.1f}°.")


if __name__ == "__main__":
    main()
