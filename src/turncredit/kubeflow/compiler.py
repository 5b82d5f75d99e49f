"""Writes the pipelines for the UI, the components for other pipelines, and the objects for kustomize."""

from pathlib import Path
from typing import Any

import yaml
from kfp.compiler import Compiler
from kfp.compiler.compiler_utils import KubernetesManifestOptions
from kfp.dsl.base_component import BaseComponent

from turncredit.kubeflow import components
from turncredit.kubeflow.pipelines import PIPELINES, build_pipeline
from turncredit.kubeflow.site import Site
from turncredit.seeds import digest


def compile_all(site: Site, root: Path) -> list[Path]:
    written = []
    for name in PIPELINES:
        pipeline = build_pipeline(site, name)
        written.append(compile_one(pipeline, root / "pipelines" / f"{name}.yaml"))
        # A PipelineVersion cannot be changed, so each content gets a name of its own.
        version = f"{pipeline.name}-{digest(list(yaml.safe_load_all(written[-1].read_text())))[:10]}"
        options = KubernetesManifestOptions(
            pipeline.name, pipeline_version_name=version, include_pipeline_manifest=True
        )
        path = root / "manifests" / "base" / f"pipeline-{name}.yaml"
        written.append(
            compile_one(pipeline, path, kubernetes_manifest_options=options, kubernetes_manifest_format=True)
        )
    for name, component in vars(components).items():
        if isinstance(component, BaseComponent):
            written.append(compile_one(component, root / "components" / f"{name}.yaml"))
            image = site.gpu_image if "cpus" in component.component_spec.inputs else site.image
            written[-1].write_text(written[-1].read_text().replace(f"image: {Site.image}", f"image: {image}"))
    return written


def compile_one(pipeline: Any, path: Path, **options: Any) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    Compiler().compile(pipeline, str(path), **options)
    return path
