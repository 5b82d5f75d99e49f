"""The installed pipeline, as real Pods that share nothing but S3 and MLflow."""

import json
import shlex
import subprocess
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import pairwise

import mlflow
import pytest
import torch
import transformers
import yaml

from backend import Failed, PipelineRun, get, kubectl
from runs import LEARNS
from services import S3_KEYS, S3_SECRET, s3_client, until
from toy_envs import settings
from trainer import controller, pods_of
from turncredit.config import load_config
from turncredit.kubeflow.client import config_inputs
from turncredit.stages.run import Run
from turncredit.tracking import events
from turncredit.tracking.lineage import chain

IMAGE = "localhost/turncredit-derived:test"
TEACHER_KEY = "marker-teacher-key"
SEED = 2**53 + 1


@pytest.fixture
def client(hosts, monkeypatch, tmp_path):
    port = kubectl("get", "service", "turncredit-s3", "--output=jsonpath={.spec.ports[0].port}")
    for name, value in (S3_KEYS | {"AWS_ENDPOINT_URL": f"http://{hosts['turncredit-s3']}:{port}"}).items():
        monkeypatch.setenv(name, value)
    forwarding = ["kubectl", "port-forward", "service/turncredit-mlflow", "5000"]
    with subprocess.Popen(forwarding) as process:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", "http://localhost:5000")
        yield mlflow.MlflowClient()
        process.kill()


@pytest.fixture(scope="module")
def bucket(hosts, tiny_folder):
    """Holds the model, the tasks and the config."""
    put = partial(s3_client(f"http://{hosts['turncredit-s3']}:8333").put_object, Bucket="turncredit")
    for path in tiny_folder.iterdir():
        until(lambda path=path: put(Key=f"models/tiny/{path.name}", Body=path.read_bytes()))
    changes = LEARNS | {"env__name": "toy_envs:Graded", "evaluate__temperature": 1, "seed": SEED}
    config = load_config("demo", settings("unset", **changes, device="auto"))
    put(Key="weekly.yaml", Body=yaml.safe_dump(config.model_dump()))
    add_tasks(put, 0)
    return put


def add_tasks(put, week):
    rows = (json.dumps({"key": f"task-{number}"}) for number in range(80 * week, 80 * week + 80))
    put(Key=f"tasks/week-{week}.jsonl", Body="\n".join(rows))


@pytest.fixture
def start(hosts, bucket):
    versions = {each["spec"]["pipelineName"]: each for each in get("pipelineversions")["items"]}
    form = {
        "config": "s3://turncredit/weekly.yaml",
        "model": "s3://turncredit/models/tiny",
        "data": "s3://turncredit/tasks/",
    }
    return lambda method="grpo", **inputs: PipelineRun(
        versions[f"turncredit-{method}"], hosts, **form | {"image": IMAGE, "gpu_image": IMAGE, "memory": "1Gi"} | inputs
    )


def steps_in(log):
    return [event["step"] for line in log.splitlines() if "step" in (event := events.parse(line) or {})]


def test_weekly_retraining_survives_a_deleted_pod_follows_the_champion_and_skips_when_nothing_changed(
    start, client, bucket, tmp_path
):
    weekly = {"model_name": "weekly", "from_champion": True, "skip_unchanged": True, "shards": 2}
    # The node's GPUs are pretend ones, so the stages that hold them compute on its CPU.
    slow = "env.name=toy_envs:Slow device=cpu train.checkpoint_seconds=0"
    first = start(overrides=f"{slow} train.steps=10", **weekly)
    with ThreadPoolExecutor() as pool:
        running = pool.submit(first.run)
        until(lambda: running.done() or 4 in steps_in(kubectl("logs", first.of("grpo")[0].name)), 600)
        if not running.done():
            kubectl("delete", "pod", first.of("grpo")[0].name, "--grace-period=1")
        running.result()
    _, resumed = first.of("grpo")
    assert 3 <= steps_in(resumed.log)[0] < 10 and steps_in(resumed.log)[-1] == 10
    run = Run.open(f"s3://turncredit/runs/{first.id}")
    assert (run.config.seed, run.config.train.learning_rate) == (SEED, 5e-3)
    assert sorted(each.step for each in client.get_metric_history(run.mlflow_run_id, "grpo/reward")) == [*range(1, 11)]
    assert first.of("promote")[0].outputs["parameterValues"] == {"registered": "models:/weekly/1", "promoted": True}

    assert [len(first.of(stage)) for stage in ("sft", "rollout-shard", "evaluate-shard")] == [1, 2, 4]
    for attempt in first.attempts:
        on_gpu = attempt.stage in ("sft", "rollout-shard", "evaluate-shard", "grpo")
        held = attempt.spec["containers"][0]["resources"].get("limits"), attempt.spec["nodeSelector"]
        assert held == (({"nvidia.com/gpu": "1"}, {"pool": "a100"}) if on_gpu else (None, {}))
        assert [each["key"] for each in attempt.spec["tolerations"]] == ["nvidia.com/gpu"] * on_gpu
        if attempt.outputs:
            assert attempt.outputs["artifacts"]["metrics"]["artifacts"][0]["metadata"] and "## " in attempt.summary
    assert f"/runs/{run.mlflow_run_id})" in resumed.summary
    assert client.get_model_version("weekly", "1").run_link.endswith(f"/pipeline/#/runs/details/{first.id}")

    add_tasks(bucket, 1)
    weekly |= {"gpus": "0", "shards": 1, "overrides": "mlflow.traces=true"}
    second = start(**weekly).run()
    assert not second.of("sft") and not any(attempt.spec["nodeSelector"] for attempt in second.attempts)
    links = chain(client, "models:/weekly@champion")
    assert [(link["model"], link.get("kubeflow_run")) for link in links[:2]] == [
        ("models:/weekly/2", second.id),
        ("models:/weekly/1", first.id),
    ]
    assert links[2]["model"].startswith("s3://turncredit/models/tiny@") and links[0]["image"] == IMAGE
    assert len(client.search_traces(locations=[run.tracker.experiment_id])) == 16
    files = mlflow.artifacts.download_artifacts("models:/weekly@champion", dst_path=str(tmp_path))
    assert torch.isfinite(transformers.AutoModelForCausalLM.from_pretrained(files).lm_head.weight).all()

    assert [attempt.stage for attempt in start(**weekly).run().attempts] == ["prepare", "conclude"]


def test_a_trainjob_trains_as_two_pods_goes_on_after_losing_one_and_is_cleaned_up(start, client, hosts):
    slow = "env.name=toy_envs:Slow device=cpu train.checkpoint_seconds=0 train.steps=10 train.zero=3"
    run = start(model_name="nodes", gpus="8", overrides=f"{slow} cluster.nodes=2 cluster.gpu_budget=8")
    with controller(hosts) as jobs, ThreadPoolExecutor() as pool:
        running = pool.submit(run.run)
        until(lambda: running.done() or 3 in steps_in(kubectl("logs", run.of("grpo")[0].name)), 600)
        if not running.done():
            nodes = pods_of([*jobs.values()][-1])
            kubectl("delete", "pod", nodes[1]["metadata"]["name"], "--grace-period=1")
        running.result()
    assert [job["spec"]["trainer"]["args"][1] for job in jobs.values()] == ["sft", "grpo", "grpo"]
    assert [pod["spec"]["containers"][0]["resources"]["limits"] for pod in nodes] == [{"nvidia.com/gpu": "4"}] * 2
    (launcher,) = run.of("grpo")
    assert (
        launcher.spec["containers"][0]["resources"]["limits"] == {"nvidia.com/gpu": "0"} and "is lost" in launcher.log
    )
    steps = steps_in(launcher.log)
    resumed_at = next(later for earlier, later in pairwise(steps) if later <= earlier)
    assert 2 <= resumed_at < steps[-1] == 10
    logged = client.get_metric_history(Run.open(f"s3://turncredit/runs/{run.id}").mlflow_run_id, "grpo/reward")
    assert sorted(each.step for each in logged) == [*range(1, 11)]
    assert run.of("promote")[0].outputs["parameterValues"]["registered"] == "models:/nodes/1"
    assert not kubectl("get", "trainjobs", "--output=name") and not any(map(pods_of, jobs.values()))


def test_a_node_that_cannot_be_scheduled_fails_the_run_with_the_schedulers_reason(start, hosts):
    run = start(model_name="too-large", gpus="16", overrides="device=cpu cluster.schedule_seconds=10")
    with (
        controller(hosts) as jobs,
        pytest.raises(Failed, match=r"sft: .*Unschedulable.*1 Insufficient nvidia\.com/gpu"),
    ):
        run.run()
    assert len(jobs) == 1 and not any(map(pods_of, jobs.values()))


def test_a_stage_that_holds_a_gpu_and_sees_none_stops_and_the_run_says_failed(start, client):
    run = start(model_name="no-gpu")
    with pytest.raises(Failed, match="sft: device is cuda, but this process sees no GPU"):
        run.run()
    assert [attempt.stage for attempt in run.attempts] == ["prepare", "sft", "conclude"]
    assert client.get_run(Run.open(f"s3://turncredit/runs/{run.id}").mlflow_run_id).info.status == "FAILED"


def test_tools_get_their_secret_and_no_pod_shows_it(start):
    kubectl("create", "secret", "generic", "my-tools", f"--from-literal=TEACHER_API_KEY={TEACHER_KEY}")
    overrides = shlex.join(["env.name=toy_envs:Careless", "env.options.flag=/", "sft.steps=0"])
    run = start(gpus="0", secret="my-tools", overrides=overrides)
    with pytest.raises(Failed, match=r"rollout: 16 of 16 episodes failed.*401 for \['\*\*\*', '\*\*\*'"):
        run.run()
    assert not any(marker in repr(run.attempts) for marker in (TEACHER_KEY, S3_SECRET))


@pytest.mark.parametrize(
    ("inputs", "error"),
    [({"out": "s3://missing/run"}, "the bucket does not exist"), ({"secret": "typo"}, "there is no Secret typo")],
)
def test_a_wrong_bucket_or_secret_fails_in_prepare_by_name(start, inputs, error):
    with pytest.raises(Failed, match=f"prepare: .*{error}"):
        start(**inputs).run()


SANDBOXED = '''
from turncredit.sandbox import run_python

SECRET = "/etc/turncredit/credentials/AWS_SECRET_ACCESS_KEY"


async def reward(attempt):
    """The share of ASCII in the answer, worked out in the sandbox, which cannot read what this Pod can: ${{costs}}."""
    assert open(SECRET).read()
    for code in (f"open({SECRET!r})", "import socket; socket.socket()", "import os; os.fork()"):
        assert (await run_python(code)).error.startswith("PermissionError")
    share = "import sys; text = sys.stdin.read(); print(sum(map(str.isascii, text)) / max(len(text), 1))"
    return float((await run_python(share, attempt.answer)).stdout)
'''


def test_a_file_reaches_the_pods_with_no_new_image_and_the_sandbox_works_in_them(start, client, tmp_path):
    (tmp_path / "mine.py").write_text(SANDBOXED)
    sets = settings("unset", env__reward=tmp_path / "mine.py", train__steps=2, sft__steps=0, evaluate__tasks=4)
    done = start(**config_inputs("demo", sets), gpus="0", model_name="sandboxed").run()
    steps = Run.open(f"s3://turncredit/runs/{done.id}").record("grpo")["history"]
    assert all(step["errors"] == 0 and step["grad_norm"] > 0 for step in steps)


def test_the_diagnosis_and_the_anchors_pass_from_pod_to_pod(start, client):
    def overrides(**changes):
        return shlex.join(f"{key.replace('__', '.')}={value}" for key, value in changes.items())

    short = {"train__steps": 2, "device": "cpu", "evaluate__tasks": 8}
    changes = overrides(**short, method="critical-state", credit__options="{prefixes: 8}", rollout__group_size=4)
    diagnosed = start("critical-state", overrides=changes, model_name="diagnosed").run()
    assert "passes, trained" in diagnosed.of("diagnose")[0].summary and diagnosed.of("promote")

    changes = overrides(
        **short,
        method="toolanchor",
        env__name="toy_envs:Vault",
        sft="{}",
        rollout__max_reply_tokens=99,
        anchor="{teachers: [{model: scripted}], tasks: 8, resumes: 3}",
    )
    anchored = start("toolanchor", overrides=changes, model_name="anchored", shards=2).run()
    assert "| attributed | 8 |" in anchored.of("verify")[0].summary and "on 8 anchors" in anchored.of("sft")[0].summary
    gpus = [anchored.of(stage)[0].spec["containers"][0]["resources"]["limits"] for stage in ("audit", "verify")]
    assert gpus == [{"nvidia.com/gpu": "0"}, {"nvidia.com/gpu": "1"}] and anchored.of("promote")
