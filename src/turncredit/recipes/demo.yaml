# A small model learns to undo an order in the way that a tool's result calls for. It runs on two CPU cores.
method: grpo
model: HuggingFaceTB/SmolLM2-135M-Instruct
seed: 1

env:
  name: orders

# The demonstrations choose their remedy at random, so this teaches the format alone.
sft:
  steps: 14
  tasks: 3
  samples: 16
  learning_rate: 1.0e-4

rollout:
  tasks: 6
  group_size: 16
  max_turns: 3
  max_reply_tokens: 48

train:
  steps: 40
  learning_rate: 3.0e-5

evaluate:
  tasks: 150

mlflow:
  model_name: orders-agent
