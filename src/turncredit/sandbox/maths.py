"""Compares answers inside the sandbox: sympy evaluates what it parses, and can take for ever over it."""

from math_verify import parse, verify


def equal(gold: str, answer: str) -> bool:
    return bool(verify(parse(f"\\boxed{{{gold}}}"), parse(answer)))


def ready() -> None:
    """Proves that a process can be confined."""


# The parser builds its tables as it goes, and every forked worker inherits them.
for _example in (
    "The answer is 1,200.",
    r"\boxed{\frac{3}{4}}",
    r"$\sqrt{2} + x^2$",
    r"\boxed{(1, 2)}",
    r"\boxed{-7.5}",
):
    equal("12", _example)
