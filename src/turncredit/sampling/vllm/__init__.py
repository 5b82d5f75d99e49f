"""Sampling from vLLM servers, over HTTP. Nothing here imports vLLM, which runs in an environment of its own."""
