"""What is fixed when a pipeline is compiled, since KFP cannot take it as a parameter."""

from dataclasses import dataclass
from importlib import metadata

_VERSION = metadata.version("turncredit")


@dataclass(frozen=True)
class Site:
    # The two images are only defaults, which the run form can change.
    image: str = f"turncredit-cpu:{_VERSION}"
    gpu_image: str = f"turncredit-cuda:{_VERSION}"
    retries: int = 5
    retry_policy: str = ""  # backends before 2.18 refuse a pipeline that has one
    shm: str = "16Gi"
    cache_claim: str = ""  # a volume that all Pods share; with none, each has a cache of its own
