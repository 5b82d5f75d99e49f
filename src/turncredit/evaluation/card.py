"""A model's card. It goes wherever the model does, so it holds figures and settings, and nothing from a task."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from turncredit.config import Config
from turncredit.credentials import without_passwords

_SERVE = """```sh
vllm serve FOLDER --config FOLDER/vllm.yaml --served-model-name {name}
```"""
_BY_JSON = "Send `tools.json` as each request's `tools`, with the system prompt that the model was trained under."
_BY_CODE = "Send no `tools`. Run what a reply has between `<code>` tags, and send the result as a `tool` message."


def model_card(config: Config, facts: Mapping[str, str], summary: Mapping[str, Any], tools: Sequence[Any]) -> str:
    name, rollout, gain = config.mlflow.model_name, config.rollout, summary["gain"]
    roles = {"This model": "final", "Before the method": "baseline", "The champion": "champion"}
    results = [f"| {label} | {summary[r]['success']:.3f} | {summary[r]['errors']} |" for label, r in roles.items()]
    origin = {"Base model": "base", "Retrained from": "parent", "Data digest": "data_digest", "Code": "code"}
    lineage = {label: facts[key] for label, key in origin.items() if facts.get(key)}
    lineage |= {"MLflow run": summary["mlflow_run_id"], "Tools": ", ".join(t["function"]["name"] for t in tools)}
    lines = [
        "---\nlibrary_name: transformers\ntags: [turncredit, tool-use]\n---\n",
        f"# {name}\n",
        f"An agent trained for {summary['steps']} steps by `{config.method}`. Its base model's licence applies.\n",
        *(f"    {label}: {json.dumps(without_passwords(text))[1:-1]}" for label, text in lineage.items() if text),
        "\n## Evaluation\n",
        f"On {summary['final']['n']} held-out tasks, at temperature {config.evaluate.temperature:g}, with up to "
        f"{rollout.max_turns} replies of {rollout.max_reply_tokens} tokens, in {rollout.max_context_tokens} in all.\n",
        "| Policy | Success | Errors |\n|---|---|---|",
        *results,
        f"\nThe method's gain is {gain['mean']:+.3f} (95% interval {gain['low']:+.3f} to {gain['high']:+.3f}).",
        "These figures are of the trained weights, before they were merged and rounded to bf16. They say nothing of",
        "other tasks or tools. A model can repeat text that it was trained on, so guard it as you do that text.",
        "\n## Serving\n",
        _SERVE.format(name=name),
        f"\n{_BY_CODE if rollout.calls == 'code' else _BY_JSON}",
        "`generation_config.json` holds the sampling settings above, which vLLM takes as its defaults.",
    ]
    return "\n".join(lines) + "\n"
