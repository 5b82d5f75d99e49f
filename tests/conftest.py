import os
import shutil
import uuid
from contextlib import ExitStack
from pathlib import Path

import pytest
from hypothesis import settings

# Nothing that a developer has set up may point a test at a real service.
for name in [
    name for name in os.environ if name.startswith(("AWS_", "MLFLOW_", "KF_PIPELINES_", "KFP_", "TURNCREDIT_"))
]:
    if name not in ("TURNCREDIT_TEST_DATA", "TURNCREDIT_VLLM_PYTHON"):
        del os.environ[name]
os.environ |= {"MLFLOW_DISABLE_TELEMETRY": "true", "AWS_EC2_METADATA_DISABLED": "true"}
os.environ |= {"AWS_CONFIG_FILE": os.devnull, "AWS_SHARED_CREDENTIALS_FILE": os.devnull}
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")
collect_ignore = ["cluster", "scale", "real", "crash"]  # each has a make target


@pytest.fixture(scope="session")
def tiny_folder(tmp_path_factory):
    """A tiny random Llama with a byte tokenizer, saved as the hub would hold it."""
    import tiny

    return tiny.save(tmp_path_factory.mktemp("tiny"))


@pytest.fixture(scope="session")
def public_data():
    if not os.environ.get("TURNCREDIT_TEST_DATA"):
        pytest.skip("TURNCREDIT_TEST_DATA does not name a folder of public data")
    return Path(os.environ["TURNCREDIT_TEST_DATA"])


@pytest.fixture
def start():
    """Makes an agent that learns `Letters`, and its feed."""
    from toy_envs import Letters, settings
    from turncredit.config import load_config
    from turncredit.envs.tasks import TaskStream
    from turncredit.stages.agent import Agent
    from turncredit.stages.feed import Feed

    def start(model, **changes):
        agent = agents.enter_context(Agent(str(model), load_config("demo", settings(model, **changes)), "rl"))
        return agent, Feed(agent, TaskStream(Letters.tasks(None), 0))

    with ExitStack() as agents:
        yield start


@pytest.fixture(scope="session")
def s3_url(tmp_path_factory):
    import services

    if not shutil.which("weed"):
        pytest.skip("SeaweedFS's weed is not on PATH")
    with services.seaweedfs(tmp_path_factory.mktemp("s3")) as url:
        yield url


@pytest.fixture(scope="session")
def mlflow_url(s3_url, tmp_path_factory):
    import services

    with services.mlflow_server(tmp_path_factory.mktemp("mlflow"), s3_url) as url:
        yield url


@pytest.fixture
def s3(s3_url, monkeypatch, tmp_path):
    """The URI of an empty prefix, with the variables set that reach it."""
    import services

    for name, value in (services.S3_KEYS | {"AWS_ENDPOINT_URL": s3_url}).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("TURNCREDIT_CACHE", str(tmp_path / "cache"))
    return f"s3://tests/{uuid.uuid4().hex}"


@pytest.fixture
def client(s3, mlflow_url, monkeypatch):
    """Of the MLflow server, which runs then use too."""
    import mlflow

    monkeypatch.setenv("MLFLOW_TRACKING_URI", mlflow_url)
    monkeypatch.setattr("mlflow.tracking._tracking_service.utils._tracking_uri", None)  # as in a new process
    return mlflow.MlflowClient()
