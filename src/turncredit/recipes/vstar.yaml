# V*: questions about small details of large images, with Python to crop them. It has not been run on the real data.
model: Qwen/Qwen2.5-VL-7B-Instruct
env: {name: image-code, benchmark: vstar, data: vstar}
rollout: {calls: code, max_turns: 4, max_context_tokens: 32768}
mlflow: {model_name: vision-agent}
