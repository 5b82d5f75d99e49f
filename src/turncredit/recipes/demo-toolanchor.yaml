# A model that undoes three kinds of order is given a fourth tool, for lost ones, and ignores it. It differs from the
# paper in its rates, and in that the teacher is a script and there is no judge: no strong model runs on two CPU cores.
method: toolanchor
model: HuggingFaceTB/SmolLM2-135M-Instruct
seed: 1

env:
  name: orders-new-tool

guards:
  old-orders: {options: {old: true}, margin: 0.05}

# This makes the starting policy: it is right about the old orders, and never calls the new tool.
sft:
  steps: 36
  tasks: 4
  samples: 12
  learning_rate: 1.0e-4

anchor:
  teachers: [{model: scripted}]
  new_tools: [replace]
  tasks: 64
  epochs: 2
  learning_rate: 3.0e-5

rollout:
  tasks: 4
  group_size: 16
  max_turns: 3
  max_reply_tokens: 40

train:
  steps: 24
  learning_rate: 2.0e-5
  warmup_steps: 4
  kl: 0.02
  activation_tokens: 2048

evaluate:
  tasks: 80

mlflow:
  model_name: orders-new-tool-agent
  traces: [orders-new-tool]
