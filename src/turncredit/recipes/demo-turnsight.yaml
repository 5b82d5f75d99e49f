# TurnSight on a four-turn task whose second turn decides the outcome. It runs on two CPU cores.
# It differs from the paper in its base (GRPO, not MatchTIR), in centring without the deviation, in keeping a KL term,
# and in its sizes and rates.
method: turnsight
model: HuggingFaceTB/SmolLM2-135M-Instruct

env:
  name: orders-long

# The demonstrations choose their remedy at random, so this teaches the format alone.
sft:
  steps: 16
  tasks: 3
  samples: 16
  learning_rate: 1.0e-4

rollout:
  tasks: 6
  group_size: 12
  max_turns: 4
  max_reply_tokens: 40

train:
  steps: 25
  learning_rate: 2.0e-5
  activation_tokens: 2048

evaluate:
  tasks: 120

mlflow:
  model_name: long-orders-agent
  traces: [orders-long]
