"""A run as JUnit XML and as Markdown. What a check prints, and what a change names its files, stays text."""

import re
from collections.abc import Iterator
from xml.etree import ElementTree

from melra.contract.errors import MelraError
from melra.contract.visible import visible
from melra.gate.envelope import NO_CHECK_RAN
from melra.gate.results import BootstrapResult, GateResult
from melra.gate.stage import Ran
from melra.receipts.redaction import redact_text

_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_TAIL_LINES, _TAIL_CHARS = 60, 6000
_PATHS_LISTED = 50
# GitHub takes a summary of 1 MiB at most.
_OUTPUTS_SHOWN = 10
_HEADLINES = {"error": "could not run"}
_WORD = re.compile(r"""(?:(`[^`]+`|'(?:[^'\\]|\\.)+'|"(?:[^"\\]|\\.)+")|(\S+?))([.,:;]*)(?= |\Z)""")
_PLAIN = re.compile(r"[A-Za-z]+(?:['-][a-z]+)*|[0-9]+")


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
    titled = {
        "Protected paths changed": result.protected,
        "Taken from the base, and not as the change has them": result.laid.from_base,
        "Tests, their configuration or lock files changed": result.tests,
        "Submodules left empty (`git submodule update --init` fills them)": result.laid.empty_submodules,
        "Not committed, and so not checked": result.untracked,
    }
    return ((title, paths) for title, paths in titled.items() if paths)


def junit(outcome: GateResult | MelraError) -> bytes:
    suites = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(suites, "testsuite", name="melra gate")
    suite.extend(list(_cases(outcome)))
    suite.set("tests", str(len(suite)))
    for name, tag in (("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
        suite.set(name, str(len(suite.findall(f"*/{tag}"))))
    suite.set("time", f"{sum(float(each.attrib['time']) for each in suite):.3f}")
    ElementTree.indent(suites)
    return bytes(ElementTree.tostring(suites, "utf-8", xml_declaration=True)) + b"\n"


def _cases(outcome: GateResult | MelraError) -> Iterator[ElementTree.Element]:
    if isinstance(outcome, MelraError):
        yield _case("(gate)", "error", outcome.code, outcome.advice)
        return
    for code, said in outcome.reasons:
        if code in ("tree_changed", "protected_path_changed"):
            yield _case(f"({code})", "failure", code, said)
    for made in outcome.bootstraps:
        if error := made.error:
            yield _case(f"(bootstrap {made.name})", "error", error.code, error.advice, failed_step(made))
    for check in outcome.checks:
        fault = {"passed": None, "failed": "failure"}.get(check.status, check.status)
        yield _case(check.name, fault, check.code or "", check.reason or "", check.ran)


def _case(name: str, fault: str | None, code: str, said: str, ran: Ran | None = None) -> ElementTree.Element:
    seconds = f"{ran.duration_ms / 1000 if ran else 0:.3f}"
    case = ElementTree.Element("testcase", classname="melra.gate", name=name, time=seconds)
    if fault:
        kind = {"type": visible(code, keep="")} if code else {}
        ElementTree.SubElement(case, fault, kind, message=visible(said, keep="")).text = ran and tail(ran)
    if ran:
        for tag, stream in (("system-out", "stdout"), ("system-err", "stderr")):
            ElementTree.SubElement(case, tag).text = printed(ran, stream)
    for part in case:
        # Jenkins and GitLab attach the file that such a mark names.
        part.text = part.text and part.text.replace("[[ATTACHMENT|", "[[ATTACHMENT |")
    return case


def summary(outcome: GateResult | MelraError) -> str:
    if isinstance(outcome, MelraError):
        return f"## MELRA gate: could not run\n\n{_reason(outcome.code, outcome.advice)}\n"
    comparison = outcome.comparison
    parts = [
        f"## MELRA gate: {_HEADLINES.get(outcome.verdict, outcome.verdict)}",
        f"The {comparison.kind} tree `{comparison.tree}`, against the base `{outcome.base}`. "
        f"Changed files: {len(comparison.changed)}.",
        "\n".join(_reason(code, said) for code, said in outcome.reasons),
        NO_CHECK_RAN if outcome.passed_unchecked else "",
        f"Protected paths were allowed to change: {_code(outcome.allowed)}" if outcome.allowed else "",
        "\n".join(["| Check | Result | Time | Command |", "|-|-|-|-|", *_rows(outcome)]),
    ]
    for title, paths in notes(outcome):
        items = [_code(path) for path in paths[:_PATHS_LISTED]]
        items += [f"and {len(paths) - _PATHS_LISTED} more"] if len(paths) > _PATHS_LISTED else []
        parts += [f"### {title}", "\n".join(f"- {item}" for item in items)]
    failures = [(each.name, failed_step(each)) for each in outcome.bootstraps]
    failures += [(each.name, each.ran) for each in outcome.checks if each.status != "passed"]
    tails = [(name, text) for name, ran in failures if ran and (text := tail(ran))]
    for name, text in tails[:_OUTPUTS_SHOWN]:
        parts += [f"### The end of what {_code(name)} printed", _block(text)]
    return "\n\n".join(filter(None, parts)) + "\n"


def _rows(result: GateResult) -> Iterator[str]:
    for check in result.checks:
        seconds = f"{check.ran.duration_ms / 1000:.1f} s" if check.ran else ""
        command = _code(" ".join(check.argv)[:200]).replace("|", "\\|")
        yield f"| {_code(check.name)} | {check.status} | {seconds} | {command} |"


def _reason(code: str, said: str) -> str:
    """Plain words are prose. What is quoted, and any word that Markdown might obey, is code."""

    def shown(found: re.Match[str]) -> str:
        quoted, word, stops = found.groups()
        return (_code(quoted[1:-1]) if quoted else word if _PLAIN.fullmatch(word) else _code(word)) + stops

    return f"- {_code(code)}: {_WORD.sub(shown, ' '.join(visible(said, keep='').split()))}"


def _code(text: str) -> str:
    # Not a longer fence: GitHub's parser has a longest one, and a name can be longer still.
    return "`" + (visible(text, keep="").replace("`", "\\u0060") or " ") + "`"


def _block(text: str) -> str:
    """Indented, so that there is no fence to close."""
    return "\n".join(f"    {line}" for line in text.split("\n"))
