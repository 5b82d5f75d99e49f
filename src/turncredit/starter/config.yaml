# Run it from this folder: turncredit doctor config.yaml, then turncredit run config.yaml
model: HuggingFaceTB/SmolLM2-135M-Instruct

env:
  name: tools.py
  data: tasks.jsonl
  options:
    system: Check the stock, then answer yes or no.

# A model this small must first be shown how to write a call. These conversations end in a guess,
# so the right answer is left for the reward to teach. A model that already calls tools needs no sft section.
sft:
  data: conversations.jsonl
  steps: 14
  tasks: 12
  learning_rate: 1.0e-4

rollout:
  tasks: 6
  group_size: 8
  max_turns: 3
  max_reply_tokens: 40

# This rate suits a tiny model. For a large one, start from 1e-6.
train:
  steps: 20
  learning_rate: 2.0e-5

mlflow:
  model_name: my-agent
