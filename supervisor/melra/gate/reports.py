"""A run as JUnit XML and as Markdown. What a check prints, and what a change names its files, stays text."""

import re
from collections.abc import Iterator
from xml.etree import ElementTree

from melra.contract.errors import MelraError
from melra.contract.visible import visible
from melra.gate.results import BootstrapResult, GateResult
from melra.gate.stage import Ran
from melra.receipts.redaction import redact_text

_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_TAIL_LINES, _TAIL_CHARS = 60, 6000
_PATHS_LISTED = 50
_HEADLINES = {
    "passed": "passed",
    "failed": "failed",
    "invalidated": "invalidated",
    "error": "could not run",
}


def printed(ran: Ran, stream: str) -> str:
    """Reports are stored and published, so what looks like a secret is left out."""
    text = _COLOUR.sub("", str(ran.output.get(stream, ""))).replace("\r\n", "\n")
    return visible(redact_text(text))


def tail(ran: Ran) -> str:
    ends = (
        "\n".join(printed(ran, name).rstrip().split("\n")[-_TAIL_LINES:]) for name in ("stdout", "stderr")
    )
    return "\n".join(each[-_TAIL_CHARS:] for each in ends if each)


def failed_step(made: BootstrapResult) -> Ran | None:
    return made.steps[-1] if made.error and made.steps and not made.steps[-1].passed else None


def notes(result: GateResult) -> Iterator[tuple[str, list[str]]]:
    """What a reviewer should look at, whatever the verdict."""
    allowed = f", which was allowed ({result.allowed})" if result.allowed else ""
    titled = {
        f"Protected paths changed{allowed}": result.protected,
        "Taken from the base, and not as the change has them": result.laid.from_base,
        "Tests, their configuration or lock files changed": result.tests,
        "Submodules left empty (`git submodule update --init` fills them)": result.laid.empty_submodules,
        "Not committed, and so not checked": result.untracked,
    }
    return ((title, paths) for title, paths in titled.items() if paths)


def junit(outcome: GateResult | MelraError) -> bytes:
    suite = ElementTree.Element("testsuite", name="melra gate")

    def case(
        name: str, fault: str | None = None, code: str = "", said: str = "", ran: Ran | None = None
    ) -> None:
        seconds = f"{ran.duration_ms / 1000 if ran else 0:.3f}"
        element = ElementTree.SubElement(suite, "testcase", classname="melra.gate", name=name, time=seconds)
        if fault:
            kind = {"type": visible(code, keep="")} if code else {}
            ElementTree.SubElement(element, fault, kind, message=visible(said, keep="")).text = ran and tail(
                ran
            )
        for tag, stream in (("system-out", "stdout"), ("system-err", "stderr")) if ran else ():
            # Jenkins and GitLab attach the file that such a mark names.
            text = printed(ran, stream).replace("[[ATTACHMENT|", "[[ATTACHMENT |") if ran else ""
            ElementTree.SubElement(element, tag).text = text

    if isinstance(outcome, MelraError):
        case("(gate)", "error", outcome.code, outcome.advice)
    else:
        for code, said in outcome.reasons:
            if code in ("tree_changed", "protected_path_changed"):
                case(f"({code})", "failure", code, said)
        for made in outcome.bootstraps:
            if made.error:
                case(
                    f"(bootstrap {made.name})", "error", made.error.code, made.error.advice, failed_step(made)
                )
        for check in outcome.checks:
            fault = {"passed": None, "failed": "failure"}.get(check.status, check.status)
            case(check.name, fault, check.code or "", check.reason or "", check.ran)
    counts = {
        name: len(suite.findall(f"*/{tag}"))
        for name, tag in (("failures", "failure"), ("errors", "error"), ("skipped", "skipped"))
    }
    seconds = sum(float(each.attrib["time"]) for each in suite)
    suite.attrib |= {
        "tests": str(len(suite)),
        **{name: str(count) for name, count in counts.items()},
        "time": f"{seconds:.3f}",
    }
    suites = ElementTree.Element("testsuites")
    suites.append(suite)
    ElementTree.indent(suites)
    return bytes(ElementTree.tostring(suites, "utf-8", xml_declaration=True)) + b"\n"


def summary(outcome: GateResult | MelraError) -> str:
    if isinstance(outcome, MelraError):
        return f"## MELRA gate: could not run\n\n{_block(visible(str(outcome)))}\n"
    comparison = outcome.comparison
    parts = [
        f"## MELRA gate: {_HEADLINES[outcome.verdict]}",
        f"The {comparison.kind} tree `{comparison.tree}`, against the base `{outcome.base}`. "
        f"Changed files: {len(comparison.changed)}.",
        "\n".join(f"- {_code(f'{code}: {said}')}" for code, said in outcome.reasons),
        "\n".join(["| Check | Result | Time | Command |", "|-|-|-|-|", *_rows(outcome)]),
    ]
    for title, paths in notes(outcome):
        more = [f"- and {len(paths) - _PATHS_LISTED} more"] * (len(paths) > _PATHS_LISTED)
        heading = (
            title.replace(outcome.allowed, _code(outcome.allowed))
            if outcome.allowed and "allowed (" in title
            else title
        )
        parts += [
            f"### {heading}",
            "\n".join([*(f"- {_code(path)}" for path in paths[:_PATHS_LISTED]), *more]),
        ]
    failures = [(each.name, failed_step(each)) for each in outcome.bootstraps]
    failures += [(each.name, each.ran) for each in outcome.checks if each.status != "passed"]
    for name, ran in failures:
        if ran and (text := tail(ran)):
            parts += [f"### The end of what {_code(name)} printed", _block(text)]
    return "\n\n".join(filter(None, parts)) + "\n"


def _rows(result: GateResult) -> Iterator[str]:
    for check in result.checks:
        seconds = f"{check.ran.duration_ms / 1000:.1f} s" if check.ran else ""
        command = _code(" ".join(check.argv)[:200]).replace("|", "\\|")
        yield f"| {_code(check.name)} | {check.status} | {seconds} | {command} |"


def _fence(text: str, least: int) -> str:
    return "`" * max(least, 1 + max(map(len, re.findall("`+", text)), default=0))


def _code(text: str) -> str:
    text = visible(text, keep="")
    return f"{_fence(text, 1)} {text} {_fence(text, 1)}"


def _block(text: str) -> str:
    return f"{_fence(text, 3)}text\n{text}\n{_fence(text, 3)}"
