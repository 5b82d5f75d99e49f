"""The methods that a study or `advise` sets side by side, each as a whole config."""

import json
from collections.abc import Mapping
from typing import Any

from turncredit.config import Config, config_text, differences, flatten, parse_config
from turncredit.errors import TurncreditError
from turncredit.stages.checks import check_fit, check_gold
from turncredit.stages.datasets import TaskSet

Settings = Mapping[str, Any]
BY_TURN = ("grpo", "turnsight", "tcpo", "turnsight-over-tcpo", "matchtir", "mt-grpo", "gigpo", "rlsd")
_BASE = "credit.options.base"
# The rest went into the warm start, or decides how every arm is evaluated.
MAY_DIFFER = (
    *("method ", "credit.", "train.", "anchor.", "sampler."),
    *("rollout.tasks ", "rollout.group_size ", "rollout.temperature ", "rollout.refill_rounds "),
)


def own_name(config: Config) -> str:
    base = config.credit.options.get("base", "grpo")
    return config.method if base == "grpo" else f"{config.method}-over-{base}"


def variant(config: Config, name: str, settings: Mapping[str, Any] = {}) -> Config:
    """`name` is METHOD or METHOD-over-BASE, unless `settings` have a method.

    The config's `credit.options` are kept only for its own method and base.
    """
    given, (method, _, base) = dict(flatten(dict(settings))), name.partition("-over-")
    if "method" in given:
        own = given["method"] == config.method and given.get(_BASE) in (None, config.flat().get(_BASE, "grpo"))
    else:
        own, given = name == own_name(config), {"method": method} | ({_BASE: base} if base else {}) | given
    resets = ["credit.options={}"] * (not own) + ["anchor={}"] * (given["method"] != "toolanchor")
    changes = [f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in given.items()]
    changed = parse_config(config_text(config), "the config", [*resets, *changes])
    if fixed := [each for each in differences(config, changed) if not each.startswith(MAY_DIFFER)]:
        raise TurncreditError(
            f"all start from one policy and meet one evaluation, so they cannot differ in this: {fixed[0]}"
        )
    return changed


def fitting(
    config: Config, training: TaskSet, asked: Mapping[str, Settings], defaults: tuple[str, ...], key: str
) -> tuple[dict[str, Config], dict[str, str]]:
    """Those that were `asked` for, or else each default that can run here. Also says why each other cannot."""
    fit, unfit = {}, {}
    for name, settings in (asked or {each: {} for each in defaults}).items():
        try:
            changed = variant(config, name, settings)
            check_fit(changed, training.driver)
            check_gold(changed, training)
            fit[name] = changed
        except TurncreditError as error:
            if asked or name == "grpo":
                raise TurncreditError(f"{key}: {name}: {error}") from error
            unfit[name] = str(error)
    return fit, unfit
