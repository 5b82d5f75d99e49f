import re
from pathlib import Path

import pytest

import turncredit
from turncredit.config import Config, differences, load_config
from turncredit.errors import TurncreditError
from turncredit.stages.checks import check_fit
from turncredit.stages.parts import make_driver

MINIMAL = "model: m\nenv: {name: orders}\n"


@pytest.mark.parametrize(
    ("override", "error"),
    [
        ("train.step=3", "unknown key train.step; did you mean train.steps?"),
        ("train.group_size=3", "did you mean rollout.group_size?"),
        ("lora.rnak=3", "did you mean lora.rank?"),
        ("rollout.top_p=0.9", "unknown key rollout.top_p"),
        ("train.steps=0", "train.steps: should be at least 1, but is 0"),
        ("train.steps=yes", "train.steps: should be a number, but is True"),
        ("train.kl=.nan", "train.kl: Input should be"),
        ("train.kl=0,1", "but is '0,1'"),
        ("train.steps=1:30", "but is '1:30'"),
        ("train.steps", "write it as key=value"),
        ("model.name=x", "model has no settings under it"),
        ("env={}", "env.name is required"),
        ("mlflow.alias=Latest", "mlflow.alias: should not be latest or a version"),
        ("mlflow.alias=v2", "MLflow reserves, but is 'v2'"),
    ],
)
def test_a_wrong_setting_is_named(override, error):
    with pytest.raises(TurncreditError, match=re.escape(error)):
        load_config("demo", [override])


@pytest.mark.parametrize(
    ("text", "error"),
    [
        (MINIMAL + "seed: 1\nseed: 2", "line 4: seed is set twice"),
        (MINIMAL + "train:\n\tsteps: 1", "line 4: found character"),
        (MINIMAL + "train.steps: 1", "write it nested, as train: {steps: ...}"),
        (MINIMAL + "seed: &a [*a]", "over 100,000 values"),
        (MINIMAL + "seed: !!python/name:os.getcwd", "could not determine a constructor"),
        ("modle: m\nenv: {name: orders}", "unknown key modle; did you mean model?"),
        ("", "must hold settings"),
        ("#" * 1_000_001, "over the limit"),
    ],
    ids=range(8),
)
def test_a_wrong_file_is_explained(tmp_path, text, error):
    (tmp_path / "config.yaml").write_text(text)
    with pytest.raises(TurncreditError, match=re.escape(error)):
        load_config(tmp_path / "config.yaml")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_reads_as_its_author_meant_it(tmp_path, encoding):
    text = "model: é\nseed: 010\nenv:\n  name: orders\n  options: {rate: 1e-6, day: 2027-01-02}\ntrain:\n"
    (tmp_path / "config.yaml").write_text(text, encoding=encoding, newline="\r\n")
    config = load_config(tmp_path / "config.yaml")
    assert (config.model, config.seed, config.env.options) == ("é", 10, {"rate": 1e-6, "day": "2027-01-02"})


def test_differences_name_each_change():
    changed = load_config("demo", ["seed=2", "env.options.flag=1"])
    assert differences(load_config("demo", ["env.options.flag=true"]), changed) == [
        "env.options.flag was true and is now 1",
        "seed was 1 and is now 2",
    ]


def test_the_manual_lists_every_key_with_its_default():
    page = (Path(__file__).parents[1] / "docs" / "configuration.md").read_text()
    listed = dict(re.findall(r"^\| `([\w.]+)` \| (?:`([^`]+)`|required) \|", page, re.MULTILINE))
    required = ["model=m", "env.name=orders", "lora={}"]
    defaults = Config(model="m", env={"name": "orders"}, lora={})
    assert load_config("demo", [f"{k}={v}" for k, v in listed.items() if v] + required) == defaults
    assert listed.keys() >= defaults.flat().keys()


@pytest.mark.parametrize("path", sorted(Path(turncredit.__file__).with_name("recipes").iterdir()), ids=lambda p: p.stem)
def test_every_recipe_fits_its_method_and_its_environment(path):
    config = load_config(path.stem, ["env.name=orders"] * (path.stem == "paper-toolanchor"))  # its tools are the user's
    check_fit(config, make_driver(config.env))
    assert config.method == path.stem.partition("-")[2] or not path.stem.startswith(("demo-", "paper-"))
