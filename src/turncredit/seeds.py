import hashlib
import json


def derive_seed(*parts: str | int) -> int:
    """A 63-bit seed that depends only on `parts`, in every process and release."""
    return int.from_bytes(hashlib.blake2b(repr(parts).encode(), digest_size=8).digest()) >> 1


def digest(value: object) -> str:
    """Names a JSON value by its content, in 32 characters: MLflow takes no more than 36 for a dataset."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]
