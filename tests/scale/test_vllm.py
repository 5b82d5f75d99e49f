"""A real vLLM server, on the CPU. Faults are put in by a proxy in front of it."""

import json
import os
import shutil
import subprocess
import threading
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
import requests
import torch
from safetensors.torch import load_file, save_file

import tiny
from runs import LEARNS, begin, finish, history, take_step
from services import forward, serving, until
from toy_envs import Letters, Message
from turncredit.errors import TurncreditError
from turncredit.sampling.vllm import broadcast, replica
from turncredit.sampling.vllm.checks import Needs
from turncredit.sampling.vllm.server import Launch, Server, command
from turncredit.stages.layout import Layout
from turncredit.stages.learner import Learner
from turncredit.training.packing import TokenPath

LORA = "{rank: 8}"
each_kind = pytest.mark.parametrize("lora", ["null", LORA], ids=["full", "lora"])


@pytest.fixture(scope="module")
def url(served_folder, tmp_path_factory):
    """Its model asks for top-k 1 and a repetition penalty."""
    folder = shutil.copytree(served_folder, tmp_path_factory.mktemp("server") / "model")
    (folder / "generation_config.json").write_text(
        json.dumps({"top_k": 1, "repetition_penalty": 2.0, "do_sample": True})
    )
    server = Server(str(folder), Launch(Needs(8192, 8, "float32"), 0, False, False, []), "127.0.0.1", [])
    try:
        until(lambda: server.last_words() or requests.get(f"{server.url}/health", timeout=5).ok, 300)
        assert server.last_words() is None
        yield server.url
    finally:
        server.stop()


def at(*urls):
    return {"sampler__name": "vllm", "sampler__startup_seconds": 5, "sampler__urls": json.dumps(urls)}


@pytest.fixture
def through(url):
    """The settings for a server whose requests go to `answer(send, path, body)`. Name it before `start`."""

    def proxy(answer):
        def handle(method, path, headers, body):
            def send(changed=None):
                return forward(url, method, path, headers, json.dumps(changed).encode() if changed else body)

            return answer(send, path, json.loads(body or "null")) or send()

        return at(proxies.enter_context(serving(handle)))

    with ExitStack() as proxies:
        yield proxy


def turns(forest):
    return [turn for episode in forest.episodes() for turn in episode.turns]


def path_of(turn):
    return TokenPath(np.array(turn.path()), np.arange(turn.length - len(turn.tokens), turn.length))


@each_kind
@pytest.mark.parametrize("staleness", [0, 1])
def test_it_learns_and_reports_the_mismatch(url, served_folder, tmp_path, lora, staleness):
    rate = {"train__learning_rate": 1e-2 if lora == LORA else 5e-3}
    graded = {"env__name": "toy_envs:Graded", "evaluate__temperature": 1}
    run = begin(tmp_path, served_folder, **LEARNS | rate | graded, **at(url), lora=lora, train__staleness=staleness)
    summary = finish(run)
    assert summary["gain"]["low"] > 0.2 and summary["promoted"]
    assert "log-probability mismatch" in run.record("grpo")["note"]
    assert 0 < max(step.get("mismatch", 0) for step in history(run)) < 1e-4
    assert any("drift" in step for step in history(run)) == bool(staleness)
    assert len(requests.get(f"{url}/v1/models", timeout=5).json()["data"]) == 1  # no adapter is left


@each_kind
@pytest.mark.parametrize("staleness", [0, 2])
def test_after_each_update_a_long_cached_prompt_scores_as_under_the_version_that_its_turn_names(
    url, start, served_folder, lora, staleness, monkeypatch
):
    monkeypatch.setattr(Letters, "start", lambda env: [Message("user", "The same long prompt. " * 20)])
    agent, feed = start(served_folder, **at(url), lora=lora, train__staleness=staleness, rollout__temperature=0.6)
    snapshots, weights, tokens = [], agent.learner.model.weights, set()
    for step in range(4):
        snapshots.append(weights.snapshot())
        agent.serving.publish(step)
        forest = feed.take(step)
        for turn in turns(forest):
            tokens.update(turn.tokens)
            with weights.replaced_by(snapshots[turn.version]):
                assert agent.learner.score([path_of(turn)]) == pytest.approx(turn.logprobs, abs=1e-4)
        agent.update(forest, step, 2e-3)
    assert len(tokens) > 100 and max(tokens) < len(tiny.tokenizer())  # no top-k, and no spare row
    metrics = requests.get(f"{url}/metrics", timeout=5).text.splitlines()
    assert any(line.startswith("vllm:prefix_cache_hits_total") and float(line.split()[-1]) for line in metrics)


def test_a_retried_request_repeats_its_seed_and_a_stop_token_is_kept(through, start, served_folder, monkeypatch):
    monkeypatch.setattr(replica, "FIRST_RETRY_SECONDS", 0.01)
    refused = set()

    def busy_once(send, path, body):
        if path == "/v1/completions" and body["seed"] and body["seed"] not in refused:
            refused.add(body["seed"])
            return 503, {}, b"busy"
        return None

    played = []
    for answer in (busy_once, lambda *_: None):
        agent, feed = start(served_folder, **through(answer), rollout__max_reply_tokens=100)
        agent.serving.publish(0)
        played.append(turns(feed.take(0)))
    assert [turn.tokens for turn in played[0]] == [turn.tokens for turn in played[1]] and len(refused) == len(played[0])
    assert {(turn.stop, turn.tokens[-1] in agent.chat.stop_ids) for turn in played[0]} == {
        ("stop", True),
        ("length", False),
    }


@pytest.mark.parametrize(("status", "tries"), [(503, 3), (400, 1)])
def test_retries_are_bounded(through, start, served_folder, status, tries, monkeypatch):
    monkeypatch.setattr(replica, "FIRST_RETRY_SECONDS", 0.01)
    seen = []

    def refuse(send, path, body):
        return (seen.append(body) or (status, {}, b"no")) if (body or {}).get("seed") else None

    parts = start(served_folder, **through(refuse), sampler__retries=2, rollout__concurrency=1)
    with pytest.raises(TurncreditError, match=f"the vLLM server at .* answered /v1/completions with {status}: no"):
        take_step(*parts, 0, 1e-3)
    assert len(seen) == tries


@pytest.mark.parametrize("from_step", [0, 2])
def test_a_server_left_on_old_weights_fails_the_step(through, start, served_folder, from_step):
    deaf = []
    settings = through(lambda send, path, body: (200, {}, b"{}") if deaf and path == "/collective_rpc" else None)
    parts = start(served_folder, **settings)
    for step in range(from_step):
        take_step(*parts, step, 1e-6)
    deaf.append(True)
    with pytest.raises(TurncreditError, match="accepts new weights, but does not then sample as the trainer does"):
        take_step(*parts, from_step, 1e-6)


@pytest.mark.parametrize(("staleness", "error"), [(0, "over train.max_mismatch"), (1, "on a probe")])
def test_a_server_that_keeps_one_old_layer_fails_before_long(through, start, served_folder, staleness, error):
    kept = {}

    def keep_norm(send, path, body):
        if path == "/collective_rpc":
            file = Path(body["kwargs"]["weights_path"], "model.safetensors")
            tensors = {name: each.clone() for name, each in load_file(file).items()}
            save_file(tensors | {"model.norm.weight": kept.setdefault("norm", tensors["model.norm.weight"])}, file)

    agent, feed = start(served_folder, **through(keep_norm), train__staleness=staleness)
    take_step(agent, feed, 0, 1e-3)
    agent.learner.model.weights.master["model.norm.weight"] *= 2
    agent.learner.model.weights.refresh()
    with pytest.raises(TurncreditError, match=error):
        take_step(agent, feed, 1, 1e-3)


def test_an_adapter_that_loads_and_does_nothing_fails_the_step(through, start, served_folder):
    def blank(send, path, body):
        if path == "/v1/load_lora_adapter":
            file = Path(body["lora_path"], "adapter_model.safetensors")
            save_file({name: torch.zeros_like(each) for name, each in load_file(file).items()}, file)

    with pytest.raises(TurncreditError, match="accepts an adapter, but does not then sample as the trainer does"):
        take_step(*start(served_folder, **through(blank), lora=LORA), 0, 1e-6)


@each_kind
def test_an_update_too_small_to_show_is_no_failure(url, start, served_folder, lora):
    parts = start(served_folder, **at(url), lora=lora)
    assert all(take_step(*parts, step, 1e-12)["mismatch"] < 1e-4 for step in range(3))


def test_a_server_that_another_run_has_taken_fails_the_step(url, start, served_folder):
    parts = start(served_folder, **at(url))
    take_step(*parts, 0, 1e-3)
    start(served_folder, **at(url))
    with pytest.raises(TurncreditError, match="was restarted, or is being used by another run"):
        take_step(*parts, 1, 1e-3)


def test_a_server_that_freezes_fails_the_step(through, start, served_folder, monkeypatch):
    monkeypatch.setattr(replica, "SILENCE_SECONDS", 2)
    frozen, thaw = [], threading.Event()
    parts = start(served_folder, **through(lambda *_: frozen and not thaw.wait(60)))
    take_step(*parts, 0, 1e-3)
    frozen.append(True)
    with pytest.raises(TurncreditError, match="gave no sign of life for 2 s"):
        take_step(*parts, 1, 1e-3)
    thaw.set()


def test_a_server_with_the_wrong_settings_is_told_what_to_change(url, through, start, served_folder):
    with pytest.raises(TurncreditError, match="with --dtype bfloat16, --enable-lora --max-lora-rank 64 or more"):
        start(served_folder, **at(url), precision="bf16", lora="{rank: 64}")

    def stock(send, path, body):
        if path.startswith("/server_info"):
            return 200, {}, send()[2].replace(b"processed_logprobs", b"raw_logprobs")
        return None

    with pytest.raises(TurncreditError, match=r"must be started with --logprobs-mode processed_logprobs$"):
        start(served_folder, **through(stock))
    with pytest.raises(TurncreditError, match="has no route /server_info; start it with VLLM_SERVER_DEV_MODE=1"):
        start(served_folder, **through(lambda send, path, body: path == "/openapi.json" and (200, {}, b"{}")))


def test_on_a_shared_gpu_the_server_sleeps_exactly_while_the_learner_computes(
    through, start, served_folder, monkeypatch
):
    """A CPU server cannot sleep, so the proxy plays that part."""
    asleep, faults, computed = [False], [], []

    def sleeper(send, path, body):
        if path.startswith(("/sleep", "/wake_up")):
            faults.extend([path] * (asleep[0] == path.startswith("/sleep")))
            asleep[0] = not asleep[0]
            return 200, {}, b"{}"
        faults.extend([path] * (asleep[0] and path != "/health"))
        return None

    for name in ("update", "score", "probe"):
        plain = getattr(Learner, name)
        monkeypatch.setattr(Learner, name, lambda *given, plain=plain: computed.append(asleep[0]) or plain(*given))
    monkeypatch.setattr(Layout, "shared", True)
    parts = start(served_folder, **through(sleeper), method="toy_envs:Counterfactual", rollout__refill_rounds=1)
    assert all(take_step(*parts, step, 1e-3)["mismatch"] < 1e-4 for step in range(2))
    assert faults == [] and len(computed) > 6 and all(computed)


def test_hindsight_and_counterfactuals_are_gathered_beside_a_server(through, start, served_folder):
    changes = {"env__name": "toy_envs:Answered", "credit__options": "{base: tcpo, gold_answer: true}"}
    parts = start(served_folder, **through(lambda *_: None), **changes, method="turnsight", train__staleness=1)
    last = [take_step(*parts, step, 1e-3) for step in range(2)][-1]
    assert last["credit/counterfactual_used"] > 0 == last["credit/alternatives_failed"] != last["credit/gap"]


def in_vllm(script, *arguments):
    subprocess.run([os.environ["TURNCREDIT_VLLM_PYTHON"], "-c", script, *arguments], check=True)


def test_a_broadcast_speaks_vllms_transfer_api_and_one_that_hangs_fails(
    url, through, start, served_folder, tmp_path, monkeypatch
):
    """NCCL needs GPUs. Here a queue carries the tensors, and the proxy hands them to the server from disk."""
    sent, calls, hangs = [], {}, []

    class Communicator:
        def __init__(self, size):
            self.id = bytes(range(128))

        def join(self):
            until(lambda: "/init_weight_transfer_engine" in calls)

        def send(self, tensors):
            threading.Event().wait(60 * len(hangs))
            sent.append([each.clone() for each in tensors])

    def receiver(send, path, body):
        if not path.endswith(("_weight_update", "update_weights", "_transfer_engine")):
            return None
        calls[path] = body
        if path == "/update_weights" and not hangs:
            save_file(
                dict(zip(body["update_info"]["names"], until(sent.pop), strict=True)), tmp_path / "model.safetensors"
            )
            reload = {"method": "reload_weights", "kwargs": {"weights_path": str(tmp_path)}}
            requests.post(f"{url}/collective_rpc", json=reload, timeout=60).raise_for_status()
        return 200, {}, b"{}"

    monkeypatch.setattr(broadcast, "Communicator", Communicator)
    agent, feed = start(served_folder, **through(receiver))
    agent.serving._broadcast = broadcast.Broadcast(agent.serving.sampler, 3)
    assert all(take_step(agent, feed, step, 1e-2)["mismatch"] < 1e-4 for step in range(2))
    assert list(calls) == [
        "/shutdown_weight_transfer_engine",
        "/init_weight_transfer_engine",
        "/start_weight_update",
        "/update_weights",
        "/finish_weight_update",
    ]
    assert calls.keys() <= requests.get(f"{url}/openapi.json", timeout=5).json()["paths"].keys()
    hangs.append(True)
    with pytest.raises(TurncreditError, match=r"by NCCL failed: it took over 3 s; try sampler\.transfer: disk"):
        agent.serving.publish(2)

    gpu_launch = Launch(Needs(4096, 12, "bfloat16"), 0.5, True, True, [])
    in_vllm(
        """
import json, sys
from vllm.distributed.weight_transfer import nccl_engine as nccl
from vllm.entrypoints.launchers.cli_args import make_arg_parser
from vllm.utils.argparse_utils import FlexibleArgumentParser
calls = json.loads(sys.argv[1])
joining = nccl.NCCLWeightTransferInitInfo(**calls["/init_weight_transfer_engine"]["init_info"])
assert (joining.nccl_unique_id_bytes, joining.rank_offset, joining.world_size) == (bytes(range(128)), 1, 2)
assert nccl.NCCLWeightTransferUpdateInfo(**calls["/update_weights"]["update_info"]).dtype_names[0] == "float32"
options = make_arg_parser(FlexibleArgumentParser()).parse_args(sys.argv[2:])
assert (options.weight_transfer_config.backend, options.enable_sleep_mode, options.max_lora_rank) == ("nccl", True, 16)
""",
        json.dumps(calls),
        *command(str(served_folder), gpu_launch, 2, "127.0.0.1", 1)[4:],
    )
