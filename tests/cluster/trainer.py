"""Stands in for the controllers of Kubeflow Trainer and JobSet: runs a TrainJob as torch-distributed would."""

import copy
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from backend import get, kubectl
from services import until

INDEX = "batch.kubernetes.io/job-completion-index"


@contextmanager
def controller(hosts):
    """Yields the TrainJobs that it has met, by uid. A Pod that goes is not replaced."""
    met, stop = {}, threading.Event()

    def reconcile():
        while not stop.wait(1):
            for job in get("trainjobs")["items"] if get("trainjobs") else ():
                if job["metadata"]["uid"] not in met:
                    met[job["metadata"]["uid"]] = job
                    _start(job, hosts)
                phases = [pod["status"]["phase"] for pod in pods_of(job)]
                if phases == ["Succeeded"] * job["spec"]["trainer"]["numNodes"]:
                    done = {"type": "Complete", "status": "True", "reason": "AllJobsCompleted", "message": ""}
                    status = {"status": {"conditions": [done | {"lastTransitionTime": "2027-01-01T00:00:00Z"}]}}
                    patch = ["--subresource=status", "--type=merge", "--patch", json.dumps(status)]
                    kubectl("patch", "trainjob", job["metadata"]["name"], *patch, check=False)

    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(reconcile)
        try:
            yield met
        finally:
            stop.set()
            running.result()


def pods_of(job):
    everyone = (get("pods") or {"items": []})["items"]
    return [pod for pod in everyone if job["metadata"]["uid"] in str(pod["metadata"].get("ownerReferences"))]


def _start(job, hosts):
    name, trainer = job["metadata"]["name"], job["spec"]["trainer"]
    (patch,) = job["spec"]["runtimePatches"]
    (replicated,) = patch["trainingRuntimeSpec"]["template"]["spec"]["replicatedJobs"]
    assert replicated["name"] == "node" and job["spec"]["runtimeRef"]["name"] == "torch-distributed"
    master, address = f"{name}-node-0-0.{name}", "127.0.0.1"
    for index in range(trainer["numNodes"]):
        pod = copy.deepcopy(replicated["template"]["spec"]["template"]) | {"apiVersion": "v1", "kind": "Pod"}
        owner = {key: job[key] for key in ("apiVersion", "kind")} | {"name": name, "uid": job["metadata"]["uid"]}
        pod["metadata"] |= {"name": f"{name}-node-0-{index}", "ownerReferences": [owner]}
        pod["metadata"]["annotations"][INDEX] = str(index)
        torch = {"NNODES": trainer["numNodes"], "NPROC_PER_NODE": "auto", "NODE_RANK": index}
        torch |= {"MASTER_ADDR": master, "MASTER_PORT": 29500}
        (container,) = pod["spec"]["containers"]
        assert container["name"] == "node"
        container |= {key: trainer[key] for key in ("image", "command", "args")}
        container["resources"] = trainer["resourcesPerNode"]
        container["env"] = trainer["env"] + [{"name": f"PET_{key}", "value": str(each)} for key, each in torch.items()]
        aliases = [{"ip": ip, "hostnames": [host]} for host, ip in (hosts | {master: address}).items()]
        pod["spec"] |= {"restartPolicy": "OnFailure", "hostAliases": aliases}
        kubectl("create", "--filename=-", text=json.dumps(pod))
        if not index:
            address = until(lambda: get("pod", f"{name}-node-0-0")["status"]["podIP"])
