"""What is registered, how it comes to hold the alias, and how it loses it."""

import json
from types import SimpleNamespace

import mlflow
import numpy as np
import peft
import pytest
import torch
import transformers
import yaml

import tiny
from runs import begin, finish, prepared, weights
from turncredit.cli import main
from turncredit.config import load_config
from turncredit.stages.promote import _contend
from turncredit.tracking import registry
from turncredit.training.models import load_model
from turncredit.training.packing import TokenPath
from turncredit.training.servable import write_servable


@pytest.mark.parametrize("lora", ["null", "{rank: 4}"])
def test_the_registry_holds_a_whole_bf16_model_and_retraining_takes_the_exact_one(
    tiny_folder, tmp_path, monkeypatch, lora
):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri := f"sqlite:///{tmp_path}/shared.db")
    monkeypatch.chdir(tmp_path)
    run = begin(tmp_path / "first", tiny_folder, lora=lora, train__learning_rate=2e-2, evaluate__temperature=0.5)
    summary = finish(run)
    folder = tmp_path / "served"
    mlflow.artifacts.download_artifacts(summary["registered"], dst_path=str(folder), tracking_uri=uri, registry_uri=uri)
    assert {each.dtype for each in weights(folder).values()} == {torch.bfloat16}
    assert not (folder / "adapter_config.json").exists()

    path = TokenPath(np.arange(30), np.arange(1, 30))
    loader = transformers.AutoModelForCausalLM if lora == "null" else peft.AutoPeftModelForCausalLM
    trained = tiny.plain_log_probs(loader.from_pretrained(run.trained), path)
    served, start = (transformers.AutoModelForCausalLM.from_pretrained(each) for each in (folder, tiny_folder))
    rounding, learned = ((tiny.plain_log_probs(each.float(), path) - trained).abs().mean() for each in (served, start))
    assert rounding < learned / 10
    sampling = served.generation_config
    assert (sampling.do_sample, sampling.temperature, sampling.top_k, sampling.max_new_tokens) == (True, 0.5, 0, 8)
    assert sampling.eos_token_id == [transformers.AutoTokenizer.from_pretrained(folder).eos_token_id]
    assert yaml.safe_load((folder / "vllm.yaml").read_text())["tool-call-parser"] == "hermes"
    assert f"| This model | {summary['final']['success']:.3f} |" in (folder / "README.md").read_text()

    again, exact = weights(prepared(tmp_path / "second", summary["registered"]).start), weights(run.trained)
    assert again.keys() == exact.keys() and all(torch.equal(again[name], exact[name]) for name in exact)


@pytest.mark.parametrize("name", ["smolvlm", "qwen3-vl", "qwen3-moe"])
def test_an_adapter_of_another_architecture_is_merged_with_its_processor(tmp_path, name):
    base = tiny.save(tmp_path / "base", name)
    config = load_config("demo", [f"model={base}", "lora={targets: [q_proj]}", "precision=fp32"])
    load_model(str(base), config).save(tmp_path / "trained")
    write_servable(tmp_path / "trained", tmp_path / "served", config, [])
    merged, plain = weights(tmp_path / "served"), weights(base)
    assert merged.keys() == plain.keys() and all(torch.equal(merged[key], plain[key].bfloat16()) for key in plain)
    assert bool(load_model(str(tmp_path / "served"), config).decoder.vision) == (name in tiny.SEEING)
    assert json.loads((tmp_path / "served" / "generation_config.json").read_text())["temperature"] == 0


def test_a_winner_waits_for_approval_and_a_rollback_undoes_each_promotion(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri := f"sqlite:///{tmp_path}/mlflow.db")
    client = mlflow.MlflowClient(uri, uri)
    client.create_registered_model("agent")

    def champion():
        holder = registry.find_version(client, "agent", "champion")
        return holder and str(holder.version)

    def contend(won, approval):
        pair = ({"metrics": {"n": 40, "errors": 0}, "outcomes": {k: float(k < n) for k in range(40)}} for n in (won, 0))
        config = SimpleNamespace(guards={}, mlflow=SimpleNamespace(alias="champion", approval=approval))
        run = SimpleNamespace(tracker=SimpleNamespace(client=client), config=config, champion_version=champion())
        _contend(run, client.create_model_version("agent", str(tmp_path)), *pair)

    def refused(*command):
        before = champion()
        assert main(command) == 1 and champion() == before
        return capsys.readouterr().err

    contend(30, approval=False)
    assert champion() == "1" and "replaced no earlier @champion" in refused("rollback", "agent")
    for won in (30, 30, 0):
        contend(won, approval=True)
    assert champion() == "1" and "not waiting for approval" in refused("approve", "models:/agent/4")
    assert main(["approve", "models:/agent/3"]) == 0 and champion() == "3"
    assert "has moved since" in refused("approve", "models:/agent/2")
    contend(30, approval=False)
    assert [champion()] + [main(["rollback", "models:/agent@champion"]) or champion() for _ in range(2)] == list("531")
    assert "not in the MLflow registry" in refused("rollback", "agent", "--to", "9")
    assert main(["rollback", "agent", "--to", "5"]) == 0 and champion() == "5"

    old = client.create_model_version("agent", str(tmp_path), tags={"turncredit.champion": "models:/agent/3"})
    client.set_registered_model_alias("agent", "champion", old.version)  # as an earlier release left it
    assert main(["rollback", "agent"]) == 0 and champion() == "3"
