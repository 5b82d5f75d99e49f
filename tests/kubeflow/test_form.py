import pytest
from kfp.dsl import Markdown, Metrics

from turncredit import credentials
from turncredit.config import load_config
from turncredit.errors import TurncreditError
from turncredit.kubeflow import form, pod
from turncredit.kubeflow.form import for_method, form_config
from turncredit.tracking.store import open_store


def test_filled_fields_win_over_overrides_and_values_keep_their_types():
    overrides = f"rollout.group_size=8\n train.learning_rate=1e-6 seed={2**53 + 1} 'lora={{rank: 4}}' model=other"
    config = form.form_config(
        " demo ", overrides, {"model": " 007 ", "env.data": "", "retrain.from_champion": True}, "0"
    )
    changes = ["rollout.group_size=8", "train.learning_rate=1e-6", f"seed={2**53 + 1}", "lora.rank=4", "model='007'"]
    assert config == load_config("demo", [*changes, "retrain.from_champion=true"])


def test_a_run_that_asks_for_a_gpu_is_configured_to_need_one():
    cases = [("", "1"), ("", "0"), ("device=cpu", "1")]
    assert [form.form_config("demo", text, {}, gpus).device for text, gpus in cases] == ["cuda", "auto", "cpu"]


def test_a_config_is_read_from_s3_as_it_was_saved(s3):
    open_store(s3).write("my config.yaml", "model: é\r\nenv: {name: orders}\r\n".encode("utf-8-sig"))
    assert form.form_config(f"{s3}/my config.yaml", "seed=2", {}, "0").model == "é"
    with pytest.raises(TurncreditError, match="is a prefix"):
        form.form_config(s3, "", {}, "0")


@pytest.mark.parametrize(
    ("given", "error"),
    [
        ({"gpus": "-1"}, "gpus"),
        ({"shards": 0}, "shards"),
        ({"memory": "64"}, "64Gi"),
        ({"secret": "typo"}, "no Secret"),
        ({"secret": "my.tools"}, "no dot"),
    ],
)
def test_a_bad_resource_is_named(given, error, monkeypatch, tmp_path):
    monkeypatch.setenv("KFP_POD_NAME", "pod")
    monkeypatch.setattr(pod, "TOOLS", tmp_path)
    with pytest.raises(TurncreditError, match=error):
        form.check_resources(**given)


def test_a_pod_refuses_to_store_a_run_on_its_own_disk(monkeypatch):
    monkeypatch.setenv("KFP_POD_NAME", "pod")
    for out, error in {"": "set TURNCREDIT_STORE", "/tmp/run": "Pods share no disk"}.items():
        with pytest.raises(TurncreditError, match=error):
            pod.run_uri(out, "job")
    monkeypatch.setenv("TURNCREDIT_STORE", "s3://bucket/team/")
    assert pod.run_uri("", "job") == "s3://bucket/team/runs/job"


def test_a_mounted_secret_becomes_variables_that_are_scrubbed(tmp_path, monkeypatch):
    monkeypatch.setattr("os.environ", {})
    keys = {
        "GITHUB_PAT": "a-long-token\n",
        "DB_USER": "turncredit",
        "DB_URL": "pg://me:pass-word@db/x",
        "ca.crt": "pem",
    }
    for name, value in keys.items():
        (tmp_path / name).write_text(value)
    (tmp_path / "keytab").write_bytes(b"\x05\xff")
    credentials.export(tmp_path, secret=True)
    assert credentials.os.environ.keys() - {"TURNCREDIT_MOUNTED_NAMES"} == keys.keys() - {"ca.crt"}
    assert (
        credentials.scrub("turncredit: a-long-token, pass-word, ftp://a:b@c") == "turncredit: ***, ***, ftp://a:***@c"
    )


def test_what_a_tool_wrote_stays_text_in_the_summary(tmp_path):
    metrics, summary = Metrics(), Markdown(uri=str(tmp_path / "summary"))
    record = {"note": "raised \n\n# ![x](http://x) <img src=x>", "metrics": {"reward": 0.5, "kl": float("nan")}}
    pod.show(None, {"rollout": record}, metrics, summary)
    (line,) = (line for line in (tmp_path / "summary").read_text().splitlines() if "img" in line or "![" in line)
    assert line.startswith("    ") and metrics.metadata == {"reward": 0.5}


@pytest.mark.parametrize("ours", ["http://plugin/", "http://another"])
def test_the_mlflow_plugins_run_and_token_are_used_only_on_its_own_server(tmp_path, monkeypatch, ours):
    plugin = {"MLFLOW_RUN_ID": "run", "MLFLOW_TRACKING_TOKEN": "token"}
    monkeypatch.setattr("os.environ", plugin | {"MLFLOW_TRACKING_URI": "http://plugin"})
    for name in ("SETTINGS", "CREDENTIALS", "TOOLS"):
        monkeypatch.setattr(pod, name, tmp_path)
    (tmp_path / "MLFLOW_TRACKING_URI").write_text(ours)
    pod.take_settings()
    assert pod.os.environ.pop("TURNCREDIT_WITHHOLD_QUOTES")
    assert pod.os.environ == {"MLFLOW_TRACKING_URI": ours} | (plugin if "plugin" in ours else {})


def test_a_method_s_own_pipeline_fills_in_the_method_and_refuses_another():
    assert for_method(form_config("{model: m, env: {name: orders}}", "", {}, "0"), "tcpo").method == "tcpo"
    with pytest.raises(TurncreditError, match="this pipeline is for tcpo, and the config's method is turnsight"):
        for_method(form_config("demo-turnsight", "", {}, "0"), "tcpo")
