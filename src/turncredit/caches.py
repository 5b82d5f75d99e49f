import os
from pathlib import Path


def cache_folder(name: str) -> Path:
    folder = Path(os.environ.get("TURNCREDIT_CACHE", "~/.cache/turncredit")).expanduser() / name
    folder.mkdir(parents=True, exist_ok=True)
    return folder
