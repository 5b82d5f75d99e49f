"""examples/support-agent as its README has it: two weeks on S3 and an MLflow server, then served by vLLM."""

import asyncio
import json
import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import requests
import torch
import yaml

import services
from turncredit.episodes.files import read_forest
from turncredit.tracking.bucket import Bucket, parse

ROOT = Path(__file__).parents[2]


def run(*command):
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True)
    print(done.stdout if len(done.stdout) < 5000 else "", end="")
    return done.stdout


def test_two_weeks_of_transcripts_each_give_a_champion_that_vllm_serves_as_it_was_trained(
    s3, client, tmp_path, monkeypatch
):
    monkeypatch.chdir(shutil.copytree(ROOT / "examples" / "support-agent", tmp_path / "agent"))
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    (name, prefix), data = parse(s3), f"--set=env.data={s3}/transcripts/"
    for week in (1, 2):
        Bucket(name).put(f"{prefix}/transcripts/week-{week}.jsonl", run("python", "generate.py", str(week)).encode())
        run("turncredit", "run", "config.yaml", data, "--out", f"{s3}/runs/week-{week}")
        run("turncredit", "approve", f"models:/support-agent/{week}")
    assert "from models:/support-agent/1" in run("turncredit", "lineage", "models:/support-agent@champion")

    evaluate = ["turncredit", "evaluate", "config.yaml", data, "--json", "--model"]
    reported = json.loads(run(*evaluate, "models:/support-agent@champion", "--out", "evaluation"))["success"]
    (service,) = yaml.safe_load_all((ROOT / "manifests" / "kserve" / "inference-service.yaml").read_text())
    (fetch,), (server,) = (service["spec"]["predictor"][kind] for kind in ("initContainers", "containers"))
    run(*(word.replace("/models", str(tmp_path / "model")) for word in fetch["command"] + fetch["args"]))
    assert "/1 is now @champion" in run("turncredit", "rollback", "support-agent")
    assert not Path("ledger.txt").exists()

    check_served(tmp_path, server["args"], reported)


def check_served(tmp_path, arguments, reported):
    if not (python := os.environ.get("TURNCREDIT_VLLM_PYTHON")):
        pytest.skip("the rest needs TURNCREDIT_VLLM_PYTHON")
    # The CPU build is published under another name, and `vllm serve` looks its own version up.
    (tmp_path / "vllm-0.dist-info").mkdir(exist_ok=True)
    (tmp_path / "vllm-0.dist-info" / "METADATA").write_text("Name: vllm\nVersion: 0.32.0+cpu\n")
    (port,) = services.free_ports(1)
    words = [word.replace("/models", str(tmp_path / "model")).replace("8080", str(port)) for word in arguments]
    command = [python, "-m", "vllm.entrypoints.cli.main", "serve", str(tmp_path / "model"), *words]
    on_cpu = {"VLLM_CPU_KVCACHE_SPACE": "2", "VLLM_CPU_OMP_THREADS_BIND": "nobind", "PYTHONPATH": str(tmp_path)}
    on_cpu |= {"VLLM_NO_USAGE_STATS": "1", "VLLM_HOST_IP": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo"}
    url, command = f"http://127.0.0.1:{port}", [*command, "--host=127.0.0.1", "--enforce-eager", "--block-size=32"]
    command += [] if torch.cpu._is_avx512_bf16_supported() else ["--dtype=float32"]  # emulated bf16 is far slower
    with services.Server(
        url, command, tmp_path, lambda: requests.get(f"{url}/health", timeout=5).ok, **on_cpu
    ).running():
        tools = json.loads((tmp_path / "model" / "tools.json").read_text())
        groups = read_forest(Path("evaluation", "episodes.jsonl.gz")).groups
        played = asyncio.run(play_all(f"{url}/v1", tools, groups))
    success, turns, alike = (sum(each) for each in zip(*played, strict=True))
    print(
        f"the openai client: {success} of {len(groups)}; {alike} of {turns} replies as evaluated; reported {reported}"
    )
    assert reported["low"] <= success / len(groups) <= reported["high"]
    assert alike > 0.9 * turns


async def play_all(url, tools, groups):
    import openai

    async with openai.AsyncOpenAI(base_url=url, api_key="none") as client:
        return await asyncio.gather(*(play(client, tools, group) for group in groups))


async def play(client, tools, group):
    """An application's own loop, with the server's defaults. While it goes as evaluation did, so must each prompt."""
    shop, hooks = (runpy.run_path(name) for name in ("server.py", "hooks.py"))
    order, made, alike = group.task.data["order"], [], 0
    messages = [{"role": each.role, "content": each.text} for each in group.opening]
    evaluated, told = group.episodes[0].turns, False
    for number in range(4):
        completion = await client.chat.completions.create(
            model="support-agent", messages=messages, tools=tools, extra_body={"return_token_ids": True}
        )
        reply = completion.choices[0].message
        calls = [(each.function.name, json.loads(each.function.arguments)) for each in reply.tool_calls or ()]
        if alike == number < len(evaluated):
            assert completion.prompt_token_ids == evaluated[number].prompt()
            if completion.choices[0].token_ids == evaluated[number].tokens:
                assert calls == [(call.name, call.arguments) for call in evaluated[number].calls]
                alike += 1
        messages.append(reply.model_dump(exclude_none=True))
        for call, (name, arguments) in zip(reply.tool_calls or (), calls, strict=True):
            result = shop["status_of"](arguments["order"]) if name == "lookup" else "ok"
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
        made += calls
        if not calls:
            if told or "?" not in reply.content:
                break
            told = True
            messages.append({"role": "user", "content": f"It is {order}."})
    right = [(name, {"order": order}) for name in ("lookup", hooks["REMEDIES"][shop["status_of"](order)])]
    return made == right and not calls, number + 1, alike
