"""Critical-State RL and ToolAnchor with real vLLM servers, and on two ranks."""

import json

import pytest
import requests

from runs import begin, train
from scripted import SMOLLM
from services import until
from turncredit.anchors.asking import CUT_OFF
from turncredit.anchors.proposals import read_proposals
from turncredit.sampling.vllm.checks import Needs
from turncredit.sampling.vllm.server import Launch, Server
from turncredit.stages.anchor_sft import anchor_sft
from turncredit.stages.audit import audit
from turncredit.stages.diagnose import diagnose
from turncredit.stages.verify import verify

VAULT = {"method": "toolanchor", "env__name": "toy_envs:Vault", "rollout__max_reply_tokens": 99, "anchor__tasks": 4}
VAULT |= {"sft": "{steps: 40, tasks: 4, learning_rate: 4e-3}", "rollout__temperature": 0.3, "anchor__resumes": 3}


@pytest.fixture
def smollm():
    compact = '{"backend": "xgrammar", "disable_any_whitespace": true}'  # or so small a model pads its JSON for ever
    arguments = ["--no-skip-tokenizer-init", "--structured-outputs-config", compact]
    launch = Launch(Needs(4096, 8, "float32"), 0, False, False, arguments)
    server = Server(SMOLLM, launch, "127.0.0.1", [])
    try:
        until(lambda: server.last_words() or requests.get(f"{server.url}/health", timeout=5).ok, 300)
        assert server.last_words() is None
        yield {"url": f"{server.url}/v1", "model": SMOLLM, "request": {"temperature": 0, "frequency_penalty": 0.5}}
    finally:
        server.stop()


def test_a_real_endpoint_teaches_and_judges_within_the_schemas(smollm, tiny_folder, tmp_path):
    models = {"anchor__teachers": json.dumps([{"model": "scripted"}, smollm]), "anchor__judge": json.dumps(smollm)}
    run = begin(tmp_path, tiny_folder, **VAULT, **models, anchor__max_reply_tokens=200)
    audited, verified = audit(run), verify(run)
    proposals = read_proposals(tmp_path / "artifacts" / "verify")
    print(verified["table"], *proposals, sep="\n")
    assert 0 < audited["metrics"]["tokens_spent"] < verified["metrics"]["tokens_spent"]
    answers = [json.loads(each.read_text()) for each in (tmp_path / "artifacts" / "answers").glob("?" * 32 + ".json")]
    assert {each["fault"] for each in answers} <= {None, CUT_OFF}
    forms = {tuple(json.loads(each["text"])) for each in answers if not each["fault"]}
    assert forms == {("reason", "round"), ("thought", "calls", "answer"), ("reason", "caused")}


def test_anchors_are_verified_by_vllm_and_learned_on_two_ranks(served_folder, tmp_path):
    changes = {"anchor__teachers": "[{model: scripted}]", "sampler__name": "vllm", "train__ranks": 2}
    run = begin(tmp_path, served_folder, **VAULT, **changes, anchor__learning_rate=1e-3)
    audit(run)
    assert verify(run)["funnel"]["attributed"] == 4
    first, second = anchor_sft(run)["history"]
    assert second["nll"] < first["nll"]


def test_one_turn_is_diagnosed_and_trained_beside_vllm_with_overlap(served_folder, tmp_path):
    changes = {"method": "critical-state", "credit__options": "{prefixes: 8}", "train__staleness": 1}
    run = begin(tmp_path, served_folder, **changes, sampler__name="vllm", train__steps=3)
    assert diagnose(run)["turn"] in ("turn-1", "turn-2")
    steps = train(run).record("grpo")["history"]
    assert all(0 < step["trained_tokens"] <= 16 * 8 and step["grad_norm"] > 0 for step in steps)
