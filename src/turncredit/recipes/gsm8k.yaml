# GSM8K's training split, with up to three attempts. To test, set env.data to gsm8k-test or math-500.
model: Qwen/Qwen3-4B-Instruct-2507
env: {name: math, data: gsm8k-train}
rollout: {max_reply_tokens: 2048}
mlflow: {model_name: math-agent}
