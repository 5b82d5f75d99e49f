import gate as simulated
import pytest

from turncredit.evaluation.gate import judge, level_of, without_keys


def result(successes, errors=0, **guards):
    outcomes = [None] * errors + [1.0] * successes + [0.0] * (100 - errors - successes)
    keyed = {f"customer-{place}": each for place, each in enumerate(outcomes)}
    return {"metrics": {"n": 100, "errors": errors}, "outcomes": keyed, "guards": guards}


def test_errors_in_either_evaluation_make_the_verdict_inconclusive():
    verdicts = [judge(result(80, ours), result(0, theirs), {}).verdict for ours, theirs in [(10, 10), (11, 0), (0, 11)]]
    assert verdicts == ["better", "inconclusive", "inconclusive"]


@pytest.mark.parametrize(
    ("guard", "verdict"),
    [(result(90), "better"), (result(87), "better"), (result(86), "not_better"), (result(80, 11), "inconclusive")],
)
def test_a_winner_must_stay_within_each_guard_sets_margin(guard, verdict):
    final, champion = result(90, old=guard), result(50, old=result(90))
    assert judge(final, champion, {"old": 0.03}).verdict == verdict
    assert judge(without_keys(final), without_keys(champion), {"old": 0.03}) == judge(final, champion, {"old": 0.03})
    assert "customer" not in str(without_keys(final))


def test_false_passes_stay_under_5_percent_at_one_look_and_over_a_year_and_a_gain_of_10_points_is_found():
    assert simulated.pass_rate(simulated.SPREAD, 0, 1, 1000, 0) <= 0.05
    assert simulated.pass_rate(simulated.SPREAD, 0.1, 1, 1000, 0) >= 0.8
    promoted, _ = simulated.weekly(simulated.SPREAD, [0] * 52 + [0.1], True, 1000, 0)
    assert promoted[:52].any(0).mean() <= 0.05 and promoted[52].mean() >= 0.75


@pytest.mark.parametrize("scenario", [simulated.HARDEST, simulated.FAMILIES])
def test_the_stated_gain_is_found_about_four_times_in_five(scenario):
    stated = simulated.stated_gain(scenario, 2, 50, 0)
    assert simulated.pass_rate(scenario, stated, 2, 500, 0) == pytest.approx(0.8, abs=0.07)


def test_the_levels_sum_to_under_5_percent_in_a_year_and_are_bounded_for_ever():
    levels = [level_of(look) for look in range(1, 10_000)]
    assert levels[1] == levels[51] and sum(levels[:52]) < 0.05 and sum(levels) < 0.07


def test_a_later_look_needs_more_evidence_and_says_so():
    verdicts = [judge(result(50 + won), result(50), {}, look).verdict for won, look in [(11, 1), (11, 2), (12, 2)]]
    assert verdicts == ["better", "not_better", "better"]
    assert "p = 0.00049 where this look needs 0.00039; look 2" in judge(result(61), result(50), {}, 2).reason


def test_a_few_families_do_not_pass_by_luck():
    assert simulated.pass_rate(simulated.LOOKS["6 families of 66"], 0, 1, 1000, 0) <= 0.03


def test_a_family_counts_once_at_a_later_look():
    def verdict(won, size, look=2):
        return judge(result(won) | {"families": [place // size for place in range(100)]}, result(0), {}, look).verdict

    assert [verdict(55, 5), verdict(60, 5)] == ["not_better", "better"]  # 11 families gain, and then 12
    assert [verdict(100, 10, look=1), verdict(100, 10)] == ["better", "inconclusive"]


def test_every_verdict_states_the_gain_that_it_could_detect():
    same, later = (judge(result(50), result(50), {}, look) for look in (1, 2))
    assert 0.055 <= same.gate.detectable_gain < 0.08 < 0.148 <= later.gate.detectable_gain  # to win 4 tasks, and 12
    assert f"could detect a gain of {same.gate.detectable_gain:.3f} or more (80% power)" in same.reason
    assert "on 80 tasks, would otherwise detect a gain of 0.09" in judge(result(30, 20), result(50), {}).reason
    empty = judge(result(0, 100), result(50), {})
    assert empty.gate.detectable_gain is None and "too small to detect any gain" in empty.reason
