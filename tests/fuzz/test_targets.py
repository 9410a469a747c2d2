"""The fuzzers' seeds, replayed without atheris. With a guard taken out, the same seeds must show it."""

from dataclasses import replace
from unittest.mock import patch

import pytest

from benchmarks.fuzzing.coverage import replay
from benchmarks.fuzzing.target import NAMES, Finding, load
from melra.clients.formats.document import Document
from melra.contract.canonical import canonical
from melra.receipts.checking import check_export
from melra.sandbox.channel import ExecutorFault
from melra_executors.client_hello import read_hello
from melra_executors.inflating import inflated

# The seeds get past the first checks, to both ends.
OUTCOMES = {
    "replies": {"taken", "read", "executor_reply_invalid"},
    "change_sets": {"applied", "change_set_conflict", "executor_reply_invalid"},
    "layers": {"applied", "nothing to apply"},
    "requests": {"passed on", "destination_not_in_footprint", "destination_host_mismatch"},
    "hellos": {"passed on", "destination_name_mismatch"},
    "responses": {"passed on", "http_body_undecodable"},
    "fetches": {"text", "bytes", "http_body_undecodable"},
    "configs": {"edited", "client_config_unexpected"},
    "receipts": {"verified", "signature_invalid", "entry_missing"},
    "settings": {"taken", "policy_invalid", "gate_file_invalid"},
}


@pytest.mark.parametrize("name", NAMES)
def test_the_seeds_break_no_promise(name):
    target = load(name)
    assert set(map(target.check, target.seeds)) >= OUTCOMES[name]


def holding_less(document, wanted, holding=Document.holding):
    return holding(document, {key: value for key, value in wanted.items() if key != "a"})


def holding_no_comment(document, wanted, holding=Document.holding):
    edited = holding(document, wanted)
    return replace(edited, text=edited.text.replace("// note1", ""))


# The promise that must be seen to break: its target, and what is put in the place of what.
FAULTS = {
    "an executor that sends nonsense is ended": (
        "replies",
        "melra.sandbox.channel.Channel.garbage",
        lambda _, what: ExecutorFault("executor_reply_invalid", what, "Ask again."),
    ),
    "content has the digest": ("replies", "melra_executors.text.decode", lambda _: ("other", "utf-8")),
    "no path leaves the workspace": ("change_sets", "melra.workspace.receiving._BAD_NAMES", frozenset()),
    "the footprint holds": ("change_sets", "melra.workspace.receiving._is_permitted", lambda *_: True),
    "as the overlay showed it": ("layers", "melra_executors.layer.Layer._attribute", lambda *_: None),
    "hidden files stay": ("layers", "melra_executors.hiding.Hiding.hidden_part", lambda *_, **__: None),
    "only allowed names": ("requests", "melra_executors.destinations.Rules.require_named", lambda *_: None),
    "paths of its capability": ("requests", "melra_executors.coverage._covers", lambda *_: True),
    "a body has one length": ("requests", "melra_executors.exchanging.plain_name", bytes),
    "TLS is for the allowed name": (
        "hellos",
        "melra_executors.client_hello.read_hello",
        lambda read: (read_hello(read)[0], ["allowed.example"]),
    ),
    "never sees the secret": ("responses", "melra_executors.masking.spellings", lambda _: set()),
    "whole, but for stars": ("responses", "melra_executors.masking.Mask.rest", lambda _: b""),
    "whole, or says that it was cut": (
        "fetches",
        "melra_executors.fetching.inflated",
        lambda chunks: (each[1:] for each in inflated(chunks)),
    ),
    "every other setting stays": ("configs", "melra.clients.formats.document.Document.holding", holding_less),
    "comments stay": ("configs", "melra.clients.formats.document.Document.holding", holding_no_comment),
    "the same bytes back": ("configs", "melra.clients.records.Layout.restore", lambda _, text: text),
    "a changed entry never verifies": (
        "receipts",
        "melra.receipts.signing.TrustedKeys.check_and_encode",
        lambda _, document, *__: canonical(document),
    ),
    "entries need a head": (
        "receipts",
        "melra.receipts.checking.check_export",
        lambda *given, partial, note: check_export(*given, partial=True, note=note),
    ),
    "a task claims only": ("receipts", "melra.receipts.checking._check_outcome", lambda *_: None),
    "paths stay in the tree": ("settings", "melra.gate.file.Check.scripts", ["../a"]),
}


@pytest.mark.parametrize("promise", FAULTS)
def test_a_fault_in_the_product_is_found(promise):
    name, place, fault = FAULTS[promise]
    target, found = load(name), []
    with patch(place, fault):
        for data in target.seeds:
            try:
                target.check(data)
            except Finding as finding:
                if promise in str(finding):
                    return
                found.append(finding)
            except Exception as other:
                # Without its guard, the product may also simply crash.
                found.append(other)
    pytest.fail(f"No seed showed it. Found instead: {found}")


def test_more_inputs_reach_more_lines():
    target = load("hellos")
    lines, missed_by_one, outcomes = replay(target, target.seeds[:1])
    assert outcomes == {"passed on": 1}
    assert replay(target, target.seeds)[1] < missed_by_one < lines
