import pytest

from turncredit.evaluation.gate import judge, without_keys


def result(successes, errors=0, **guards):
    outcomes = [None] * errors + [1.0] * successes + [0.0] * (100 - errors - successes)
    keyed = {f"customer-{place}": each for place, each in enumerate(outcomes)}
    return {"metrics": {"n": 100, "errors": errors}, "outcomes": keyed, "guards": guards}


def test_errors_in_either_evaluation_make_the_verdict_inconclusive():
    verdicts = [judge(result(80, ours), result(0, theirs), {})[0] for ours, theirs in [(10, 10), (11, 0), (0, 11)]]
    assert verdicts == ["better", "inconclusive", "inconclusive"]


@pytest.mark.parametrize(
    ("guard", "verdict"),
    [(result(90), "better"), (result(87), "better"), (result(86), "not_better"), (result(80, 11), "inconclusive")],
)
def test_a_winner_must_stay_within_each_guard_sets_margin(guard, verdict):
    final, champion = result(90, old=guard), result(50, old=result(90))
    assert judge(final, champion, {"old": 0.03})[0] == verdict
    assert judge(without_keys(final), without_keys(champion), {"old": 0.03}) == judge(final, champion, {"old": 0.03})
    assert "customer" not in str(without_keys(final))
