"""Whatever a check prints, and whatever a change names its files, stays text."""

import json
import re
from pathlib import Path
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from melra.contract.errors import MelraError
from melra.gate import reports, saving
from tests.support.gates import Project

MARKUP = "<b>x</b> | [x](https://x.invalid) ![x](x) *x* @x #1 `x` '*x*' &lt;"
NAMES = ["`" * 100 + " <b>x", "a' <b>x 'b", "a\n# x", "\n::error::x ##[error]x", "a\\", '"*x*"']
PRINTED = (
    b"::error::x\n  ::stop-commands::x\nx\r::add-mask::x\nx ##[error]x ###[group]x ##VSO[task.complete]\n"
    b"\x1b[0Ksection_start:1:x\r\x1b[0K \x1b]0;title\x07 \x1b[31mred\x1b[0m \xc2\x85 \xe2\x80\xa8\n"
    b"\0\x01\xff\xef\xbf\xbf ]]></system-out> [[ATTACHMENT|/etc/passwd]]\n"
    b"```\n~~~\n" + b"`" * 300 + b"\n# x\n" + MARKUP.encode() + b"\ntoken: ghp_" + b"a" * 36 + b"\nThe end."
)
GATE_FILE = f"""
protected = ["odd/"]
[checks.loud]
argv = ["sh", "-c", "cat printed; cat printed >&2; false", {json.dumps(MARKUP)}]
[checks.quiet]
argv = ["true"]
[checks.other]
argv = ["true"]
paths = ["other"]
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("reports")).start(GATE_FILE)
    project.commit({"printed": PRINTED} | {f"odd/{name}": "" for name in NAMES})
    allowed = project.quick_gate(allow_protected=f"\n::error::x\n{MARKUP}")
    allowed.summary = (project.output / "summary.md").read_text()
    done = project.quick_gate()
    done.summary, done.allowed = (project.output / "summary.md").read_text(), allowed
    done.junit = (project.output / "junit.xml").read_bytes()
    return done


def rendered(markdown):
    return MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(markdown)


def prose_of(html):
    return re.sub(r"<code>.*?</code>", "", html, flags=re.DOTALL)


def test_the_log_holds_no_command_for_a_runner_or_a_terminal(run):
    text = run.log + run.stdout + run.allowed.log + run.allowed.stdout
    assert "  | ::error::x\n" in text
    assert " red " in text
    assert not re.search(r"^\s*::|##\w*\[", text, re.MULTILINE)
    assert text.replace("\n", "").isprintable()
    assert json.loads(run.stdout)["changes"] == run.predicate["changes"]


def test_junit_is_xml_whatever_the_bytes(run):
    [suite] = ElementTree.fromstring(run.junit)
    assert [suite.get(name) for name in ("tests", "failures", "errors", "skipped")] == ["4", "2", "0", "1"]
    [loud] = suite.findall("*[@name='loud']")
    assert loud.find("failure").get("type") == "exit_code"
    assert "]]></system-out>" in loud.findtext("system-out")
    assert loud.findtext("system-err").endswith("\nThe end.")
    assert b"[[ATTACHMENT|" not in run.junit


def test_the_summary_has_only_its_own_markup(run):
    ours = {"h2", "h3", "p", "ul", "li", "table", "thead", "tbody", "tr", "th", "td", "pre", "code"}
    for summary in (run.summary, run.allowed.summary):
        html = rendered(summary)
        assert set(re.findall(r"<(\w+)", html)) == ours
        assert (html.count("<tr>"), html.count("<h3>"), html.count("<pre>")) == (4, 2, 1)
        assert not re.search(r"\bx\b|[@#*]", prose_of(html))
        assert "The end." in html
    assert "- `exit_code`: The check `loud` failed: It exited with 1.\n" in run.summary


def test_the_summary_of_an_error_has_only_its_own_markup():
    html = rendered(
        reports.summary(MelraError("gate_merge_conflict", f"In {MARKUP} {NAMES!r}.", "Merge it."))
    )
    assert set(re.findall(r"<(\w+)", html)) == {"h2", "ul", "li", "code"}
    assert not re.search(r"\bx\b|[@#*]", prose_of(html))


def test_what_looks_like_a_secret_is_left_out(run):
    assert b"ghp_aaaa" in PRINTED
    assert "ghp_aaaa" not in run.log + run.summary + run.junit.decode()


def test_the_change_does_not_choose_where_reports_go(tmp_path):
    project, elsewhere = Project(tmp_path).start(GATE_FILE), tmp_path / "elsewhere"
    elsewhere.mkdir()
    (elsewhere / "junit.xml").write_text("precious")
    project.commit({"linked": elsewhere})
    for name in ("linked", "linked/below"):
        project.output = project.workspace / name
        with pytest.raises(MelraError, match="gate_output_refused"):
            project.quick_gate()

    project.output = project.workspace / "reports"
    project.output.mkdir()
    project.link("reports/junit.xml", elsewhere / "junit.xml")
    assert project.quick_gate().reasons == ["exit_code"]
    assert [(path.name, path.read_text()) for path in elsewhere.iterdir()] == [("junit.xml", "precious")]


def test_a_folder_for_reports_that_cannot_be_looked_at_has_a_code(tmp_path):
    workspace = tmp_path / "workspace"
    with pytest.raises(MelraError, match="gate_output_unwritable"):
        saving.prepare_output(tmp_path / ("n" * 256), workspace)
    assert saving.prepare_output(tmp_path / ("n" * 255), workspace).is_dir()


def test_a_home_that_the_gate_cannot_work_in_is_reported(tmp_path):
    project = Project(tmp_path).start(GATE_FILE)
    in_the_way = Path(project.environment["MELRA_HOME"], "gate")
    in_the_way.parent.mkdir(0o700, parents=True, exist_ok=True)
    in_the_way.touch()
    assert project.quick_gate().code == 1
    assert "home_unwritable" in (project.output / "summary.md").read_text()
    in_the_way.unlink()
    assert project.quick_gate().reasons == ["exit_code"]
