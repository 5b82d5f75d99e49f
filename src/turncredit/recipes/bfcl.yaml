# BFCL v4's four multi-turn suites. The longest gold episode has 37 replies, and long_context reaches 72,000 tokens.
model: Qwen/Qwen3-4B-Instruct-2507
env: {name: bfcl}
rollout: {max_turns: 170, max_context_tokens: 98304, cache_tokens: 196608}
mlflow: {model_name: bfcl-agent}
