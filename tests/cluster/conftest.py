"""An empty namespace, set up as the manual says, with the manifests' own S3 and MLflow running as Pods."""

import json
import os
from pathlib import Path

import pytest
import yaml

from backend import get, kubectl
from services import S3_KEYS, until

MANIFESTS = Path(__file__).parents[2] / "manifests"


@pytest.fixture(scope="session")
def apply(tmp_path_factory):
    """Applies an overlay, as an operator's own kustomization would, in a namespace that allows only restricted Pods."""
    for name in ("pipelines", "pipelineversions", "trainjobs"):
        kubectl(
            "apply", "--server-side", "--filename", Path(os.environ["TURNCREDIT_TEST_DATA"], "crds", f"{name}.yaml")
        )
    kubectl("wait", "--for=condition=Established", "crd", "--all")

    def apply(namespace, overlay, components=(), **more):
        folder = tmp_path_factory.mktemp("site")
        here = Path(os.path.relpath(MANIFESTS, folder))
        site = {
            "resources": [str(here / "overlays" / overlay)],
            "components": [str(here / each) for each in components],
        }
        (folder / "kustomization.yaml").write_text(yaml.safe_dump(site | {"namespace": namespace} | more))
        if not get("namespace", namespace):
            kubectl("create", "namespace", namespace)
            kubectl("label", "namespace", namespace, "pod-security.kubernetes.io/enforce=restricted")
        return kubectl("apply", "--server-side", "--validate=strict", "--kustomize", folder)

    return apply


@pytest.fixture(scope="session")
def hosts(apply, tmp_path_factory):
    """The address of each service. The cluster has no DNS, and no provisioner of volumes."""
    settings = ["TURNCREDIT_KUBEFLOW_URL=https://kubeflow.example.com/pipeline", "TURNCREDIT_GPU_STAGE_CPUS=100m"]
    names = {"chrislusf/seaweedfs": "weed", "turncredit-mlflow": "mlflow"}
    apply(
        "team",
        "plain",
        ["services", "multi-node"],
        configMapGenerator=[{"name": "turncredit-settings", "behavior": "merge", "literals": settings}],
        images=[
            {"name": old, "newName": f"localhost/turncredit-{new}", "newTag": "test"} for old, new in names.items()
        ],
    )
    kubectl("config", "set-context", "--current", "--namespace=team")
    keys = [f"--from-literal={name}={S3_KEYS[name]}" for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")]
    kubectl("create", "secret", "generic", "turncredit-credentials", *keys)
    node = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "Exists"}]}
    found = {}
    for name in ("turncredit-s3", "turncredit-mlflow"):
        volume = {
            "capacity": {"storage": "500Gi"},
            "accessModes": ["ReadWriteOnce"],
            "claimRef": {"namespace": "team", "name": name},
            "local": {"path": str(tmp_path_factory.mktemp(name))},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [node]}},
        }
        aliases = [{"ip": ip, "hostnames": [host]} for host, ip in found.items()]
        kubectl(
            "patch",
            "deployment",
            name,
            "--patch",
            json.dumps({"spec": {"template": {"spec": {"hostAliases": aliases}}}}),
        )
        whole = {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name}, "spec": volume}
        kubectl("create", "--filename=-", text=json.dumps(whole))
        kubectl("rollout", "status", "deployment", name, "--timeout=240s")
        selector = ",".join(f"{key}={value}" for key, value in get("service", name)["spec"]["selector"].items())
        found[name] = until(lambda labels=selector: get("pods", "--selector", labels)["items"][0]["status"]["podIP"])
    return found
