"""The paths that only a GPU runs. These need torch, transformers and pytest, and no network."""

import numpy as np
import pytest
import torch

import tiny
from turncredit.sampling.local import LocalSampler
from turncredit.sampling.sampler import Request
from turncredit.sampling.vllm.communicator import Communicator
from turncredit.training.batch import Batch
from turncredit.training.checkpoint import Part, load_part
from turncredit.training.decoder import Decoder
from turncredit.training.packing import TokenPath
from turncredit.training.trainer import Trainer
from turncredit.training.weights import Weights

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
NAMES = ["qwen3", "gemma3-mixed-windows", "qwen3-moe"]


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.bfloat16, 0.2)])
@pytest.mark.parametrize("name", NAMES)
def test_block_sparse_attention_gives_the_unshared_gradient(name, dtype, tolerance):
    plain, decoder = tiny.model(name).cuda(), Decoder(tiny.model(name).to("cuda", dtype))
    paths = tiny.random_paths(0, longest=300)
    expected = torch.cat([tiny.plain_log_probs(plain, path) for path in paths])
    actual = tiny.forest_log_probs(decoder, paths, 1000)
    assert decoder.shares
    assert (actual - expected).norm() < tolerance * expected.norm()
    tiny.assert_same_gradient(tiny.gradient(decoder.model, actual), tiny.gradient(plain, expected), tolerance)


@pytest.mark.parametrize("name", NAMES)
def test_the_sampler_agrees_with_a_plain_pass(name):
    plain, sampler = tiny.model(name).cuda(), LocalSampler(Decoder(tiny.model(name).cuda()), 4096)
    requests = [Request(path.ids.tolist(), 8, 0.6, seed, frozenset()) for seed, path in enumerate(tiny.random_paths(0))]
    for request, reply in zip(requests, sampler.generate(requests), strict=True):
        path = TokenPath(np.array(request.prompt + reply.tokens), len(request.prompt) + np.arange(8))
        assert reply.logprobs == pytest.approx(tiny.plain_log_probs(plain, path, 0.6).tolist(), abs=1e-3)


def test_a_checkpoint_taken_from_a_gpu_goes_on_as_the_original_does(tmp_path):
    paths = tiny.random_paths(0)
    ones = np.ones(sum(len(path.targets) for path in paths), np.float32)
    batch, trainers = Batch(paths, ones[None], ones[:1], ones / len(ones), None), []
    for _ in range(2):
        model = tiny.model("qwen3").cuda()
        weights = Weights(model, torch.float32)
        trainers.append(Trainer(Decoder(model), weights, 1000))
    trainers[0].update(batch, 1e-3)
    Part.of(trainers[0].weights).write(tmp_path)
    load_part(trainers[1].weights, tmp_path)
    trainers[1].weights.refresh()
    for trainer in trainers:
        trainer.update(batch, 1e-3)
    torch.testing.assert_close(*(trainer.score(paths) for trainer in trainers), rtol=0, atol=1e-2)


def test_nccl_forms_a_group_and_broadcasts():
    """Of one: vLLM's workers would need GPUs of their own."""
    communicator, tensor = Communicator(1), torch.arange(6.0, device="cuda").bfloat16()
    communicator.join()
    communicator.send([tensor, tensor.cpu().view(2, 3).T])
    assert len(communicator.id) == 128 and tensor.tolist() == [*range(6)]
