import hashlib


def derive_seed(*parts: str | int) -> int:
    """A 63-bit seed that depends only on `parts`, in every process and release."""
    return int.from_bytes(hashlib.blake2b(repr(parts).encode(), digest_size=8).digest()) >> 1
