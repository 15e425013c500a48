"""The error that reaches users as a message, never as a traceback."""


class DslcError(Exception):
    """Something that the user can mend: `cause` says what went wrong, and `remedy` what to do."""

    def __init__(self, cause: str, remedy: str = "") -> None:
        super().__init__(cause)
        self.cause = cause
        self.remedy = remedy
