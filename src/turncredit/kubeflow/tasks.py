"""Gives each task its image, settings, retries and, if it runs a model, its place on a GPU node."""

from dataclasses import dataclass
from typing import Any

from kfp import kubernetes
from kfp.dsl import PipelineTask

from turncredit.kubeflow import pod
from turncredit.kubeflow.site import Site

CACHE = "/cache"
# Argo counts this from the first attempt's start. KFP's default of an hour would never retry a long training.
RETRY_WINDOW = "720h"
BACKOFF_FACTOR = 2  # Argo reads only a whole number


@dataclass(frozen=True)
class Place:
    """Each value is a pipeline parameter."""

    site: Site
    image: Any
    secret: Any

    def cpu(self, task: PipelineTask, retry: bool = True) -> PipelineTask:
        return self._common(task, self.image, retry).set_cpu_request("250m").set_memory_request("2Gi")

    def gpu(self, component: Any, image: Any, selector: Any, tolerations: Any, **inputs: Any) -> PipelineTask:
        task = self._common(component(**inputs), image, retry=True)
        task.set_accelerator_type("nvidia.com/gpu").set_accelerator_limit(inputs["gpus"])
        task.set_cpu_request(inputs["cpus"]).set_memory_request(inputs["memory"])
        kubernetes.add_node_selector_json(task, selector)
        kubernetes.add_toleration_json(task, tolerations)
        kubernetes.add_pod_annotation(task, "cluster-autoscaler.kubernetes.io/safe-to-evict", "false")
        return kubernetes.empty_dir_mount(task, "shm", "/dev/shm", medium="Memory", size_limit=self.site.shm)

    def _common(self, task: PipelineTask, image: Any, retry: bool) -> PipelineTask:
        # Equal parameters do not mean equal work: the data or the champion may have changed.
        task.set_caching_options(False).set_container_image(image)
        if retry and self.site.retries:
            task.set_retry(self.site.retries, "30s", BACKOFF_FACTOR, RETRY_WINDOW, self.site.retry_policy or None)
        kubernetes.add_pod_label(task, "app.kubernetes.io/name", "turncredit")
        kubernetes.set_security_context(task, run_as_non_root=True)
        # KFP names each volume after its object, so no two of these may share a name.
        kubernetes.use_config_map_as_volume(task, pod.SETTINGS_MAP, str(pod.SETTINGS), optional=True)
        kubernetes.use_secret_as_volume(task, pod.OWN_SECRET, str(pod.CREDENTIALS), optional=True)
        if self.secret is not None:
            kubernetes.use_secret_as_volume(task, self.secret, str(pod.TOOLS), optional=True)
        if self.site.cache_claim:
            return kubernetes.mount_pvc(task, self.site.cache_claim, CACHE)
        return kubernetes.empty_dir_mount(task, "model-cache", CACHE)
