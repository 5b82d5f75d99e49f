"""Addresses of the Kubeflow and MLflow UIs, as a browser reaches them."""

import os
import re


def in_pod() -> bool:
    """Whether a Kubeflow backend started this process, rather than the local runner."""
    return "KFP_POD_NAME" in os.environ


def kubeflow_run(job: str) -> str:
    base = os.environ.get("TURNCREDIT_KUBEFLOW_URL", "").rstrip("/")
    return base and job and f"{base}/#/runs/details/{job}"


def mlflow_run(experiment_id: str, run_id: str) -> str:
    base = os.environ.get("TURNCREDIT_MLFLOW_URL") or os.environ.get("MLFLOW_TRACKING_URI", "")
    if not base.startswith("http"):
        return ""
    return f"{re.sub(r'//[^/]*@', '//', base).rstrip('/')}/#/experiments/{experiment_id}/runs/{run_id}"
