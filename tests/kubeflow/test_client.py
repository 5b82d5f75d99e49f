"""`submit` and `schedule`, against a server that accepts only what KFP's API definition allows.

The definition is `kfp_server_api`, which KFP generates from it, and KFP's own protobuf messages for the pipeline.
"""

import json
import re
import ssl
import subprocess
from urllib.parse import parse_qs, urlsplit

import kfp_server_api as api
import pytest
import yaml
from google.protobuf.json_format import ParseDict
from hypothesis import given
from hypothesis import strategies as st
from kfp.kubernetes.kubernetes_executor_config_pb2 import KubernetesExecutorConfig
from kfp.pipeline_spec.pipeline_spec_pb2 import PipelineSpec, PlatformSpec

from services import free_ports, serving
from turncredit.cli import main
from turncredit.config import load_config
from turncredit.errors import TurncreditError
from turncredit.kubeflow.client import config_inputs
from turncredit.kubeflow.cron import kfp_cron
from turncredit.kubeflow.form import form_config
from turncredit.kubeflow.pipelines import build_pipeline
from turncredit.kubeflow.site import Site

BODIES = {"experiments": "V2beta1Experiment", "runs": "V2beta1Run", "recurringruns": "V2beta1RecurringRun"}
TYPES = {"str": str, "bool": bool, "int": int, "object": object, "dict(str, object)": dict}
INPUTS = build_pipeline(Site()).component_spec.inputs


def conform(value, kind):
    if kind in TYPES:
        assert isinstance(value, TYPES[kind]), (value, kind)
    elif hasattr(model := getattr(api, kind), "allowable_values"):
        assert value in model.allowable_values
    else:
        fields = {model.attribute_map[name]: each for name, each in model.openapi_types.items()}
        for name, each in value.items():
            conform(each, fields[name])


class Kubeflow:
    def __init__(self):
        self.multi_user, self.token, self.installed = False, None, True
        self.made, self.disabled = {name: [] for name in BODIES}, []

    def __call__(self, method, path, headers, body):
        url = urlsplit(path)
        route, query = url.path.split("/apis/v2beta1/")[1], parse_qs(url.query)
        if self.token and headers.get("authorization") != f"Bearer {self.token}":
            return 401, {}, b'{"message": "Unauthenticated"}'
        return 200, {}, json.dumps(self.answer(method, route, query, body)).encode()

    def answer(self, method, route, query, body):
        if method == "POST" and route in BODIES:
            conform(made := json.loads(body), BODIES[route])
            for name, value in made.get("runtime_config", {}).get("parameters", {}).items():
                assert type(value) is {"String": str, "Integer": int, "Boolean": bool}[INPUTS[name].type]
            self.made[route].append(made)
            return {"experiment_id": "e", "run_id": "r", "recurring_run_id": f"s{len(self.made[route])}"}
        if disabled := re.fullmatch(r"recurringruns/(\w+):disable", route):
            self.disabled.append(disabled[1])
            return {}
        for each in query.get("filter", []):
            assert json.loads(each)["predicates"][0]["operation"] in (1, "EQUALS")  # by number or by name
        shared = self.installed and "namespace" not in query
        earlier = [{"recurring_run_id": "s1", "status": "ENABLED"}][: len(self.made["recurringruns"])]
        return {
            "healthz": {"multi_user": self.multi_user},
            "experiments": {},
            "pipelines": {"pipelines": [{"pipeline_id": "p"}]} if shared else {},
            "pipelines/p/versions": {"pipeline_versions": [{"pipeline_version_id": "v"}]},
            "recurringruns": {"recurringRuns": earlier},
        }[route]


@pytest.fixture
def kubeflow(monkeypatch, tmp_path):
    monkeypatch.setattr("kfp.Client._LOCAL_KFP_CONTEXT", str(tmp_path / "none"))
    monkeypatch.setattr("kfp.Client._NAMESPACE_PATH", str(tmp_path / "none"))
    with serving(server := Kubeflow()) as server.url:
        yield server


def test_submit_runs_the_installed_pipeline_with_a_local_file_as_text(kubeflow, tmp_path, capsys):
    (path := tmp_path / "weekly.yaml").write_text("model: m\nenv: {name: orders}\ntrain: {learning_rate: 1e-6}")
    changes = [f"seed={2**53 + 1}", "rollout.group_size=8"]
    assert (
        main(["submit", str(path), "--host", kubeflow.url, "--gpus", "2", *(f"--set={each}" for each in changes)]) == 0
    )
    (run,) = kubeflow.made["runs"]
    assert capsys.readouterr().out == f"{kubeflow.url}/#/runs/details/r\n"
    assert run["pipeline_version_reference"] == {"pipeline_id": "p", "pipeline_version_id": "v"}
    inputs = run["runtime_config"]["parameters"]
    assert (run["display_name"], inputs["gpus"]) == ("weekly", "2")
    assert form_config(inputs["config"], "", {}, "0").model_dump_json() == load_config(path, changes).model_dump_json()


@pytest.mark.parametrize(
    ("arguments", "name"),
    [
        (["demo-tcpo"], "tcpo"),
        (["demo", "--set=method=gigpo"], "grpo"),
        (["s3://a/b", "--pipeline=turnsight"], "turnsight"),
    ],
)
def test_each_method_is_submitted_to_its_own_pipeline(kubeflow, capsys, arguments, name):
    kubeflow.installed = False
    assert main(["submit", *arguments, "--host", kubeflow.url]) == 1
    assert f"turncredit-{name} is not installed" in capsys.readouterr().err


def test_with_images_it_sends_a_pipeline_that_kfps_own_messages_parse(kubeflow):
    kubeflow.installed = False
    assert main(["submit", "demo", "--host", kubeflow.url, "--image", "mine:cpu", "--gpu-image", "mine:gpu"]) == 0
    sent = kubeflow.made["runs"][0]["pipeline_spec"]
    spec, platform = ParseDict(sent["pipeline_spec"], PipelineSpec()), ParseDict(sent["platform_spec"], PlatformSpec())
    assert spec.root.input_definitions.parameters["gpu_image"].default_value.string_value == "mine:gpu"
    for name in platform.platforms["kubernetes"].deployment_spec.executors:
        pod = sent["platform_spec"]["platforms"]["kubernetes"]["deploymentSpec"]["executors"][name]
        assert ParseDict(pod, KubernetesExecutorConfig()).secret_as_volume


def test_schedule_on_multi_user_kubeflow_with_a_token_and_a_private_authority(kubeflow, tmp_path, capsys):
    key, certificate = tmp_path / "key.pem", tmp_path / "ca.pem"
    command = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=test", "-keyout", key]
    subprocess.run([*command, "-out", certificate, "-addext", "subjectAltName=IP:127.0.0.1"], check=True)
    (tls := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(certificate, key)
    kubeflow.multi_user, kubeflow.token = True, "marker-token"
    (tmp_path / "token").write_text("marker-token\n")
    with serving(kubeflow, tls) as url:
        arguments = ["schedule", "s3://b/weekly.yaml", "--set", "lora={rank: 4}", "--cron", "0 3 * * Mon"]
        arguments += ["--skip-unchanged", "--host", f"{url}/pipeline", "--service-account", "turncredit"]
        for error, more in {
            "--ca-cert": ["--ca-cert", str(certificate)],
            "Kubeflow answered 401": ["--token-file", str(tmp_path / "token")],
            "--namespace": ["--namespace", "team"],
        }.items():
            assert main(arguments) == 1 and error in capsys.readouterr().err
            arguments += more
        assert main(arguments) == 0
        assert main(arguments) == 1 and "pass --replace" in capsys.readouterr().err
        assert main([*arguments, "--replace"]) == 0 and kubeflow.disabled == ["s1"]
    assert kubeflow.made["experiments"][0] == {"display_name": "turncredit", "namespace": "team"}
    assert kubeflow.made["recurringruns"][0] == {
        "display_name": "weekly",
        "experiment_id": "e",
        "pipeline_version_reference": {"pipeline_id": "p", "pipeline_version_id": "v"},
        "runtime_config": {
            "parameters": {
                "config": "s3://b/weekly.yaml",
                "overrides": "'lora={rank: 4}'",
                "from_champion": True,
                "skip_unchanged": True,
            }
        },
        "service_account": "turncredit",
        "max_concurrency": "1",
        "no_catchup": True,
        "mode": "ENABLE",
        "trigger": {"cron_schedule": {"cron": "0 0 3 * * mon"}},
    }


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        (["--set", "train.stepz=1"], "did you mean train.steps"),
        (["--set", "env.options.db=pg://me:hunter2@db"], "holds a credential"),
        (["--set", "env.options.key=marker-teacher-key"], "holds a credential"),
        (["--set", f"env.options.text={'x' * 40_000}"], "put them on S3"),
        (["--shards", "0"], "shards should be"),
        (["--image", "mine"], "both --image and --gpu-image"),
        ([], "is not installed"),
        (["--host", f"http://127.0.0.1:{free_ports(1)[0]}"], "cannot reach Kubeflow"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_request_that_cannot_work_starts_nothing(kubeflow, capsys, monkeypatch, arguments, error):
    monkeypatch.setenv("TEACHER_API_KEY", "marker-teacher-key")
    kubeflow.installed = False
    assert main(["submit", "demo", "--host", kubeflow.url, *arguments]) == 1
    assert error in capsys.readouterr().err and not any(kubeflow.made.values())


@given(
    st.lists(
        st.sampled_from(["$(HOME)", "{{", "[[Index]]", '"', "\\", "\n", "\t", "é😀", "\x7f", "\x85", "\u2028", " "])
    )
)
def test_text_in_a_config_reaches_the_pod_as_it_was(parts):
    changes = ["env.options.text=" + yaml.safe_dump("".join(parts), default_style='"', width=10**6)]
    text = config_inputs("demo", changes)["config"]
    assert not re.search(r"\$|\{\{|\[\[", text)
    assert form_config(text, "", {}, "0").env.options == {"text": "".join(parts)}


@pytest.mark.parametrize(
    "schedule", ["0 3 * *", "0 0 3 * * 1", "60 3 * * *", "0 3 * * 7", "0 3 0 * *", "0 5-3 * * *", "*/0 * * * *"]
)
def test_a_schedule_that_would_never_fire_or_is_ambiguous_is_refused(schedule):
    with pytest.raises(TurncreditError, match="--cron"):
        kfp_cron(schedule)


def test_ordinary_schedules_gain_the_seconds_field():
    assert [kfp_cron(each) for each in ("*/15 1,13 1-7 jan-jun *", "@weekly")] == [
        "0 */15 1,13 1-7 jan-jun *",
        "@weekly",
    ]
