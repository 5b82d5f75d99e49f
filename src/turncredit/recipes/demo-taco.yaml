# TACO teaches a small vision-language model to crop what it cannot read. Its code runs in the sandbox.
# It runs on two CPU cores. It differs from the paper in centring without the deviation, in keeping a KL term,
# in screening no data, and in its sizes and rates.
method: taco
model: HuggingFaceTB/SmolVLM-256M-Instruct

env:
  name: corners

# One small view of each image, so that fine print needs a crop.
vision:
  processor: {do_image_splitting: false, size: {longest_edge: 256}, max_image_size: {longest_edge: 256}}

# The demonstrations crop at random, so this teaches the format and not when to crop.
sft:
  steps: 26
  tasks: 4
  samples: 8
  learning_rate: 1.0e-4

# An answer is two digits, and one probe that rambles would hold up its whole step.
credit:
  options: {probe_tokens: 12}

rollout:
  calls: code
  tasks: 4
  group_size: 8
  max_turns: 2
  max_reply_tokens: 44

train:
  steps: 22
  learning_rate: 1.5e-5
  warmup_steps: 4
  activation_tokens: 2048

evaluate:
  tasks: 120

mlflow:
  model_name: corners-agent
  traces: [corners]
