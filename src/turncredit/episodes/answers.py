"""The tags that a final answer is written between."""

HEADER, FOOTER = "<answer>", "</answer>"


def tagged(answer: str) -> str:
    """What is in the last pair of tags, or with none, the whole answer."""
    return answer.rpartition(HEADER)[2].partition(FOOTER)[0].strip()
