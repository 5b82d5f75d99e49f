from turncredit.credentials import scrub


class TurncreditError(Exception):
    """A fault that the user can act on. The message is one line, and is shown without a traceback."""


def one_line(error: BaseException) -> str:
    text = " ".join(scrub(str(error)).split())
    return text if isinstance(error, TurncreditError) else f"{type(error).__name__}: {text}".removesuffix(": ")


def printable(text: str) -> str:
    """A task or a tool may have written it, and a terminal would obey its control characters."""
    return "".join(character if character.isprintable() else " " for character in text)
