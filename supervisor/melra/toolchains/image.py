"""What a command is given when its programs come from a container's image, and none from the host."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from melra.sandbox.backend import PRIVATE_HOME, Cache, Furnishings
from melra.toolchains import settings
from melra.toolchains.finding import PASSED_ON, Toolchains
from melra.toolchains.layouts import layouts, located
from melra.toolchains.showing import SYSTEM


class ImageToolchains(Toolchains):
    """Only the executor can see the image. It adds the image's variables, PATH among them."""

    def require(self, command: str, cwd: str) -> None:
        pass

    def executable(self, command: str) -> str:
        return command


def image_toolchains(
    host: Mapping[str, str], workspace: Path, git_folder: Path, listed: Sequence[Path]
) -> Toolchains:
    # The others choose among the host's compilers and versions.
    identity = [name for name in layouts()["passedOn"] if name.startswith("GIT_") or name == "EMAIL"]
    environment = {name: host[name] for name in (*PASSED_ON, *identity) if name in host}
    environment |= {rule["name"]: rule["value"] for rule in layouts()["set"]}
    # An image's own CARGO_HOME is read-only, and cargo must write there.
    environment |= {"HOME": PRIVATE_HOME, "CARGO_HOME": f"{PRIVATE_HOME}/.cargo"}
    caches = []
    for layout in layouts()["caches"]:
        target = located(environment, layout["at"]) or Path(PRIVATE_HOME, layout["at"])
        caches.append(Cache(layout["name"], str(target), None))
        environment |= {layout["variable"]: str(target)} if "variable" in layout else {}
    git_files = settings.git_files(host, git_folder)
    files = {f"{PRIVATE_HOME}/{name}": data for name, data in git_files.items() if data}
    furnishings = Furnishings(files=files, caches=tuple(caches))
    return ImageToolchains(environment, furnishings, (*SYSTEM, workspace, *listed), "", located(host, "~"))
