import asyncio
import random
import time

import numpy as np
import pytest
import torch

import tiny
from toy_envs import Letters
from turncredit.config import RolloutConfig
from turncredit.envs import Task
from turncredit.envs.driver import Driver
from turncredit.episodes.chat import Chat
from turncredit.errors import TurncreditError
from turncredit.sampling.local import LocalSampler
from turncredit.sampling.rollout import Rollout
from turncredit.sampling.sampler import Request
from turncredit.training.decoder import Decoder
from turncredit.training.packing import TokenPath

STOPS = frozenset(range(0, 272, 12))


def requests(seed, temperature=0.6):
    prompts = [path.ids.tolist() for path in tiny.random_paths(seed, longest=130)] + [[5]]
    return [Request(prompt, 10, temperature, 100 * seed + n, STOPS) for n, prompt in enumerate(prompts * 2)]


def assert_true_to(model, asked, replies):
    for request, reply in zip(asked, replies, strict=True):
        ids = np.array(request.prompt + reply.tokens)
        expected = tiny.plain_log_probs(model, TokenPath(ids, np.arange(len(request.prompt), len(ids))), 0.6)
        assert reply.logprobs == pytest.approx(expected.tolist(), abs=1e-4)
        assert not STOPS & set(reply.tokens[:-1])
        assert (
            (reply.stop == "stop") if reply.tokens[-1] in STOPS else (reply.stop, len(reply.tokens)) == ("length", 10)
        )


@pytest.mark.parametrize("name", tiny.SHARING | tiny.UNSHARING)
def test_log_probabilities_at_temperature_0_6_are_a_plain_passes_whatever_the_generation_config(name):
    model = tiny.model(name)
    model.generation_config.update(do_sample=True, top_k=1, repetition_penalty=5.0)
    sampler, first = LocalSampler(Decoder(model), 4096), requests(0)
    replies = sampler.generate(first)
    second = [
        Request([*r.prompt, *p.tokens, 1, 2], 10, 0.6, r.seed, STOPS) for r, p in zip(first, replies, strict=True)
    ]
    assert_true_to(tiny.model(name), first + second, replies + sampler.generate(second))
    assert replies[0].tokens != replies[10].tokens  # one prompt, two seeds


@pytest.mark.parametrize("seed", range(4))
def test_a_small_cache_evicts_and_gives_the_same_replies(seed):
    decoder = Decoder(tiny.model())
    asked = requests(seed) + requests(seed + 10)
    small, large = LocalSampler(decoder, max(len(r.prompt) for r in asked) + 30), LocalSampler(decoder, 10_000)
    for batch in (asked, asked[::-3]):
        replies = small.generate(batch)
        assert [reply.tokens for reply in replies] == [reply.tokens for reply in large.generate(batch)]
        assert_true_to(tiny.model(), batch, replies)
    assert small.engine.computed_tokens > large.engine.computed_tokens


def test_prompts_identical_branches_and_earlier_turns_are_computed_once():
    sampler, prompt = LocalSampler(Decoder(tiny.model()), 4096), list(range(200))
    reply, *_ = sampler.generate([Request(prompt, 10, 0.0, seed, frozenset()) for seed in range(8)])
    assert sampler.engine.computed_tokens == 200 + 9
    sampler.generate([Request([*prompt, *reply.tokens, 1, 2, 3], 5, 0.0, 0, frozenset())])
    assert sampler.engine.computed_tokens == 200 + 10 + 3 + 4


def test_tokens_are_drawn_with_the_models_probabilities():
    model, count = tiny.model(), 4000
    replies = LocalSampler(Decoder(tiny.model()), 8192).generate(
        [Request([1, 2, 3], 1, 0.6, seed, STOPS) for seed in range(count)]
    )
    expected = (model(torch.tensor([[1, 2, 3]])).logits[0, -1] / 0.6).softmax(-1).detach().numpy()
    found = np.bincount([reply.tokens[0] for reply in replies], minlength=len(expected)) / count
    assert np.abs(np.cumsum(found - expected)).max() < 1.63 / count**0.5  # Kolmogorov-Smirnov, at 1%


def test_new_weights_leave_nothing_stale_in_the_cache():
    decoder, newer = Decoder(tiny.model()), tiny.model(seed=1)
    sampler = LocalSampler(decoder, 4096)
    sampler.generate(requests(0))
    decoder.model.load_state_dict(newer.state_dict())
    asyncio.run(sampler.publish(1))
    replies = sampler.generate(requests(0))
    assert_true_to(newer, requests(0), replies)
    assert {reply.version for reply in replies} == {1}


class Jittery(Letters):
    def score(self):
        time.sleep(random.random() / 100)
        return super().score()


def play(model):
    chat = Chat(tiny.tokenizer(), stop_ids=range(0, 256, 4))
    sampler = LocalSampler(Decoder(model, range(259, 272)), 4096)
    rollout = Rollout(Driver(Jittery, {}, 30, 0), chat, sampler, RolloutConfig(concurrency=7, max_reply_tokens=8))
    forest = asyncio.run(rollout.play([Task(key) for key in "abcd"], 5, 0, 1.0))
    return [(turn.tokens, turn.logprobs) for episode in forest.episodes() for turn in episode.turns]


def test_a_rollout_repeats_bit_for_bit_however_long_its_tools_take():
    assert play(tiny.model().bfloat16()) == play(tiny.model().bfloat16())


def test_damaged_weights_fail_the_rollout_and_do_not_hang_it():
    model = tiny.model()
    model.model.norm.weight.data[0] = torch.nan
    with pytest.raises(TurncreditError, match="not finite"):
        play(model)
