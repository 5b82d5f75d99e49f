"""A transformers decoder that reads token forests."""

import inspect
import logging
from collections.abc import Collection, Hashable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from turncredit.episodes.forest import Image, Ints
from turncredit.errors import TurncreditError, one_line
from turncredit.training import attention, cpu
from turncredit.training.attention import Attend, UnsupportedAttentionError
from turncredit.training.balance import deal
from turncredit.training.head import Head, Loss, Reader
from turncredit.training.packing import Input, Pack, TokenPath, pack
from turncredit.training.ranks import ALONE, Ranks
from turncredit.training.tape import Tape
from turncredit.training.vision import View, Vision

logger = logging.getLogger(__name__)


class Decoder:
    """`shares` says whether the architecture can share prefixes. If not, each path runs alone, to the same result."""

    def __init__(
        self, model: Any, banned: Collection[int] = (), vision: Vision | None = None, ranks: Ranks = ALONE
    ) -> None:
        # Dropout stays off while training too: the policy that is updated must be the one that sampled.
        self.model = model.eval()
        self.vision, self.ranks = vision, ranks
        if self.like.is_cpu and ranks is ALONE:
            cpu.tune(model)
        self.head = Head(model, banned)
        self.tape: Tape | None = None
        self.shares = False
        config = model.config.get_text_config()
        obstacle = _obstacle(model, config) or self._try_sharing(config)
        if obstacle:
            logger.warning("%s cannot share prefixes, so it will run more slowly: %s", type(model).__name__, obstacle)

    @property
    def like(self) -> Tensor:
        """A tensor with the device and type that the model computes in."""
        weight: Tensor = self.model.get_input_embeddings().weight
        return weight

    def packs(self, paths: Sequence[TokenPath], budget: int) -> Iterator[Pack]:
        """This rank's."""
        inputs, budget = self._inputs(paths), budget if self.shares else 0
        if self.ranks.count == 1:
            return pack(inputs, budget)
        width = self.model.config.get_text_config().hidden_size
        return deal(inputs, budget, width, self.ranks.index, self.ranks.count)

    def log_probs(self, pack: Pack, temperature: float, tokens: Tensor | None = None) -> Tensor:
        """In fp32: [T] for the pack's targets, or [T, K] for other `tokens` in their places."""
        asked = self.tensor(pack.labels)[:, None] if tokens is None else tokens
        (found,) = self._read(pack, temperature, partial(_take, asked))
        return found[:, 0] if tokens is None else found

    def loss(self, pack: Pack, temperature: float, tokens: Tensor, loss: Loss) -> Sequence[Tensor]:
        """A loss that is a sum over targets, and the log-probabilities of `tokens` [T, K] that it is a function of."""
        if self.shares and self.head.plain and self.ranks is ALONE:
            return self.head.learn(*self._states(pack), temperature, partial(_take, tokens), loss)
        found = self.log_probs(pack, temperature, tokens)
        return loss(found, self.tensor(np.arange(len(found)))), found.detach()

    def start_tape(self, tokens: int, memory: int) -> None:
        """With room for `tokens`, or for as many as fit in `memory` bytes."""
        widths = self._sites()
        self.tape = Tape(widths, min(tokens, memory // (sum(widths.values()) * self.like.element_size())), self.like)

    @torch.no_grad()
    def likeliest(self, pack: Pack, temperature: float, count: int) -> Sequence[Tensor]:
        """Tokens and their log-probabilities, both [T, 1 + count]: each target, then the likeliest in its place."""
        labels = self.tensor(pack.labels)

        def reader(table: Tensor, rows: Tensor, targets: Tensor) -> list[Tensor]:
            tokens = torch.cat([labels[targets, None], table.topk(count).indices[rows]], dim=1)
            return [tokens, table[rows[:, None], tokens]]

        return self._read(pack, temperature, reader)

    def score(self, paths: Sequence[TokenPath], temperature: float, budget: int) -> Tensor:
        """The log-probabilities of every path's targets, end to end."""
        return self.ranks.total(self._score(paths, self.packs(paths, budget), temperature))

    def hidden(self, ids: Ints, positions: Ints, attend: Attend, features: Tensor | None = None) -> Tensor:
        """[N, hidden size]. `features` are those of the image placeholders among the ids."""
        reader, arguments = self.model.base_model, self._arguments(ids, positions)
        if self.vision and features is not None:
            reader = self.model.get_decoder()
            arguments |= self.vision.embed(arguments.pop("input_ids"), features)
        output = reader(**arguments, forest=attend)
        states: Tensor = output.last_hidden_state[0]
        return states

    def view(self, ids: Ints, images: Sequence[Image]) -> View:
        if images and not self.vision:
            raise TurncreditError(f"model: {type(self.model).__name__} cannot be shown images")
        return self.vision.view(ids, images) if self.vision else View(ids, np.arange(len(ids)), ())

    def tensor(self, values: Any) -> Tensor:
        return torch.as_tensor(values, device=self.like.device)

    @torch.no_grad()
    def _score(self, paths: Sequence[TokenPath], packs: Iterator[Pack], temperature: float) -> Tensor:
        scores = torch.zeros(sum(len(path.targets) for path in paths), device=self.like.device)
        for each in packs:
            log_probs = self.log_probs(each, temperature)
            if not each.filler:
                scores[self.tensor(each.rows)] = log_probs
        return scores

    def _read(self, pack: Pack, temperature: float, reader: Reader) -> Sequence[Tensor]:
        return self.ranks.run(lambda: self._forward(pack, temperature, reader))

    def _forward(self, pack: Pack, temperature: float, reader: Reader) -> Sequence[Tensor]:
        if self.shares:
            return self.head.read(*self._states(pack), temperature, reader)
        wanted, rows = self._sources(pack)
        table = self.head.normalise(self._own_logits(pack, wanted), temperature)
        return reader(table, rows, self.tensor(np.arange(len(rows))))

    def _sources(self, pack: Pack) -> tuple[Tensor, Tensor]:
        """The distinct places that predict a target, and each target's among them."""
        wanted, rows = map(self.tensor, np.unique(pack.sources, return_inverse=True))
        return wanted, rows

    def _states(self, pack: Pack) -> tuple[Tensor, Tensor]:
        """As `_sources`, with the hidden states at those places."""
        if self.tape:
            attend = attention.segment_wise(pack, self.like, self.tape.through)
        else:
            attend = (attention.block_sparse if self.like.is_cuda else attention.segment_wise)(pack, self.like)
        features = self.vision.features(pack.images) if self.vision and pack.images else None
        wanted, rows = self._sources(pack)
        return self.hidden(pack.ids, pack.positions, attend, features)[wanted], rows

    def _arguments(self, ids: Ints, positions: Ints) -> dict[str, Any]:
        position_ids = self.tensor(positions).unsqueeze(-2)
        return {"input_ids": self.tensor(ids)[None], "position_ids": position_ids, "use_cache": False}

    def _own_logits(self, pack: Pack, wanted: Tensor) -> Tensor:
        arguments = self._arguments(pack.ids, pack.positions)
        if self.vision:
            arguments |= self.vision.own_inputs(arguments["input_ids"], pack.images)
        accepted = inspect.signature(self.model.forward).parameters
        if "position_ids" not in accepted:
            del arguments["position_ids"]
        if "logits_to_keep" in accepted:
            logits: Tensor = self.model(**arguments, logits_to_keep=wanted).logits[0]
        else:
            logits = self.model(**arguments).logits[0, wanted]
        return logits

    def _inputs(self, paths: Sequence[TokenPath]) -> list[Input]:
        starts = np.cumsum([0, *(len(path.targets) for path in paths)])
        return [self._input(path, start) for path, start in zip(paths, starts, strict=False) if len(path.targets)]

    def _input(self, path: TokenPath, first_row: int) -> Input:
        length = int(path.targets.max())  # nothing after the last target's source is computed
        view = self.view(path.ids, path.images)
        return Input(
            ids=path.ids[:length],
            keys=view.keys[:length],
            positions=view.positions[..., :length],
            images=tuple((places[0], image) for image, places in view.images if places[0] < length),
            sources=path.targets - 1,
            labels=path.ids[path.targets],
            rows=first_row + np.arange(len(path.targets)),
        )

    def _try_sharing(self, config: Any) -> str | None:
        """Switches to forest attention, and switches back unless a small forest then scores as it did unshared."""
        allowed = np.setdiff1d(np.arange(config.vocab_size), self.head.banned.cpu().numpy())
        ids = np.random.default_rng(0).choice(allowed, (2, 16))
        ids[1, :6] = ids[0, :6]
        paths = [TokenPath(row, np.arange(7, 16)) for row in ids]
        plain = self._score(paths, pack(self._inputs(paths), 0), 1.0)
        original, config._attn_implementation = config._attn_implementation, attention.NAME
        self.shares = True
        try:
            if self._attending_layers() != list(range(config.num_hidden_layers)):
                raise UnsupportedAttentionError("it does not have one attention in each layer")
            # The median, since rounding can flip a mixture of experts' choice for a few tokens.
            shared = self._score(paths, pack(self._inputs(paths), 64), 1.0)
            gap = (shared - plain).abs().view(2, -1).median(1).values.max().item()
            if gap < (1e-3 if self.like.dtype == torch.float32 else 0.3):
                return None
            obstacle = f"sharing moves its log-probabilities by {gap:.2g}"
        except (UnsupportedAttentionError, AttributeError, TypeError, KeyError) as error:
            obstacle = one_line(error)
        config._attn_implementation, self.shares = original, False
        return obstacle

    @torch.no_grad()
    def _attending_layers(self) -> list[int]:
        layers = []

        def attend(layer: int, _: int | None, query: Tensor, *__: object) -> Tensor:
            layers.append(layer)
            return query

        self.ranks.run(lambda: [self.hidden(np.zeros(2, np.int64), np.arange(2), attend)])
        return layers

    @torch.no_grad()
    def _sites(self) -> dict[Hashable, int]:
        """The widths of each attention, and of each linear module that a pass calls once, on all its tokens."""
        widths: dict[Hashable, int] = {}
        calls: dict[nn.Linear, list[torch.Size]] = {
            each: [] for each in self.model.modules() if type(each) is nn.Linear
        }

        def attend(layer: int, _: int | None, query: Tensor, *__: object) -> Tensor:
            widths[layer] = query[0].numel()
            return query

        with ExitStack() as hooks:
            for module in calls:
                hooks.enter_context(
                    module.register_forward_pre_hook(lambda own, args: calls[own].append(args[0].shape))
                )
            self.hidden(np.zeros(3, np.int64), np.arange(3), attend)
        for module, shapes in calls.items():
            # From a narrow input, as in LoRA's second half, a product is as quick to compute as to read.
            if shapes == [(1, 3, module.in_features)] and module.out_features < 16 * module.in_features:
                widths[module] = module.out_features
        return widths


def _take(tokens: Tensor, table: Tensor, rows: Tensor, targets: Tensor) -> list[Tensor]:
    # Not table[rows, ids]: on a CPU, its backward adds repeated entries in an order that varies between runs.
    places = rows[:, None] * table.shape[1] + tokens[targets]
    return [table.flatten().index_select(0, places.flatten()).view(places.shape)]


def _obstacle(model: Any, config: Any) -> str | None:
    """What rules out sharing, of the things that a small probe could miss."""
    other_layers = set(getattr(config, "layer_types", None) or ()) - {"full_attention", "sliding_attention"}
    if other_layers:
        return f"it has {', '.join(sorted(other_layers))} layers"
    if not model.is_backend_compatible():
        return "its attention cannot be replaced"
    if any(kind in str(getattr(config, "rope_parameters", "")) for kind in ("dynamic", "longrope")):
        return "its position encoding depends on the length of the input"
    return None
