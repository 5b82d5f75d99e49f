"""Numbers that describe a forest of episodes."""

from collections.abc import Collection, Iterable

from turncredit.credentials import quoted
from turncredit.episodes.forest import Forest
from turncredit.errors import TurncreditError

SPENT = ("sampled_tokens", "scored_tokens")  # in the metrics of each stage that trains or leads up to it


def describe(forest: Forest, new_tools: Collection[str] = ()) -> dict[str, float]:
    """An episode that ended in an error counts against `success` unless it is excused, and is left out of `reward`."""
    episodes = list(forest.episodes())
    turns = [turn for episode in episodes for turn in episode.turns]
    calls = [call for turn in turns for call in turn.calls]
    own = {name for episode in episodes for name in episode.metrics}
    used = (any(call.name in new_tools for turn in each.turns for call in turn.calls) for each in episodes)
    return {
        "success": _mean(episode.success for episode in episodes if not episode.excused),
        "reward": _mean(episode.reward for episode in episodes if episode.reward is not None),
        "n": len(episodes),
        "errors": sum(episode.end == "error" for episode in episodes),
        "truncated": _mean(episode.end in ("truncated", "context_full") for episode in episodes),
        "turns": len(turns) / len(episodes),
        "calls": len(calls) / len(episodes),
        "call_rate": _mean(any(turn.calls for turn in episode.turns) for episode in episodes),
        "valid_calls": _mean(call.invalid is None for call in calls),
        "failed_calls": _mean(call.failure is not None for call in calls),
        "reply_tokens": _mean(len(turn.tokens) for turn in turns),
        **({"user_errors": excused} if (excused := sum(episode.excused for episode in episodes)) else {}),
        **({"new_tool_rate": _mean(used)} if new_tools else {}),
        **{f"env/{name}": _mean(e.metrics[name] for e in episodes if name in e.metrics) for name in sorted(own)},
    }


def first_error(forest: Forest) -> str | None:
    return next((episode.error for episode in forest.episodes() if episode.error), None)


def too_many_errors(forest: Forest, share: float) -> str | None:
    """Says so if more than this share of the episodes, or all of them, ended in errors. Each group weighs the same."""
    groups = [[episode.end == "error" for episode in group.episodes] for group in forest.groups]
    errors, episodes = sum(map(sum, groups)), sum(map(len, groups))
    if errors == episodes or round(_mean(map(_mean, groups)), 9) > share:
        return f"{errors} of {episodes} episodes failed; the first was {quoted(first_error(forest))}"
    return None


def check_errors(forest: Forest, share: float) -> None:
    if failure := too_many_errors(forest, share):
        raise TurncreditError(failure)


def tool_failure_note(forest: Forest) -> str:
    """A tool that raises does not stop a run, but it is often a bug, so the user should hear of it."""
    calls = (call for episode in forest.episodes() for turn in episode.turns for call in turn.calls)
    return next((f"; the tool {call.name} raised {quoted(call.failure[:200])}" for call in calls if call.failure), "")


def _mean(values: Iterable[float]) -> float:
    values = list(values)
    return sum(values) / max(len(values), 1)
