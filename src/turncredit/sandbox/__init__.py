"""Runs Python that nobody has vouched for: no network, no credentials, no files but its own, and hard limits."""

from turncredit.sandbox.job import Limits, Ran, SandboxError
from turncredit.sandbox.pool import run_python

__all__ = ["Limits", "Ran", "SandboxError", "run_python"]
