"""The one error type that users see."""

from typing import Protocol, Self


class Explained(Protocol):
    @property
    def code(self) -> str: ...
    @property
    def cause(self) -> str: ...
    @property
    def fix(self) -> str: ...


class MelraError(Exception):
    """An expected failure: a stable code, what went wrong, and what to do about it.

    A code may end in `:<detail>`, such as `task_not_executable:failed`.
    """

    def __init__(self, code: str, cause: str, fix: str) -> None:
        super().__init__(code, cause, fix)
        self.code = code
        self.cause = cause
        self.fix = fix

    @classmethod
    def of(cls, other: Explained) -> Self:
        return cls(other.code, other.cause, other.fix)

    def __str__(self) -> str:
        return f"{self.code}: {self.advice}"

    @property
    def advice(self) -> str:
        return f"{self.cause} {self.fix}"


def sole_error(error: BaseException) -> BaseException:
    """Take an error out of the groups that nurseries wrap it in, if it is alone there."""
    while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
        error = error.exceptions[0]
    return error
