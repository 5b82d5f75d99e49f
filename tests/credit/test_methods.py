"""The maths of each method, through the API that other trainers use."""

import json
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from playing import write_rows
from turncredit.cli import main
from turncredit.credit import METHODS, advantages, build_method, credit_group
from turncredit.credit.matchtir import similarity, turn_rewards, word_f1
from turncredit.credit.turnsight import modulate, standardise_by_token, vote
from turncredit.episodes.forest import Call
from turncredit.errors import TurncreditError

TCPO_SCORES = [(0.3, 0.3, 1), (1, 1, 0.6), (0.3, 0.3, 0.3)]
TCPO_VECTOR = [(-0.7071, 0.9840, 1.0691), (1.4142, 0.2072, -0.8909), (-0.7071, -1.1911, -0.1782)]
GAPS = st.floats(-20, 20).map(lambda gap: round(gap, 2))
SCORES = st.sampled_from([0, 0.1, 0.3, 0.5, 1])


@st.composite
def turns(draw):
    tokens = draw(st.integers(1, 3))
    depths = st.lists(GAPS, min_size=3, max_size=3)
    turn = {"tokens": tokens, "score": draw(SCORES), "observation": draw(st.sampled_from("ab"))}
    turn |= {"hindsight_gaps": draw(depths), "token_gaps": [draw(depths) for _ in range(tokens)]}
    return turn | {"alternative_scores": draw(st.lists(SCORES, max_size=3))}


GROUPS = st.lists(st.fixed_dictionaries({"reward": SCORES, "turns": st.lists(turns(), max_size=4)}), max_size=5)
VARIANTS = [(name, {"turn": 2} if name == "critical-state" else {}) for name in METHODS]
VARIANTS += [("turnsight", each) for each in ({"level": "token"}, {"group_normalise": False}, {"base": "tcpo"})]
VARIANTS += [("tcpo", {"lenses": each}) for each in ("raw", "retrospective", "hindsight")]


def scored(*rows, rewards=None):
    return [
        {"reward": rewards[place] if rewards else row[-1], "turns": [{"score": score} for score in row]}
        for place, row in enumerate(rows)
    ]


def close(actual, expected):
    return [pytest.approx(list(row), abs=1e-4) for row in expected] == actual


def test_turnsight_s_vector():
    evidence = standardise_by_token(np.array([0.2, -0.3, 0.1]), np.array([2, 1, 1]))
    assert modulate(np.array([1, 1, -1]), evidence, 0.25) == pytest.approx([1.1554, 0.7662, -0.9405], abs=1e-4)
    first = [{"tokens": 2, "hindsight_gaps": [0.1, 0.2, -0.9]}, {"tokens": 1, "hindsight_gaps": [-0.3, -0.1, 0.5]}]
    episodes = [{"reward": 1, "turns": first}, {"reward": 0, "turns": [{"tokens": 1, "hindsight_gaps": [0.1] * 3}]}]
    assert close(advantages("turnsight", episodes), [(1.1554, 0.7662), (-0.9405,)])
    plain = [(1 + np.tanh(0.2) / 4, 1 + np.tanh(-0.3) / 4), (-1 - np.tanh(-0.1) / 4,)]
    assert close(advantages("turnsight", episodes, group_normalise=False), plain)


@pytest.mark.parametrize(
    ("gaps", "chosen"),
    [
        ([0.2, -0.1, 0.4], 0.4),
        ([0, 0, -5], 0),
        ([-0.1, 9, -0.2], -0.2),
        ([0.1, -0.3], -0.3),
        ([0.3, -0.3], 0.3),
        ([-1], -1),
    ],
)
def test_the_depths_vote(gaps, chosen):
    assert vote(gaps) == chosen


def test_tcpo_s_vector():
    assert close(advantages("tcpo", scored(*TCPO_SCORES)), TCPO_VECTOR)


@pytest.mark.parametrize(
    ("alternatives", "lenses", "credit"),
    [
        ([1, 0.2], "counterfactual", 0.5 * (0.2 - 0.6)),
        ([0.2, 0.2], "counterfactual", 0.5 * (1 - 0.4)),  # all equal, so hindsight
        ([1, 0.2], "hindsight", 0.5 * (1 - 0.4)),
        ([1, 0.2], "retrospective", 0),
    ],
)
def test_tcpo_s_lenses_on_a_turn_that_made_no_progress(alternatives, lenses, credit):
    episodes = scored((0.2, 0.2, 1), (0.4, 0.4))
    episodes[0]["turns"][1]["alternative_scores"] = episodes[0]["turns"][2]["alternative_scores"] = alternatives
    other = 0 if lenses == "retrospective" else 0.5 * (0.4 - 1)
    second, third = advantages("tcpo", episodes, "mean", lenses=lenses)[0][1:]
    assert (second, third) == pytest.approx((0.9 * (credit - other) / 2, 0.81 * 0.8))  # a set of one keeps its credit


def test_the_baselines_match_cases_worked_by_hand():
    episodes = scored((1, 0), (0,), (0, 1), rewards=[1, 0, 0.5])
    assert close(
        advantages("mt-grpo", episodes, "mean"), [(2 / 3 - 0.5 + 0.5, 0), (-1 / 3 - 0.5,), (-1 / 3 + 0.5, 0.5)]
    )
    assert close(advantages("mt-grpo", episodes, "mean", discount=0)[:1], [(2 / 3, 0)])
    # Sums 1, 0, 1; returns (1, 0), (0), (0.9, 1).
    first = np.array([1, 0, 0.9]) - 1.9 / 3 + np.array([1, -2, 1]) / 3
    assert close(
        advantages("matchtir", episodes, "mean"), [(first[0] / 2, -1 / 12), (first[1] / 2,), (first[2] / 2, 5 / 12)]
    )
    for episode, seen in zip(episodes, ["ab", "a", "cb"], strict=True):
        episode["turns"] = [{"observation": each} for each in seen]
    assert close(advantages("gigpo", episodes, "mean"), [(0.5 + 0.475, 0.5 + 0.25), (-0.5 - 0.475,), (0, -0.25)])
    group = {"episodes": [{"reward": reward, "turns": [{"token_gaps": [0, 0.1, 900, -900]}]} for reward in (1, -1)]}
    weights = [(1, 0.5 + np.exp(0.1) / 2, 1.25, 0.75), (-1, -0.5 - np.exp(-0.1) / 2, -0.75, -1.25)]
    assert close([row[0] for row in credit_group(build_method("rlsd"), group)["token_advantages"]], weights)


def test_matchtir_matches_calls_one_to_one():
    gold = [Call("f", {"a": 1, "b": 2}), Call("f", {"a": 1, "b": 3}), Call("g")]
    assert similarity(Call("f", {"a": 1, "c": 2}), gold[0]) == (1 + 1 / 3 + 1) / 4
    # Taken greedily, the first call would use up the gold call that the second matches whole.
    said = [[Call("f", {"a": 1, "b": 9})], [gold[0], Call("h")], [gold[2]], [gold[2]], "It is Oslo."]
    assert turn_rewards(said, gold, "oslo") == [0.75, 0.5, 1, 0, 0.5]
    assert word_f1("", "") == 0 and turn_rewards(["Hello."], [], None) == [0]


@pytest.mark.parametrize(("method", "options"), VARIANTS)
@given(GROUPS, st.randoms(use_true_random=False), st.sampled_from(["mean", "std"]))
def test_any_group_gives_finite_credit_whatever_the_order_of_its_episodes(method, options, group, random, normalise):
    order = random.sample(range(len(group)), len(group))
    straight = advantages(method, group, normalise, **options)
    assert [len(row) for row in straight] == [len(each["turns"]) for each in group]
    assert all(np.isfinite(row).all() for row in straight)
    assert close(advantages(method, [group[at] for at in order], normalise, **options), [straight[at] for at in order])


@pytest.mark.parametrize(("method", "options"), VARIANTS)
@given(st.lists(turns(), min_size=1, max_size=4, unique_by=lambda turn: turn["observation"]), st.integers(2, 7))
def test_equal_episodes_get_exactly_nothing(method, options, played, copies):
    assert advantages(method, [{"reward": 0.35, "turns": played}] * copies, **options) == [[0] * len(played)] * copies


@pytest.mark.parametrize("level", ["turn", "token"])
@given(GROUPS, st.sampled_from(["grpo", "tcpo", "matchtir", "mt-grpo", "gigpo"]), st.booleans())
def test_turnsight_never_changes_a_sign_and_moves_a_size_by_a_quarter_at_most(level, group, base, normalised):
    method = build_method("turnsight", {"base": base, "level": level, "group_normalise": normalised})
    result = credit_group(method, {"episodes": group})
    for before, after in zip(
        advantages(base, group), result.get("token_advantages", result["advantages"]), strict=True
    ):
        for old, new in zip(before, after, strict=True):
            assert np.all(np.sign(new) == np.sign(old)) and np.all(np.abs(np.array(new) - old) <= 0.2501 * abs(old))


def test_an_episode_whose_scorer_failed_is_left_out():
    episodes = [{"reward": reward, "turns": [{}]} for reward in (1, 0, None, 1)]
    assert close(advantages("grpo", episodes, "mean"), [(1 / 3,), (-2 / 3,), (0,), (1 / 3,)])


def test_the_command_reads_a_pipe_and_imports_no_torch():
    code = "import sys; from turncredit.cli import main; main(sys.argv[1:]); assert 'torch' not in sys.modules"
    line = json.dumps({"episodes": [{"turns": each["turns"]} for each in scored(*TCPO_SCORES)]})
    command = [sys.executable, "-c", code, "credit", "--method", "tcpo", "-"]
    lines = subprocess.run(
        command, input=f"{line}\n{line}", capture_output=True, text=True, check=True
    ).stdout.splitlines()
    assert len(lines) == 2 and list(json.loads(lines[1])) == ["advantages"]
    assert close(json.loads(lines[1])["advantages"], TCPO_VECTOR)


@pytest.mark.parametrize(
    ("options", "turn", "error"),
    [
        (["turnsight"], {"tokens": 3}, "groups, line 2: episodes.0.turns.0 has no hindsight_gaps"),
        (["turnsight"], {"hindsight_gaps": [1]}, "has no tokens"),
        (["tcpo"], {"score": 7}, "line 2: tcpo needs scores from 0 to 1"),
        (["tcpo"], {"score": float("nan")}, "line 2: episodes.0.turns.0.score"),
        (["rlsd"], {"tokens": 3, "token_gaps": [1]}, "as many token_gaps as tokens"),
        (["tcpo", "--set", "budgt=1"], {}, "it takes lenses, targets, budget"),
        (["turnsight", "--set", "strength=2"], {}, "credit.options.strength"),
    ],
)
def test_bad_input_is_named(tmp_path, capsys, options, turn, error):
    file = write_rows(tmp_path / "groups", [{"episodes": []}, {"episodes": [{"reward": 1, "turns": [turn]}]}])
    assert main(["credit", file, "--method", *options]) == 1 and error in capsys.readouterr().err


def test_options_that_could_zero_an_advantage_are_refused():
    with pytest.raises(TurncreditError, match="below 1"):
        build_method("turnsight", {"strength": 1, "bound": 1})
