"""The methods that a study or `advise` sets side by side, each as a whole config."""

import json
from collections.abc import Mapping
from typing import Any

from turncredit.config import Config, config_text, differences, flatten, parse_config
from turncredit.errors import TurncreditError
from turncredit.stages.checks import check_fit, check_gold
from turncredit.stages.datasets import TaskSet

Settings = Mapping[str, Any]
COMBINED = {"turnsight-over-tcpo": {"method": "turnsight", "credit.options.base": "tcpo"}}
BY_TURN = ("grpo", "turnsight", "tcpo", *COMBINED, "matchtir", "mt-grpo", "gigpo", "rlsd")
# The rest went into the warm start, or decides how every arm is evaluated.
MAY_DIFFER = (
    *("method ", "credit.", "train.", "anchor.", "sampler."),
    *("rollout.tasks ", "rollout.group_size ", "rollout.temperature ", "rollout.refill_rounds "),
)


def variant(config: Config, name: str, settings: Mapping[str, Any] = {}) -> Config:
    """`name` is a method's, unless `settings` have one. The config's `credit.options` are for its own method alone."""
    settings = {"method": name, **({} if "method" in settings else COMBINED.get(name, {})), **settings}
    resets = [] if settings["method"] == config.method else ["credit.options={}"]
    if settings["method"] != "toolanchor":
        resets.append("anchor={}")
    changes = [f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in flatten(dict(settings))]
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
