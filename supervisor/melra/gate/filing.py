"""Write what came of a run into its folder."""

import json
from pathlib import Path

from melra.contract.canonical import JsonObject, canonical
from melra.contract.errors import MelraError
from melra.gate import reports, saving
from melra.gate.envelope import Envelope
from melra.gate.results import GateResult
from melra.gate.running import Finished
from melra.gate.statement import statement_of
from melra.receipts.signing import Signer

EXIT_CODES = {"passed": 0, "error": 1, "failed": 2, "invalidated": 3}


def file_run(folder: Path, run: Finished, signer: Signer | None) -> JsonObject:
    """Gives the statement that it attests."""
    statement = statement_of(run.result)
    envelope = Envelope.around(statement)
    envelope = envelope.signed_by(signer) if signer else envelope
    file_reports(folder, run.result)
    saving.save(folder / saving.RECEIPTS, b"".join(canonical(each) + b"\n" for each in run.receipts))
    saving.save(folder / saving.ATTESTATION, json.dumps(envelope.to_json(), indent=2).encode() + b"\n")
    return statement


def file_reports(folder: Path, outcome: GateResult | MelraError) -> None:
    saving.save(folder / saving.JUNIT, reports.junit(outcome))
    saving.save(folder / saving.SUMMARY, reports.summary(outcome).encode())
