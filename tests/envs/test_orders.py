import asyncio
from collections import Counter

import pytest

from scripted import call, play, rollout
from turncredit.envs.orders import REMEDIES, Orders
from turncredit.envs.snapshot import split
from turncredit.evaluation.metrics import describe

FACTS = {"order": 123, "item": "lamp", "status": "shipped", "request": "Please undo order 123."}


@pytest.mark.parametrize(
    ("names", "success"),
    [
        ("lookup recall", True),
        ("lookup refund", False),
        ("recall lookup", False),
        ("lookup cancel recall", False),
        ("lookup recall recall", False),
        ("lookup", False),
    ],
)
def test_only_a_lookup_and_then_the_one_right_remedy_succeeds(names, success):
    replies = [*(call(name, order=123) for name in names.split()), "Done."]
    assert play(rollout(Orders, replies), **FACTS).episodes[0].success == success


def test_a_remedy_in_the_same_reply_as_the_lookup_is_a_guess_and_fails():
    replies = [call("lookup", order=123) + call("recall", order=123), "Done."]
    assert not play(rollout(Orders, replies), **FACTS).episodes[0].success


def test_tools_keep_state_and_know_only_this_customers_order():
    replies = [call("lookup", order=9), *(call(name, order=123) for name in ("lookup", "recall", "lookup")), "Done."]
    (episode,) = play(rollout(Orders, replies), **FACTS).episodes
    heard = [turn.observations[0].text for turn in episode.turns[:-1]]
    assert heard == ["Error: this customer has no order 9", "lamp: shipped", "ok", "lamp: closed"]


def test_held_out_orders_never_appear_in_training():
    training, held_out = ({task.data["order"] for task in side} for side in split(Orders.tasks(None), 0.2))
    assert len(held_out) >= 150 and not training & held_out


def test_demonstrations_are_well_formed_and_do_not_teach_the_decision():
    forest = asyncio.run(rollout(Orders, []).play(list(Orders.tasks(None))[:9], 50, 0, 1.0, demonstrate=True))
    pairs = Counter((g.task.stratum, e.turns[1].calls[0].name) for g in forest.groups for e in g.episodes)
    assert describe(forest)["valid_calls"] == 1
    assert all(33 < pairs[status, remedy] < 67 for status in REMEDIES for remedy in REMEDIES.values())
