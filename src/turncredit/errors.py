from turncredit.credentials import scrub


class TurncreditError(Exception):
    """A fault that the user can act on. The message is one line, and is shown without a traceback."""


def one_line(error: BaseException) -> str:
    text = " ".join(scrub(str(error)).split())
    return text if isinstance(error, TurncreditError) else f"{type(error).__name__}: {text}".removesuffix(": ")
