"""A shop assistant's tool and its reward. Put your own in their place."""

from turncredit.envs import Attempt, Task, ToolError, tool

# The tools touch nothing outside their episode, so it is safe to fork. Delete this line if yours have real effects.
FORKING = "copy"


@tool
def stock(item: str, task: Task) -> str:
    """Show whether an item is in stock."""
    # The model sees the docstring and `item`. `task` is filled in for you, as a `state: State` would be.
    if item != task.data["item"]:
        raise ToolError(f"we do not sell {item}")
    return "available" if task.data["answer"] == "yes" else "sold out"


def reward(attempt: Attempt) -> bool:
    """The right answer counts only if the model looked it up."""
    looked = any(call.arguments["item"] == attempt.task.data["item"] for call in attempt.calls)
    return looked and attempt.answer.lower().strip(".") == attempt.task.data["answer"]
