"""Records as the first release of the mesh stored them still read whole. Their token guards nothing."""

import json
from pathlib import Path

from melra.mesh.records import Activity, AgentLease, Answer, Controller, Handoff
from melra.mesh.tmux.judging import Sighting
from melra.mesh.verifying import Verification

KINDS = (Activity, AgentLease, Answer, Controller, Handoff, Sighting, Verification)


def test_every_field_of_every_kind_is_kept():
    by_name = {kind.stored_as: kind for kind in KINDS}
    stored = list(
        map(json.loads, Path(__file__).with_name("released_records.jsonl").read_text().splitlines())
    )
    assert {name for name, _ in stored} == set(by_name)
    for name, document in stored:
        read = json.loads(by_name[name].model_validate_json(json.dumps(document)).to_text())
        assert {field: read.get(field) for field in document} == document
