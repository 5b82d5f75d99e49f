"""Train tool-using language models by reinforcement learning, with credit for each turn."""
