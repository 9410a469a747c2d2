"""Checks on the workspace."""

import os
from pathlib import Path

from melra.contract.errors import MelraError
from melra.doctor.check import Check
from melra.kernel.settings import Settings
from melra.workspace.surveyor import Survey
from melra_executors.staging import some_of


def check_workspace(settings: Settings) -> Check:
    user_home = Path(os.path.realpath(settings.environment.get("HOME", "/")))
    if user_home.is_relative_to(settings.workspace):
        detail = f"{settings.workspace} holds your whole home folder, which an agent started here could read."
        return Check("workspace", "warn", f"{detail} Start agents in a project's folder.")
    if not os.access(settings.workspace, os.R_OK | os.W_OK | os.X_OK):
        return Check("workspace", "warn", f"{settings.workspace} cannot be written by this user.")
    return Check("workspace", "pass", str(settings.workspace))


def check_hidden(settings: Settings, survey: Survey | MelraError) -> Check:
    if isinstance(survey, MelraError):
        return Check.failed("hidden", survey)
    if not survey.tracked:
        return Check("hidden", "pass", f"Paths hidden from agents: {len(survey.hidden):,}. Git tracks none.")
    detail = f"Git tracks {some_of(survey.tracked)}, so an agent can read them from its history."
    untrack = ["git", "-C", str(settings.workspace), "rm", "-r", "--cached", "--", *survey.tracked[:20]]
    return Check(
        "hidden", "warn", f"{detail} Untrack them, and change the secrets.", untrack, automatic=False
    )
