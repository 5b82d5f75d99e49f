# HumanEval, with up to three attempts. For the usual pass@k, set env.options.attempts to 1.
model: Qwen/Qwen3-4B-Instruct-2507
env: {name: code, data: humaneval}
rollout: {max_reply_tokens: 2048}
mlflow: {model_name: code-agent}
