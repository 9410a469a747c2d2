"""Put an approval to the person at the terminal."""

import os
import sys

from melra.cli import shell
from melra.kernel.describing import describe
from melra.kernel.operator import Question

_MIN_COLUMNS = 20
_USUAL_COLUMNS = 80


def show(question: Question, standing: str = "") -> None:
    columns = os.get_terminal_size(sys.stderr.fileno()).columns or _USUAL_COLUMNS
    shell.tell(describe(question, max(columns, _MIN_COLUMNS), standing, shell.as_printed))


def prompt(question: Question) -> str:
    return "Apply these changes?" if question.task.hold else "Approve?"


def ask(question: Question, standing: str = "") -> bool:
    show(question, standing)
    return shell.confirm(prompt(question))
