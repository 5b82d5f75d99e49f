"""Prints a week of made-up transcripts: python generate.py WEEK, where WEEK is 1 or 2.

The agent in them often picks the wrong remedy, which the customer finds out only after closing the ticket as resolved.
"""

import json
import sys
from random import Random

from hooks import REMEDIES
from server import status_of

SYSTEM = "Look the order up, undo it with the one tool that fits, then tell the customer."
REQUESTS = ("I no longer want {}.", "Please undo {}.", "I changed my mind about {}.", "Can you take back {}?")


def transcript(order: int, random: Random) -> dict:
    customer, named = f"customer-{random.randrange(400)}", random.random() < 0.6
    request = random.choice(REQUESTS).format(f"order {order}" if named else "my order")
    request += f" Write to {customer}@example.com" * (random.random() < 0.1)
    messages = [say("system", SYSTEM), say("user", [{"type": "text", "text": request}])]
    if not named:
        messages += [say("assistant", "Which order?"), say("user", f"It is {order}.")]
    if resolved := random.random() < 0.85:
        status = status_of(order)
        remedy = REMEDIES[status] if random.random() < 0.2 else random.choice(("cancel", "refund"))
        messages += [*use("lookup", order, status), *use(remedy, order, "ok"), say("assistant", "Done.")]
    else:
        messages.append(say("assistant", "Sorry, please call us."))
    ticket = {"customer": customer, "order": order, "status": "resolved" if resolved else "escalated"}
    return {"id": f"chat-{order}", "ticket": ticket | {"subject": f"Undo order {order}"}, "messages": messages}


def say(role: str, content: object) -> dict:
    return {"role": role, "content": content}


def use(tool: str, order: int, result: str) -> list[dict]:
    function = {"name": tool, "arguments": json.dumps({"order": order})}
    call = {"id": f"call-{tool}", "type": "function", "function": function}
    return [say("assistant", None) | {"tool_calls": [call]}, say("tool", result) | {"tool_call_id": call["id"]}]


if __name__ == "__main__":
    week = int(sys.argv[1])
    random = Random(week)
    for order in random.sample({1: range(100, 500), 2: range(500, 1000)}[week], 300):
        print(json.dumps(transcript(order, random)))
