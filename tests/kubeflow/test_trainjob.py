"""Placement, the TrainJob that it leads to, and how one is followed. `make test-cluster` runs one."""

import json
import os
from pathlib import Path

import jsonschema
import pytest
import yaml

from turncredit.config import load_config
from turncredit.errors import TurncreditError
from turncredit.kubeflow.nodes import Nodes, placement
from turncredit.kubeflow.trainjob import train_job
from turncredit.kubeflow.watch import Watch

LAUNCHER = {
    "metadata": {"name": "grpo-1", "uid": "u", "namespace": "team"},
    "spec": {
        "serviceAccountName": "turncredit",
        "imagePullSecrets": [{"name": "registry"}],
        "volumes": [{"name": "tools", "secret": {"secretName": "mine"}}, {"name": "kfp-launcher", "emptyDir": {}}],
        "containers": [
            {"name": "wait"},
            {
                "name": "main",
                "securityContext": {"runAsNonRoot": True},
                "env": [{"name": "ARGO_TEMPLATE", "value": "{}"}, {"name": "MLFLOW_RUN_ID", "value": "1"}],
                "volumeMounts": [
                    {"name": "tools", "mountPath": "/etc/turncredit/tools"},
                    {"name": "kfp-launcher", "mountPath": "/kfp-launcher"},
                ],
            },
        ],
    },
}


@pytest.fixture
def plan(monkeypatch):
    monkeypatch.setenv("KFP_POD_NAME", "prepare")
    monkeypatch.setenv("TURNCREDIT_GPU_SELECTOR", json.dumps({"pool": "a100"}))
    monkeypatch.setenv("TURNCREDIT_GPU_TOLERATIONS", json.dumps([{"key": "gpu", "operator": "Exists"}]))
    return lambda gpus, *changes, shards=1: placement(load_config("demo", changes), gpus, shards, "64Gi", "cpu", "cuda")


def test_only_a_run_with_gpus_goes_to_the_pool(plan, monkeypatch):
    pool = {"selector": {"pool": "a100"}, "train_selector": {"pool": "a100"}}
    assert (
        plan(8).items() >= (pool | {"shard_gpus": "1", "train_gpus": "8", "nodes": "", "train_image": "cuda"}).items()
    )
    assert plan(0).items() >= {"shard_gpus": "0", "selector": {}, "train_selector": {}, "nodes": ""}.items()
    monkeypatch.setenv("TURNCREDIT_GPU_SELECTOR", "pool=a100")
    with pytest.raises(TurncreditError, match="TURNCREDIT_GPU_SELECTOR should be a JSON object"):
        plan(1)


@pytest.mark.parametrize(
    ("gpus", "changes", "nodes"),
    [(24, [], (3, "8")), (4, ["cluster.nodes=2"], (2, "2")), (2, ["cluster.queue=q"], (1, "2"))],
)
def test_several_nodes_or_a_queue_make_a_trainjob_whose_launcher_holds_no_gpu(plan, gpus, changes, nodes):
    found = plan(gpus, *changes)
    asked = Nodes(**json.loads(found["nodes"]))
    assert (asked.count, asked.gpus, asked.image, asked.selector) == (*nodes, "cuda", {"pool": "a100"})
    assert found.items() >= {"train_gpus": "0", "train_image": "cpu", "train_selector": {}}.items()


def test_shards_are_cut_to_the_budget(plan):
    found = plan(8, "cluster.gpu_budget=10", "sampler.name=vllm", "sampler.tensor_parallel=4", shards=16)
    assert (found["shards"], found["shard_gpus"]) == (2, "4")
    assert plan(1, shards=16)["shards"] == 16


def closed(schema):
    """The API server would drop a field that the CRD does not know."""
    if not isinstance(schema, dict):
        return schema
    inner = {key: closed(value) for key, value in schema.items()}
    return (
        inner | {"additionalProperties": False} if schema.get("type") == "object" and "properties" in schema else inner
    )


def test_the_trainjob_conforms_to_the_crd_and_takes_from_its_launcher_only_what_a_node_needs(plan):
    if "TURNCREDIT_TEST_DATA" not in os.environ:
        pytest.skip("TURNCREDIT_TEST_DATA is not set")
    crd = yaml.safe_load(Path(os.environ["TURNCREDIT_TEST_DATA"], "crds/trainjobs.yaml").read_text())
    config = load_config("demo", ["cluster.queue=team-a", "train.max_hours=2"])
    job = train_job("s3://b/$(HOME)", "grpo", config, Nodes(**json.loads(plan(16)["nodes"])), LAUNCHER)
    jsonschema.validate(job, closed(crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]))
    assert job["metadata"]["labels"]["kueue.x-k8s.io/queue-name"] == "team-a"
    assert job["metadata"]["ownerReferences"] == [{"apiVersion": "v1", "kind": "Pod", "name": "grpo-1", "uid": "u"}]
    assert job["spec"]["activeDeadlineSeconds"] == 8 * 3600 and job["spec"]["trainer"]["args"][0] == "s3://b/$$(HOME)"
    text = json.dumps(job)
    assert all(each in text for each in ("mine", "registry", "MLFLOW_RUN_ID", "runAsNonRoot", "a100", "istio"))
    assert "kfp-launcher" not in text and "ARGO" not in text


def pod(node, phase="Running", uid="", leaving=False, conditions=(), **container):
    annotations = {"batch.kubernetes.io/job-completion-index": str(node)}
    metadata = {"uid": uid or str(node), "annotations": annotations} | ({"deletionTimestamp": "t"} if leaving else {})
    statuses = [{"state": {}} | container]
    return {"metadata": metadata, "status": {"phase": phase, "conditions": conditions, "containerStatuses": statuses}}


def job(suspend=False, **conditions):
    return {
        "spec": {"suspend": suspend},
        "status": {"conditions": [{"type": kind, "status": "True", "reason": why} for kind, why in conditions.items()]},
    }


def follow(*sights):
    """One each 6 seconds."""
    watch = Watch("j", 2, 15)
    return [watch.state(pods, job, 6 * index) for index, (pods, job) in enumerate(sights)]


BOTH = [pod(0), pod(1)]
CLOSED = {"terminated": {"exitCode": 1, "message": "connection closed"}}
FULL = [
    {"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "3 Insufficient nvidia.com/gpu"}
]


def test_a_job_may_wait_in_its_queue_for_any_time_and_be_evicted_by_it():
    queued, again = [([], job(suspend=True))] * 9, [pod(0, uid="a"), pod(1, uid="b")]
    states = follow(*queued, ([], job()), (BOTH, job()), *queued, (again, job()), ([], job(Complete="")))
    assert states == ["queued"] * 9 + ["starting", "running"] + ["queued"] * 9 + ["running", "complete"]


@pytest.mark.parametrize(
    "gone",
    [[], [pod(1, leaving=True)], [pod(1, "Failed", conditions=[{"type": "DisruptionTarget", "status": "True"}])]],
)
def test_a_node_that_is_taken_away_is_lost_even_if_the_other_failed_first(gone):
    failed = pod(0, state=CLOSED)
    assert follow((BOTH, job()), ([failed, pod(1)], job()), ([failed, *gone], job()))[-1] == "lost"


@pytest.mark.parametrize(
    ("pods", "state", "error"),
    [
        ([pod(0), pod(1, "Pending", conditions=FULL)], job(), "did not start in 15 s: Unschedulable: 3 Insufficient"),
        ([pod(0), pod(1, "Pending", state={"waiting": {"reason": "ErrImagePull"}})], job(), "ErrImagePull"),
        ([], job(), "0 of its 2 Pods exist"),
        ([], job(Failed="DeadlineExceeded"), "failed: DeadlineExceeded"),
        ([], None, "was deleted"),
        (
            [pod(0, state=CLOSED), pod(1, lastState={"terminated": {"exitCode": 137, "reason": "OOMKilled"}})],
            job(),
            "node 0: connection closed; node 1: OOMKilled, code 137",
        ),
    ],
)
def test_a_job_that_cannot_go_on_fails_with_the_reason(pods, state, error):
    with pytest.raises(TurncreditError, match=error):
        follow(*[(pods, state)] * 4)


def test_a_machine_that_dies_without_warning_is_lost_though_its_pod_looks_healthy_for_a_minute():
    failed = pod(0, state=CLOSED)
    silent = pod(1, conditions=[{"type": "Ready", "status": "False"}, {"type": "ContainersReady", "status": "True"}])
    assert follow((BOTH, job()), *[([failed, pod(1)], job())] * 10, ([failed, silent], job()))[-1] == "lost"
    assert follow(([pod(0), silent], job())) == ["running"]  # it may come back, and the ranks have not noticed
    with pytest.raises(TurncreditError, match="node 0: connection closed"):
        follow(*[([failed, pod(1)], job())] * 20)


def test_an_eviction_is_told_with_its_cause():
    evicted = {"type": "DisruptionTarget", "status": "True", "message": "The node was low on ephemeral-storage"}
    watch = Watch("j", 2, 15)
    watch.state(BOTH, job(), 0)
    assert watch.state([pod(0), pod(1, "Failed", conditions=[evicted])], job(), 1) == "lost"
    assert watch.loss == evicted["message"]


def test_pulling_a_large_image_is_no_failure():
    pulling = [pod(node, "Pending", state={"waiting": {"reason": "ContainerCreating"}}) for node in range(2)]
    assert set(follow(*[(pulling, job())] * 9)) == {"starting"}
