"""What the team writes: a simulated user, a reward and a redaction hook."""

import re

from turncredit.envs import Attempt

REMEDIES = {"pending": "cancel", "backordered": "cancel", "delivered": "refund", "lost": "refund"}


def user(attempt: Attempt) -> str | None:
    """Gives the order's number once, if asked. None leaves the conversation."""
    if "?" not in attempt.answer or attempt.user_state.get("told"):
        return None
    attempt.user_state["told"] = True
    return f"It is {attempt.task.data['order']}."


def reward(attempt: Attempt) -> bool:
    """It looked the order up, saw its status, applied the one remedy that fits, and then spoke to the customer."""
    steps, wanted = [step for step in attempt.steps if step.calls], {"order": attempt.task.data["order"]}
    made = [[(call.name, call.arguments) for call in step.calls] for step in steps]
    remedy = REMEDIES.get(steps[0].observations[0].text) if steps else None
    return made == [[("lookup", wanted)], [(remedy, wanted)]] and bool(attempt.answer)


def redact(text: str) -> str:
    return re.sub(r"[\w.+-]+@[\w-]+(\.[\w-]+)+", "EMAIL", text)
