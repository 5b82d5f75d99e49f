"""Samplers and the rollout loop."""
