# A small model learns to undo an order in the way that a tool's result calls for. It runs on two CPU cores.
# The loss is the default one. The rates are far higher than a large model would take.
method: grpo
model: HuggingFaceTB/SmolLM2-135M-Instruct
seed: 1

env:
  name: orders

# The demonstrations choose their remedy at random, so this teaches the format alone.
# Many of them for each task keep the three remedies equally likely.
sft:
  steps: 14
  tasks: 3
  samples: 16
  learning_rate: 1.0e-4

rollout:
  tasks: 6
  group_size: 12
  max_turns: 3
  max_reply_tokens: 40

train:
  steps: 25
  learning_rate: 2.0e-5
  activation_tokens: 2048

evaluate:
  tasks: 120

mlflow:
  model_name: orders-agent
  # By name, so that your own environment's episodes are not sent if you reuse this recipe.
  traces: [orders]
