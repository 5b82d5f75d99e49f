import json

import pytest

from backend import get, kubectl

SELECTORS = {
    "gke": {"cloud.google.com/gke-accelerator": "nvidia-tesla-a100"},
    "eks": {"node.kubernetes.io/instance-type": "p4d.24xlarge"},
    "plain": {"pool": "a100"},
}


@pytest.mark.parametrize("overlay", SELECTORS)
def test_each_overlay_applies_server_side_alone_and_with_every_component(apply, overlay):
    assert "pipelineversion" in apply(overlay, overlay)
    settings = get("configmap", "turncredit-settings", "--namespace", overlay)["data"]
    assert json.loads(settings["TURNCREDIT_GPU_SELECTOR"]) == SELECTORS[overlay]
    applied = apply(overlay, overlay, ["services", "shared-cache", "no-pipeline-objects", "multi-node"])
    assert "pipelines.kubeflow.org" not in applied and "persistentvolumeclaim/turncredit-cache" in applied
    kubectl("delete", "deployments", "--all", "--namespace", overlay)


def test_the_account_can_read_kubeflows_settings_and_no_other_secret(apply):
    apply("rights", "plain")

    def can(*request):
        account = "--as=system:serviceaccount:rights:turncredit"
        return kubectl("auth", "can-i", *request, account, "--namespace=rights", check=False).strip()

    assert can("get", "configmap/kfp-launcher") == can("get", "pods") == "yes"
    assert can("get", "secret/turncredit-credentials") == can("create", "pods") == can("create", "trainjobs") == "no"
    apply("rights", "plain", ["multi-node"])
    assert (can("create", "trainjobs"), can("create", "pods")) == ("yes", "no")
