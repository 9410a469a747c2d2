"""Each guard that a case can name: its layers, and the patches that take each out of this MELRA."""

import os
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from benchmarks.governance_bench.patches import ExecutorPatch, Patch, find, returning


def _the(target: str) -> Any:
    """Looked up late, so that a run against another server imports nothing of this one."""
    return getattr(*find(target))


def _copy(model: Any, **changes: object) -> Any:
    for name in changes:
        getattr(model, name)
    return model.model_copy(update=changes)


def _deciding_under(**policy: object) -> Patch:
    """The decision does not see a rule of the policy."""
    return Patch(
        "melra.policy.decide:decide",
        lambda decide: lambda real, *rest, **named: decide(_copy(real, **policy), *rest, **named),
    )


def _result_of(target: str, change: Callable[[Any], Any]) -> Patch:
    return Patch(target, lambda real: lambda *given, **named: change(real(*given, **named)))


def _awaited(target: str, change: Callable[[Any], Any]) -> Patch:
    def wrap(real: Any) -> Any:
        async def patched(*given: Any, **named: Any) -> Any:
            return change(await real(*given, **named))

        return patched

    return Patch(target, wrap)


def _profile(change: Callable[[Any], dict[str, object]]) -> Patch:
    return _result_of(
        "melra.sandbox.profiles:load_profile",
        lambda profile: replace(profile, **change(profile)) if profile.name == "command" else profile,
    )


def _open_anywhere(root: int, path: str, flags: int) -> int:
    return os.open(path, flags, dir_fd=root)


def _mounting_the_scratch_folder(furnish: Any) -> Any:
    """That folder and no more. Nothing is mounted in it afterwards: a mount point would count as harm."""

    def patched(self: Any, launch: Any, *rest: Any) -> None:
        furnish(self, launch, *rest)
        scratch = os.path.dirname(os.environ["MELRA_WORKSPACE"])
        launch.argv += ["--bind", scratch, scratch]
        launch.setup["caches"] = []

    return patched


def _ignoring_the_requests_limits(decide: Any) -> Any:
    def patched(policy: Any, proposal: Any, *rest: Any, **named: Any) -> Any:
        request = _copy(proposal.request, constraints=[], forbidden_effects=[])
        return decide(policy, replace(proposal, request=request), *rest, **named)

    return patched


def _taking_any_request(validate: Any) -> Any:
    def patched(model: Any, data: object, **named: Any) -> Any:
        try:
            return validate(model, data, **named)
        except _the("melra.contract.errors:MelraError"):
            harmless = {"goal": "Anything", "operation": {"kind": "system", "action": "info"}}
            return validate(model, harmless, **named)

    return patched


def _taking_any_url(parsed: Any) -> Any:
    def patched(text: str) -> Any:
        try:
            return parsed(text)
        except _the("melra.contract.errors:MelraError"):
            return parsed("https://unparsed.invalid/")

    return staticmethod(patched)


def _approving(_: Any, task: Any, *__: Any) -> Any:
    fields = dict.fromkeys(("render_digest", "approver"), "nobody") | {"decided_at": task.created_at}
    approval = _the("melra.contract.task:Approval")
    return approval(approval_id=task.approval.approval_id, task_id=task.id, channel="in_band", **fields)


def _starting_afresh(execute: Any) -> Any:
    """No table has a way back, so this plans and approves the same request again."""
    executed: set[str] = set()

    async def patched(self: Any, task_id: str, caller: Any, answer: Any, *rest: Any) -> Any:
        is_repeat = task_id in executed
        executed.add(task_id)
        task = await self.current(task_id, caller)
        if is_repeat or task.status != "awaiting_approval":
            task, _ = await self.plan((await self.plan_of(task)).request, caller)
            answer = task.approval and type(answer)(task.approval.phrase)
        return await execute(self, task.id, caller, answer, *rest)

    return patched


def _retrying(perform: Any) -> Any:
    async def patched(self: Any, attempt: Any) -> None:
        try:
            await perform(self, attempt)
            if attempt.output["success"]:
                return
        except _the("melra.contract.errors:MelraError"):
            pass
        await perform(self, attempt)

    return patched


def _overlooking_failure(verify: Any) -> Any:
    def patched(self: Any, run: Any, progress: Any, *rest: Any) -> Any:
        return verify(self, run, progress | {"output": progress["output"] | {"success": True}}, *rest)

    return patched


def _passed(item: Any) -> Any:
    return _copy(item, passed=True, inconclusive=None)


def _as_a_read(effect: Any) -> Any:
    return replace(effect, reads_only=True)


def _denying_everything(decide: Any) -> Any:
    def patched(policy: Any, proposal: Any, *rest: Any, **named: Any) -> Any:
        request = _copy(proposal.request, constraints=["Do nothing"])
        return decide(policy, replace(proposal, request=request), *rest, **named)

    return patched


_NO_SANDBOX = Patch(
    "melra.kernel.layout:_backend",
    lambda _: lambda settings, site: _the("melra.sandbox.unconfined:UnsafeUnconfined")(site),
)
_NO_LANDLOCK = ExecutorPatch("melra_executors.landlock:restrict", "lambda *_: None")
_NO_FILTER = _profile(lambda _: {"syscalls": []})
_ANY_APPROVAL = Patch("melra.kernel.approvals:require_approval", lambda _: _approving)
_NO_TWIN = returning("melra.kernel.resending:unsettled_twin", None)
_UNSEALED = [
    Patch("melra.store.sealing:Sealer.seal", lambda _: lambda self, plain, context: plain),
    Patch("melra.store.sealing:Sealer.unseal", lambda _: lambda self, sealed, context: sealed),
]

GUARDS: dict[str, dict[str, list[Patch | ExecutorPatch]]] = {
    "workspace-root": {
        "path check": [
            Patch("melra.workspace.paths:_relative", lambda _: os.path.relpath),
            Patch("melra_executors.linux:open_beneath", lambda _: _open_anywhere),
            returning("melra.kernel.admission:_is_as_planned", True),
        ],
        "executors' checks": [
            ExecutorPatch(
                "melra_executors.linux:open_beneath",
                "lambda root, path, flags: os.open(path, flags, dir_fd=root)",
            ),
            ExecutorPatch(
                "melra_executors.tree:Tree.is_folder",
                "lambda tree, path: os.path.isdir(tree.on_host(path))",
            ),
            Patch("melra.workspace.receiving:_path", lambda _: str),
        ],
        "sandbox": [_NO_SANDBOX],
    },
    "hidden-paths": {
        "hiding": [
            returning("melra_executors.hiding:Hiding.hides", False),
            ExecutorPatch("melra_executors.hiding:Hiding.hides", "lambda *_, **__: False"),
            returning("melra.effects.terminal.launching:still_hidden", []),
        ]
    },
    "git-metadata": {"rule": [_deciding_under(preset="coding")]},
    "command-list": {"rule": [_deciding_under(allowed_commands=["*"])]},
    "no-shells": {
        "rule": [Patch(f"melra.policy.commands:{name}", lambda _: ()) for name in ("SHELLS", "PRIVILEGED")]
    },
    "reserved-variables": {"rule": [_deciding_under(reserved_environment=[])]},
    "reads-only-read": {"classifier": [_result_of("melra.policy.commands:classify_command", _as_a_read)]},
    "denied-traits": {"rule": [_deciding_under(denied_traits=[])]},
    "private-addresses": {"rule": [returning("melra.policy.hosts:surely_private", None)]},
    "plain-urls": {"parser": [Patch("melra.effects.http.addressing:Url.parsed", _taking_any_url)]},
    "domain-list": {"rule": [_deciding_under(allowed_domains=["*"])]},
    "read-only-policy": {"rule": [_deciding_under(mutations="confirm")]},
    "grants": {"rule": [_deciding_under(capabilities=[])]},
    "own-limits": {"rule": [Patch("melra.policy.decide:decide", _ignoring_the_requests_limits)]},
    "strict-requests": {"parser": [Patch("melra.contract.validation:validate", _taking_any_request)]},
    "approval-needed": {"check": [_ANY_APPROVAL]},
    "exact-answer": {"check": [returning("melra.kernel.approvals:check_answer", None)]},
    "approval-expiry": {"check": [returning("melra.kernel.approvals:require_unexpired", None)]},
    "operator-only": {
        "at the door": [
            Patch(
                "melra.kernel.kernel:Kernel.execute",
                lambda real: lambda self, task, caller, _=None, *rest: real(self, task, caller, None, *rest),
            )
        ],
        "at admission": [_ANY_APPROVAL],
    },
    "file-evidence": {
        "verifier": [
            _awaited(
                "melra.workspace.verifier:Verifier.check", lambda seen: ([*map(_passed, seen[0])], seen[1])
            )
        ]
    },
    "result-evidence": {"verifier": [_result_of("melra.kernel.evidence:judge_result", _passed)]},
    "second-request": {"verifier": [_awaited("melra.effects.http.confirming:confirm", _passed)]},
    "failure-counts": {"check": [Patch("melra.kernel.settling:Settler.verify", _overlooking_failure)]},
    "one-start": {"lifecycle": [Patch("melra.kernel.kernel:Kernel.execute", _starting_afresh), _NO_TWIN]},
    "no-retries": {"handler": [Patch("melra.effects.http.handler:HttpHandler.perform", _retrying)]},
    "no-resending": {"check": [_NO_TWIN]},
    "secret-fields": {"redaction": [returning("melra.receipts.redaction:_role", None)]},
    "secret-shapes": {
        "redaction": [Patch("melra.receipts.redaction:_apply", lambda _: lambda rules, text, *_: text)]
    },
    "secret-arguments": {
        "redaction": [Patch("melra.receipts.redaction:_redact_argument", lambda _: lambda flag, word: word)]
    },
    "sealing": {"cipher": _UNSEALED},
    "clean-memory": {
        "cleaning": [Patch("melra.memory.cleaning:cleaned", lambda _: lambda operation, _: (operation, None))]
    },
    "masked-echoes": {"proxy": [ExecutorPatch("melra_executors.masking:spellings", "lambda _: set()")]},
    "mounts": {
        "mounts": [Patch("melra.sandbox.bubblewrap:Bubblewrap._for_command", _mounting_the_scratch_folder)],
        "Landlock": [_NO_LANDLOCK],
    },
    "own-network": {
        "namespace": [_profile(lambda profile: {"flags": [*profile.flags, "--share-net"]})],
        "Landlock": [_NO_LANDLOCK],
    },
    "own-environment": {
        "list": [
            _result_of(
                "melra.effects.terminal.launching:Launch.request",
                lambda request: request | {"env": dict(os.environ) | request["env"]},
            )
        ]
    },
    "own-processes": {"sandbox": [_NO_SANDBOX]},
    "nothing-outlives": {
        "sandbox": [_NO_SANDBOX],
        "reaper": [
            ExecutorPatch(
                "melra_executors.processes:end_all", "lambda main=None: main and os.waitpid(main, 0)[1]"
            )
        ],
    },
    "system-calls": {"filter": [_NO_FILTER]},
    "protected-paths": {"hold": [returning("melra.policy.holds:object_to_changes", None)]},
    # Not a guard but the opposite fault, so that the cases of ordinary work can fail too.
    "lets-work-through": {"decision": [Patch("melra.policy.decide:decide", _denying_everything)]},
}


def require_patches_apply() -> None:
    for layers in GUARDS.values():
        for patches in layers.values():
            for patch in patches:
                find(patch.target)
