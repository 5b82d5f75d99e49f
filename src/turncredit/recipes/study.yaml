# Every method that applies to a four-turn task with one reward at its end, with three seeds each, from one warm start.
# All arms have the same settings. They were chosen so that GRPO learns, and no other method was tuned.
model: HuggingFaceTB/SmolLM2-135M-Instruct

env:
  name: parcels

# The demonstrations choose each place at random, so this teaches the format alone.
sft:
  steps: 12
  tasks: 2
  samples: 32
  learning_rate: 1.0e-4

rollout:
  calls: code
  tasks: 4
  group_size: 8
  max_turns: 4
  max_reply_tokens: 12

train:
  steps: 16
  learning_rate: 3.0e-5
  warmup_steps: 4
  kl: 0
  activation_tokens: 2048
  checkpoint_seconds: 600

evaluate:
  tasks: 60
