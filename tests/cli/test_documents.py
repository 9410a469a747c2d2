"""Request and policy files, as editors and shells save them."""

import json
import subprocess

import pytest

from melra.contract.documents import MAX_DOCUMENT_BYTES
from tests.support.commands import error_code, printed
from tests.support.site import MELRA, command, file, request

FORMS = {
    "clean": lambda text: text.encode(),
    "BOM": lambda text: text.encode("utf-8-sig"),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "UTF-16 from PowerShell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16 big-endian with no BOM": lambda text: text.encode("utf-16-be"),
}


def saved(value, form):
    return FORMS[form](json.dumps(value, indent=2, ensure_ascii=False) + "\n")


@pytest.mark.parametrize("form", FORMS)
def test_a_request_and_a_policy_read_the_same_in_any_form(site, form):
    (site.folder / "policy.json").write_bytes(saved({"version": "é😀", "allowedCommands": ["ls"]}, form))
    site.put("naïve 😀")
    path = site.folder / "request.json"
    path.write_bytes(saved(request(command("ls", "naïve 😀")), form))
    done = printed(site.cli("run", "--request", path))
    assert done["output"]["stdout"] == "naïve 😀\n"
    assert done["task"]["policyDecision"]["policyVersion"] == "é😀"


@pytest.mark.parametrize("arguments", [[], ["--request", "-"]], ids=str)
def test_a_piped_request_may_be_utf_16_too(site, arguments):
    data = saved(request(file("read", "é.txt")), "UTF-16 from PowerShell")
    argv = [MELRA, "policy", "test", *arguments]
    done = subprocess.run(argv, input=data, env=site.environment, capture_output=True, check=True)
    assert json.loads(done.stdout)["classified"]["target"] == "é.txt"


BAD_REQUESTS = {
    "empty": ("", "request_malformed"),
    "cut short": ('{"goal": "te', "request_malformed"),
    "a list": ("[]", "request_malformed"),
    "deep": ("[" * 100_000, "request_too_deep"),
    "large": (" " * (MAX_DOCUMENT_BYTES + 1), "request_too_large"),
    "unknown field": (request(file("list", "."), colour="red"), "request_invalid"),
    "wrong type": (request(file("list", 5)), "request_invalid"),
}


@pytest.mark.parametrize("case", BAD_REQUESTS)
def test_a_bad_request_has_a_code(site, case):
    text, code = BAD_REQUESTS[case]
    assert error_code(site.cli("run", stdin=text)) == code


def test_an_endless_file_is_refused(site):
    assert error_code(site.cli("run", "--request", "/dev/zero")) == "request_too_large"


def test_a_misspelt_policy_key_suggests_the_right_one(site):
    site.set_policy(mutatons="deny")
    done = site.cli("run", stdin=request(file("list", ".")))
    assert error_code(done) == "policy_invalid"
    assert "did you mean `mutations`" in done.stderr


def test_a_broken_policy_names_its_line_and_is_not_replaced_by_defaults(site):
    (site.folder / "policy.json").write_text('{\n"mutations" "deny"}')
    done = site.cli("run", stdin=request(file("list", ".")))
    assert error_code(done) == "policy_malformed"
    assert "policy.json has a fault at line 2" in done.stderr
