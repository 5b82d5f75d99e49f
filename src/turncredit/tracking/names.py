"""Names that are read from a store, and then become paths."""

from turncredit.errors import TurncreditError


def inside(name: str, folder: object) -> str:
    """Even `../other/../back` is refused, since making its parents would make `other`."""
    if name.startswith("/") or ".." in name.split("/") or "\0" in name:
        raise TurncreditError(f"{folder} names {name!r:.200}, which would be outside its folder")
    return name
