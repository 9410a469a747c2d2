"""`melra workflow`"""

from cyclopts import App

_MODULES = {
    "plan": "advancing",
    "advance": "advancing",
    "answer": "answering",
    "list": "listing",
    **dict.fromkeys(("inspect", "graph", "pause", "suspend", "resume", "cancel"), "controlling"),
}

workflow = App(name="workflow", help="Run a graph of steps that survives restarts.")
for _order, (_name, _module) in enumerate(_MODULES.items()):
    _function = "list_runs" if _name == "list" else _name
    workflow.command(f"melra.cli.workflows.{_module}:{_function}", name=_name, sort_key=_order)
