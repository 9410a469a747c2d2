"""Whether `browser` effects can work. They are an extra, so it is no fault that they cannot."""

from importlib.util import find_spec

from melra.contract.errors import MelraError
from melra.doctor.check import Check
from melra.effects.browser.settings import load_browser_settings, refuse_under
from melra.kernel.settings import Settings


def check_browser(settings: Settings) -> list[Check]:
    is_wanted = any(name.startswith("MELRA_BROWSER") for name in settings.environment)
    if find_spec("playwright") is None and not is_wanted:
        return []
    try:
        found = load_browser_settings(settings.environment, settings.workspace, [settings.workspace])
        refuse_under(settings.policy, found)
    except MelraError as error:
        return [Check("browser", "warn", str(error))]
    if found.attachment:
        return [
            Check("browser", "warn", f"It is yours, at {found.attachment.endpoint}, and is not confined.")
        ]
    return [Check("browser", "pass", str(found.program))]
