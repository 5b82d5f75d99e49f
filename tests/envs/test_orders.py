import asyncio
from collections import Counter
from dataclasses import replace

import pytest

from playing import Played
from scripted import call, play, rollout
from turncredit.envs import Call, Step
from turncredit.envs.new_tool_orders import NewToolOrders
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


def marked(name, replies, **options):
    """Plays recorded replies on the first task, and returns the episode with its candidates and labels."""
    played = Played(name, options=options)
    played.driver = replace(played.driver, candidates=True)
    order = {"order": played.tasks[0].data["order"]}
    return played(*(each if each.endswith(".") else [Call(each, order)] for each in replies.split())), played.tasks


@pytest.mark.parametrize("name", ["orders-miss-func", "orders-miss-param"])
def test_a_missing_piece_must_be_waited_for_and_then_used(name):
    right = REMEDIES[Played(name).tasks[0].data["status"]]
    wrong = next(each for each in REMEDIES.values() if each != right)
    episode, _ = marked(name, f"Sorry. lookup {right} Done.")
    assert episode.success and episode.candidates == ["decision"] + ["recovery"] * 3
    assert episode.label("decision") == episode.label("recovery") == 1 and episode.action("recovery") == slice(1, 4)
    silent, _ = marked(name, f"Sorry. lookup {right}")
    assert (silent.reward, silent.label("recovery")) == (0, 1)
    for replies in (f"Sorry. lookup {wrong} Done.", f"{right} Sorry. lookup {right} Done."):
        assert not marked(name, replies)[0].success and marked(name, replies)[0].label("decision") == 0
    assert bool(marked(name, "lookup Sorry.")[0].turns[0].calls[0].invalid) == (name == "orders-miss-func")


def test_only_the_scripted_teacher_uses_the_new_tool_and_the_guard_set_shares_no_order():
    new, old = (Played("orders-new-tool", options={"old": old}) for old in (False, True))
    assert not {task.key for task in new.tasks} & {task.key for task in old.tasks}
    assert Counter(task.stratum for task in new.tasks)["lost"] == len(new.tasks) / 4
    assert {task.stratum for task in old.tasks} == set(REMEDIES)
    shown = asyncio.run(rollout(NewToolOrders, []).play(new.tasks[:24], 1, 0, 1.0, demonstrate=True))
    for group in shown.groups:
        turns, lost = group.episodes[0].turns, group.task.stratum == "lost"
        assert group.episodes[0].metrics == {"solved_new" if lost else "solved_old": not lost}
        steps = [Step("", turn.calls, turn.observations) for turn in turns]
        advice = [NewToolOrders.scripted_teacher(group.opening, steps[:k]) for k in range(3)]
        assert advice == [*([each] for each in NewToolOrders.gold_calls(group.task)), "Done."]
