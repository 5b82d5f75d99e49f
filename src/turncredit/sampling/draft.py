"""A reply being sampled, and the choice of its next token."""

from collections.abc import Sequence
from random import Random

import torch
from torch import Tensor

from turncredit.episodes.forest import Stop
from turncredit.errors import TurncreditError
from turncredit.sampling.sampler import Request
from turncredit.training.head import Head
from turncredit.training.vision import View


class Draft:
    def __init__(self, request: Request) -> None:
        self.request = request
        self.random = Random(request.seed)  # its own, so that its draws do not depend on the rest of the batch
        self.tokens: list[int] = []
        self.logprobs: list[float] = []
        self.view: View | None = None  # of its prompt, if that has images

    @property
    def last(self) -> int:
        return (self.tokens or self.request.prompt)[-1]

    @property
    def room(self) -> int:
        return self.request.max_tokens - len(self.tokens)

    @property
    def stop(self) -> Stop | None:
        if self.tokens and self.tokens[-1] in self.request.stop_ids:
            return "stop"
        return None if self.room else "length"


def extend(groups: Sequence[Sequence[Draft]], logits: Tensor, head: Head) -> None:
    """Adds a token to each draft. The drafts in `groups[i]` share `logits[i]`, and all share one temperature."""
    temperature = groups[0][0].request.temperature
    log_probs = head.normalise(logits, temperature or 1.0)
    width = max(map(len, groups))
    if temperature:
        # Draws lie in (0, 1], so the first token whose running total reaches one never has probability 0.
        draws = [[1 - draft.random.random() for draft in group] + [1] * (width - len(group)) for group in groups]
        totals = log_probs.exp().cumsum_(-1)
        tokens = torch.searchsorted(totals, totals.new_tensor(draws) * totals[:, -1:]).clamp_(max=totals.shape[1] - 1)
    else:
        tokens = log_probs.argmax(-1, keepdim=True).expand(-1, width)
    chosen = log_probs.gather(1, tokens)
    if not chosen.isfinite().all():
        raise TurncreditError("the model's output is not finite: its weights are damaged, or training diverged")
    for group, ids, values in zip(groups, tokens.tolist(), chosen.tolist(), strict=True):
        for draft, token, value in zip(group, ids, values, strict=False):
            draft.tokens.append(token)
            draft.logprobs.append(value)
