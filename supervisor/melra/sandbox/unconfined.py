"""The backend `none`: the same executors as plain processes, with no sandbox at all."""

from pathlib import Path

from melra.contract.errors import MelraError
from melra.sandbox.backend import ENTRY, Kind, Launch, Site, start_failed
from melra.sandbox.profiles import Profile
from melra.sandbox.runtime import executor_code, interpreter, python_arguments


class UnsafeUnconfined:
    name = "none"
    confines = False

    def __init__(self, site: Site) -> None:
        self._site = site

    def launch(self, kind: Kind, profile: Profile, layers: Path) -> Launch:
        site = self._site
        launch = Launch(setup={"root": str(site.workspace), "layers": str(layers), "linked": None})
        launch.setup["ripgrep"] = site.ripgrep and str(site.ripgrep)
        code = f"/proc/self/fd/{launch.passing(executor_code(with_h11=kind == 'proxy'))}"
        launch.argv = [interpreter(), *python_arguments(code, ENTRY[kind])]
        return launch

    def sweep(self) -> None:
        pass

    def explain(self, stderr: str) -> MelraError:
        return start_failed(stderr)
