# FTRL. Set env.data to its Parquet or JSON Lines file. For ToolHop, set env.name and env.data to toolhop.
model: Qwen/Qwen3-4B-Instruct-2507
env: {name: ftrl}
rollout: {max_turns: 20, max_context_tokens: 16384}
mlflow: {model_name: ftrl-agent}
