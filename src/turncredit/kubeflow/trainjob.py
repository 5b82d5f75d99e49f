"""The Kubeflow Trainer TrainJob that runs a training stage on several nodes, or from a queue."""

import os
from typing import Any

from turncredit.config import Config
from turncredit.kubeflow import pod
from turncredit.kubeflow.nodes import Nodes
from turncredit.seeds import digest

GROUP, VERSION = "trainer.kubeflow.org", "v1alpha1"
LABEL = "turncredit/job"
NODE = "node"  # the name of both the job and the container in the stock runtime
GRACE_HOURS = 6  # past train.max_hours, to load the model and to save it
LONGEST_HOURS = 30 * 24
_SHARED = (*map(str, (pod.SETTINGS, pod.CREDENTIALS, pod.TOOLS)), "/cache", "/dev/shm")
Object = dict[str, Any]


def job_name(run: str, stage: str) -> str:
    """The same for every attempt, so that two of them never hold GPUs at once."""
    return f"turncredit-{stage}-{digest(run)[:12]}"


def train_job(run: str, stage: str, config: Config, nodes: Nodes, launcher: Object) -> Object:
    """`launcher` is this Pod. It owns the job, and the nodes take their account, settings and cache from it."""
    name, own = job_name(run, stage), launcher["spec"]
    main = next(each for each in own["containers"] if each["name"] == "main")
    mounts = [each for each in main.get("volumeMounts", ()) if each["mountPath"] in _SHARED]
    labels = {"app.kubernetes.io/name": "turncredit", LABEL: name}
    # A Profile's namespace would add a proxy, which takes over the ranks' connections and never ends.
    unproxied = {"sidecar.istio.io/inject": "false"}
    template = {
        "metadata": {
            "labels": labels | unproxied,
            "annotations": unproxied | {"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"},
        },
        "spec": _having(own, "serviceAccountName", "imagePullSecrets", "securityContext")
        | {
            "nodeSelector": nodes.selector,
            "tolerations": nodes.tolerations,
            "volumes": [each for each in own["volumes"] if each["name"] in {mount["name"] for mount in mounts}],
            "containers": [{"name": NODE, "volumeMounts": mounts} | _having(main, "securityContext")],
        },
    }
    resources = {"requests": {"cpu": nodes.cpus, "memory": nodes.memory}}
    if int(nodes.gpus):
        resources["limits"] = {"nvidia.com/gpu": nodes.gpus}
    variables = [each for each in main.get("env", ()) if each["name"].startswith("MLFLOW_")]  # the KFP plugin's
    variables.append({"name": "KFP_POD_NAME", "value": launcher["metadata"]["name"]})
    hours = config.train.max_hours + GRACE_HOURS if stage == "grpo" and config.train.max_hours else LONGEST_HOURS
    queue = {"kueue.x-k8s.io/queue-name": config.cluster.queue} if config.cluster.queue else {}
    owner = {"apiVersion": "v1", "kind": "Pod"} | _having(launcher["metadata"], "name", "uid")
    patch = {"template": {"spec": {"replicatedJobs": [{"name": NODE, "template": {"spec": {"template": template}}}]}}}
    return {
        "apiVersion": f"{GROUP}/{VERSION}",
        "kind": "TrainJob",
        "metadata": {"name": name, "labels": labels | queue, "ownerReferences": [owner]},
        "spec": {
            "runtimeRef": {"name": os.environ.get("TURNCREDIT_TRAINING_RUNTIME") or "torch-distributed"},
            "activeDeadlineSeconds": round(hours * 3600),
            "trainer": {
                "image": nodes.image,
                "command": ["python", "-m", "turncredit.kubeflow.node"],
                "args": [run.replace("$", "$$"), stage],  # Kubernetes would expand $(NAME)
                "env": variables,
                "numNodes": nodes.count,
                "resourcesPerNode": resources,
            },
            "runtimePatches": [{"manager": "turncredit/launcher", "trainingRuntimeSpec": patch}],
        },
    }


def _having(source: Object, *keys: str) -> Object:
    return {key: source[key] for key in keys if source.get(key)}
