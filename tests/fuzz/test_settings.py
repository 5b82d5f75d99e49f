"""Configs, overrides, the run form and schedules."""

import json
import shlex

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from fuzz.junk import edited, json_values, quickly, read_or_refused, soup, sweep, words
from turncredit.config import config_text, load_config, parse_config
from turncredit.errors import TurncreditError
from turncredit.kubeflow.cron import kfp_cron
from turncredit.kubeflow.form import check_resources, form_config

YAML = "model: m\nenv:\n  name: orders\n  options: &a {x: [1, 2.5], y: 'z'}\ncredit:\n  options: {<<: *a}\nseed: 3\n"
TAGS = [f"!!{name} " for name in ("bool", "int", "float", "set", "map", "omap", "binary", "timestamp", "python/none")]
LEAST = "{model: m, env: {name: orders}}"


def reads_back(config):
    return config is None or parse_config(config_text(config), "it") == config


@given(edited(YAML, *TAGS, "? ", "<<: ", "*a", "---\n"))
def test_an_edited_config_is_refused_or_travels_unchanged(text):
    assert reads_back(read_or_refused(parse_config, text, "it"))


@pytest.mark.parametrize("tag", TAGS)
def test_any_yaml_tag_on_any_value_is_read_or_refused(tag):
    for value in ("x", "''", "[1]", "{a: 1}", "1"):
        assert reads_back(read_or_refused(parse_config, LEAST, "it", [f"env.options.x={tag}{value}"]))


def test_an_odd_value_anywhere_in_a_config_is_refused_or_travels_unchanged():
    def read(settings):
        config = parse_config(json.dumps(settings), "it")
        assert reads_back(config)
        return config

    sweep(read, {"model": "m", "seed": 1, "env": {"name": "orders", "options": {"x": 1}}, "train": {"kl": 0.5}})


@given(st.dictionaries(words, json_values, max_size=3))
def test_any_options_travel_unchanged(options):
    config = parse_config(LEAST, "it")
    assert reads_back(config.model_copy(update={"env": config.env.model_copy(update={"options": options})}))


@given(soup("env", "options", "seed", "lora", "x", ".", ".", "=", "=", "{", "}", "[", "1", " ", "'", '"', "\\", "null"))
@example("env.options" + ".x" * 3000 + "=1")
def test_any_overrides_in_the_form_mean_what_they_do_on_the_command_line(overrides):
    if config := read_or_refused(form_config, LEAST, overrides, {}, "0"):
        assert config == parse_config(LEAST, "it", shlex.split(overrides)) and reads_back(config)


@given(words.filter(str.strip))
@example("a\x85b\u2028 c\x7f\U0001f600")
def test_a_filled_field_is_taken_as_it_was_typed(text):
    assert form_config(LEAST, "", {"model": text}, "0").model == text.strip()


@pytest.mark.parametrize("source", ["x" * 5000, "~no-such-user/a.yaml", "\0", ""], ids=["long", "home", "nul", "empty"])
def test_a_config_s_name_that_no_file_could_have_is_refused(source):
    with pytest.raises(TurncreditError, match="neither a file nor"):
        load_config(source)


def test_aliases_and_brackets_cannot_make_a_small_config_costly():
    doubling = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 60))
    for text in (doubling, "a: &a [*a]", "[" * 600):
        with quickly(), pytest.raises(TurncreditError, match=r"values|nested"):
            parse_config(text, "it")


@given(soup("1", "0", "-", " ", "٣", "\n"), soup("64", "G", "i", ".", "5", "\n"), soup("a", "-", ".", "A", "\n"))
def test_a_resource_that_is_taken_is_one_that_kubernetes_takes(gpus, memory, secret):
    for name, text in {"gpus": gpus, "memory": memory, "secret": secret}.items():
        if read_or_refused(lambda field: check_resources(**field) is None, {name: text}, naming=name):
            assert text.isascii() and text[0].isalnum() and text[-1].isalnum()


@given(edited("0,30 */2 1-15 jan-jun mon", "/", "sun", "7", "60", "٣", "²"))
@example("9" * 5000 + " * * * *")
@example("*/" + "9" * 30 + " * * * *")
def test_any_schedule_is_refused_or_gains_only_its_seconds(schedule):
    if found := read_or_refused(kfp_cron, schedule, naming="--cron"):
        assert found.split() == ["0", *schedule.lower().split()] and found.isascii() and "9999" not in found


@pytest.mark.parametrize("schedule", ["0 0 30 2 *", "0 0 31 apr,6 *", "0 0 30-31 feb *"])
def test_a_date_that_never_comes_is_refused(schedule):
    with pytest.raises(TurncreditError, match="never"):
        kfp_cron(schedule)


@pytest.mark.parametrize("schedule", ["0 0 29 2 *", "0 0 31 2-3 *", "0 0 31 2/1 *", "0 0 30 2 mon", "0 0 31,1 2 *"])
def test_a_rare_date_is_taken(schedule):
    assert kfp_cron(schedule) == f"0 {schedule}"
