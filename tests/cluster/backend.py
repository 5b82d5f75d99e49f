"""Stands in for the KFP backend: walks a compiled spec, and runs each task's own command as a Pod.

It resolves only what KFP's driver resolves, so a dangling reference fails here too. Like Argo with KFP's stock
settings, it retries a Pod that was deleted, and not one that exited with an error.
"""

import json
import re
import subprocess
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cache
from graphlib import TopologicalSorter
from urllib.parse import urlsplit

OUTPUT = "/tmp/kfp_outputs/output_metadata.json"
MARK = "--- launcher ---"
LAUNCHER = f"""mkdir -p /minio/root /tmp/kfp_outputs
"$@" || exit
echo "{MARK}"; cat {OUTPUT}; echo "{MARK}"; cat /minio/root/summary"""


def kubectl(*arguments, text=None, check=True):
    done = subprocess.run(["kubectl", *map(str, arguments)], input=text, capture_output=True, text=True)
    assert not (check and done.returncode), done.stderr
    return done.stdout


def get(*arguments):
    return json.loads(kubectl("get", *arguments, "--ignore-not-found", "--output=json") or "null")


@cache
def api_server():
    """Its own address, since the cluster has no kube-proxy to serve the Service's."""
    url = urlsplit(kubectl("config", "view", "--minify", "--output=jsonpath={.clusters[0].cluster.server}"))
    return {"KUBERNETES_SERVICE_HOST": url.hostname, "KUBERNETES_SERVICE_PORT": str(url.port)}


class Failed(Exception):
    pass


@dataclass
class Attempt:
    stage: str
    name: str
    spec: dict
    log: str = ""
    message: str = ""
    summary: str = ""
    outputs: dict = field(default_factory=dict)


class PipelineRun:
    def __init__(self, version, hosts, **inputs):
        """`version` is a PipelineVersion object. `hosts` makes up for the cluster's lack of DNS."""
        self.ir, self.hosts, self.id, self.attempts = version["spec"]["pipelineSpec"], hosts, str(uuid.uuid4()), []
        self.platform = version["spec"]["platformSpec"]["platforms"]["kubernetes"]["deploymentSpec"]["executors"]
        form = self.ir["root"]["inputDefinitions"]["parameters"]
        assert inputs.keys() <= form.keys()
        self.inputs = {name: each["defaultValue"] for name, each in form.items()} | inputs

    def run(self):
        self._dag(self.ir["root"], self.inputs)
        return self

    def of(self, stage):
        return [attempt for attempt in self.attempts if attempt.stage == stage]

    def _dag(self, component, scope):
        tasks, outputs, failure = component["dag"]["tasks"], {}, None
        for name in TopologicalSorter({n: t.get("dependentTasks", []) for n, t in tasks.items()}).static_order():
            if not failure or tasks[name].get("triggerPolicy", {}).get("strategy") == "ALL_UPSTREAM_TASKS_COMPLETED":
                try:
                    outputs[name] = self._task(tasks[name], scope, outputs)
                except Failed as error:
                    failure = failure or error
        if failure:
            raise failure

    def _task(self, task, scope, outputs):
        def resolve(source):
            if "componentInputParameter" in source:
                return scope[source["componentInputParameter"]]
            if made := source.get("taskOutputParameter"):
                return outputs[made["producerTask"]][made["outputParameterKey"]]
            constant = source["runtimeValue"]["constant"]
            return self.id if constant == "{{$.pipeline_job_uuid}}" else constant

        component = self.ir["components"][task["componentRef"]["name"]]
        inputs = {name: resolve(source) for name, source in task["inputs"]["parameters"].items()}
        if condition := task.get("triggerPolicy", {}).get("condition"):
            value = inputs[re.fullmatch(r"inputs\.parameter_values\['(.+)'\] == true", condition)[1]]
            if value is not True:
                return None
        if loop := task.get("parameterIterator"):
            items = inputs.pop(loop["items"]["inputParameter"])
            with ThreadPoolExecutor() as pool:
                return list(pool.map(lambda item: self._dag(component, inputs | {loop["itemInput"]: item}), items))
        if "dag" in component:
            return self._dag(component, inputs)
        for _ in range(1 + task.get("retryPolicy", {}).get("maxRetryCount", 0)):
            if (result := self._attempt(component, inputs, resolve)) is not None:
                return result
        raise Failed("its Pod was deleted")

    def _attempt(self, component, inputs, resolve):
        stage = re.sub(r"^exec-|-\d+$", "", component["executorLabel"])
        pod = self._pod(component, inputs, resolve)
        attempt = Attempt(stage, pod["metadata"]["name"], pod["spec"])
        kubectl("create", "--filename=-", text=json.dumps(pod))
        self.attempts.append(attempt)
        deadline = time.monotonic() + 600
        while (live := get("pod", attempt.name)) and (
            live["status"]["phase"] not in ("Succeeded", "Failed") or "deletionTimestamp" in live["metadata"]
        ):
            assert time.monotonic() < deadline, live["status"]
            time.sleep(1)
        if not live:
            return None
        attempt.log = kubectl("logs", attempt.name)
        if live["status"]["phase"] == "Failed":
            attempt.message = live["status"]["containerStatuses"][0]["state"]["terminated"].get("message", "")
            raise Failed(f"{stage}: {attempt.message or attempt.log[-3000:]}")
        _, written, attempt.summary = attempt.log.split(MARK)
        attempt.outputs = json.loads(written)
        return attempt.outputs.get("parameterValues", {})

    def _pod(self, component, inputs, resolve):
        def fill(text):
            if match := re.fullmatch(r"\{\{\$\.inputs\.parameters\['(.+)'\]\}\}", text):
                return inputs[match[1]] if isinstance(inputs[match[1]], str) else ""
            return text

        label, made = component["executorLabel"], component["outputDefinitions"]
        container, extra = self.ir["deploymentSpec"]["executors"][label]["container"], self.platform[label]
        artifacts = {
            name: {"artifacts": [{"name": name, "type": each["artifactType"], "uri": f"minio://root/{name}"}]}
            for name, each in made["artifacts"].items()
        }
        parameters = {name: {"outputFile": f"/tmp/kfp/outputs/{name}"} for name in made.get("parameters", ())}
        executor_input = {
            "inputs": {"parameterValues": inputs},
            "outputs": {"artifacts": artifacts, "parameters": parameters, "outputFile": OUTPUT},
        }
        wanted = container["resources"]
        resources = {
            "requests": {"cpu": fill(wanted["resourceCpuRequest"]), "memory": fill(wanted["resourceMemoryRequest"])}
        }
        if (gpu := wanted.get("accelerator")) and fill(gpu["resourceCount"]):
            resources["limits"] = {gpu["resourceType"]: fill(gpu["resourceCount"])}
        volumes = {"/minio": {"name": "minio-scratch", "emptyDir": {}}}
        for each in extra["secretAsVolume"]:
            name = resolve(each["secretNameParameter"])
            volumes[each["mountPath"]] = {"name": name, "secret": {"secretName": name, "optional": each["optional"]}}
        for each in extra["configMapAsVolume"]:
            name = resolve(each["configMapNameParameter"])
            volumes[each["mountPath"]] = {"name": name, "configMap": {"name": name, "optional": each["optional"]}}
        for each in extra["emptyDirMounts"]:
            options = {key: each[key] for key in ("medium", "sizeLimit") if key in each}
            volumes[each["mountPath"]] = {"name": each["volumeName"], "emptyDir": options}
        name = f"{label.removeprefix('exec-')}-{uuid.uuid4().hex[:6]}"
        restricted = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
        main = {
            "name": "main",
            "image": fill(container["image"]),
            "command": ["sh", "-c", LAUNCHER, "launcher"],
            "args": [
                json.dumps(executor_input) if a == "{{$}}" else a for a in container["command"] + container["args"]
            ],
            "env": [{"name": key, "value": value} for key, value in (api_server() | {"KFP_POD_NAME": name}).items()],
            "resources": resources,
            "securityContext": extra["securityContext"] | restricted | {"seccompProfile": {"type": "RuntimeDefault"}},
            "volumeMounts": [{"name": volume["name"], "mountPath": path} for path, volume in volumes.items()],
        }
        spec = {
            "containers": [main],
            "volumes": list(volumes.values()),
            "nodeSelector": resolve(extra["nodeSelector"]["nodeSelectorJson"]) if "nodeSelector" in extra else {},
            "tolerations": [one for each in extra.get("tolerations", ()) for one in resolve(each["tolerationJson"])],
            "serviceAccountName": "turncredit",
            "restartPolicy": "Never",
            "hostAliases": [{"ip": ip, "hostnames": [host]} for host, ip in self.hosts.items()],
        }
        return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, **extra["podMetadata"]}, "spec": spec}
