# The lookup tool comes a user turn late. The diagnosis finds which of the two user turns is worth training, and only
# that one is trained. It differs from the paper in its rates, in the default KL term, and in not dividing by the std.
method: critical-state
model: HuggingFaceTB/SmolLM2-135M-Instruct
seed: 1

env:
  name: orders-miss-func

# The demonstrations hold back rightly at the decision, and choose their remedy at random in the recovery.
sft:
  steps: 14
  tasks: 3
  samples: 16
  learning_rate: 1.0e-4

rollout:
  tasks: 6
  group_size: 12
  max_turns: 4
  max_reply_tokens: 40

train:
  steps: 16
  learning_rate: 2.0e-5
  activation_tokens: 2048

evaluate:
  tasks: 90

mlflow:
  model_name: orders-miss-func-agent
  traces: [orders-miss-func]
