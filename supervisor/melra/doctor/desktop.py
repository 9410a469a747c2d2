"""Whether `computer` effects can work. They are an extra, so it is no fault that they cannot."""

from importlib.util import find_spec

from melra.doctor.check import Check
from melra.effects.desktop import host
from melra.kernel.settings import Settings


def check_desktop(settings: Settings) -> list[Check]:
    policy = settings.policy
    if find_spec("jeepney") is None and not policy.unsafe_real_display:
        return []
    if refusal := host.why_unavailable(policy, settings.environment, "desktop"):
        return [Check("desktop", "warn", str(refusal))]
    if display := policy.unsafe_real_display:
        return [Check("desktop", "warn", f"An agent can see your real display {display}, and ask to use it.")]
    no_ocr = "" if host.ocr_program() else ", with no OCR: tesseract is not installed"
    return [Check("desktop", "pass", f"private, on Xvfb{no_ocr}")]
