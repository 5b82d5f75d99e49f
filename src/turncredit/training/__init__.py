"""Forest packing and attention, losses, the trainer and checkpoints."""
