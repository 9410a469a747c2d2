"""`melra gate`"""

from cyclopts import App

gate = App(name="gate", help="Prove that a commit passed checks that it could not rewrite.")
for _order, _name in enumerate(("init", "run", "sign", "check")):
    gate.command(f"melra.cli.gating.{_name}:{_name}", name=_name, sort_key=_order)
