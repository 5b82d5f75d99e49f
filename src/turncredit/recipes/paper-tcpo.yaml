# TCPO's published settings for maths: groups of 8, three turns, and counterfactuals for 5. They have not been run here.
# Our sources name no training set, rate or batch, so those are ours. For code or AppWorld, the budget is 10.
method: tcpo
model: Qwen/Qwen3-4B

env:
  name: math
  data: gsm8k-train
  # Or keeping and losing a right answer would never be credited.
  options: {attempts: 3, stop_when_solved: false}

credit:
  normalise: std
  options: {budget: 5}

rollout: {tasks: 32, group_size: 8, max_turns: 3, max_reply_tokens: 4096, max_context_tokens: 16384}
sampler: {name: vllm}
train: {steps: 200, learning_rate: 1.0e-6, warmup_steps: 0, kl: 0, average: episode}
mlflow: {model_name: math-agent}
