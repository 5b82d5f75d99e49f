# HR-Bench at 4K, with Python to crop its images. For 8K, set env.data to hr-bench-8k. It has not been run on the real data.
model: Qwen/Qwen2.5-VL-7B-Instruct
env: {name: image-code, benchmark: hr-bench, data: hr-bench-4k}
rollout: {calls: code, max_turns: 4, max_context_tokens: 32768}
mlflow: {model_name: vision-agent}
