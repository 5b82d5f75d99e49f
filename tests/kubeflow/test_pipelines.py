import subprocess
import sys

import yaml

COMPILE = """
import sys, kfp
from turncredit.kubeflow import pipelines
kfp.compiler.Compiler().compile(pipelines.grpo, sys.argv[1])
assert not {"torch", "mlflow"} & sys.modules.keys()
"""


def test_the_pipeline_compiles_without_torch_and_caches_nothing(tmp_path):
    subprocess.run([sys.executable, "-c", COMPILE, tmp_path / "grpo.yaml"], check=True)
    tasks = yaml.safe_load((tmp_path / "grpo.yaml").read_text())["root"]["dag"]["tasks"]
    assert {name.split("-")[0] for name in tasks} == {"prepare", "sft", "rollout", "grpo", "evaluate", "promote"}
    assert not any(task["cachingOptions"].get("enableCache") for task in tasks.values())
    assert "rollout" in tasks["grpo"]["dependentTasks"]
