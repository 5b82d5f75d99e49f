# Critical-State RL as published, on BFCL's miss_func: the model, no thinking, z(label) and 30 steps. It has not been run
# here. Our sources give no rate or batch, so those are ours. For the other suite: --set env.only.suite=[miss_param]
method: critical-state
model: google/gemma-4-26B-A4B-it

env:
  name: bfcl
  only: {suite: [miss_func]}

credit: {normalise: std}
rollout:
  tasks: 32
  group_size: 8
  max_turns: 60
  max_context_tokens: 32768
  template_options: {enable_thinking: false}
sampler: {name: vllm}
train: {steps: 30, learning_rate: 1.0e-6, warmup_steps: 0, kl: 0, average: episode}
mlflow: {model_name: bfcl-agent}
