"""The overlay layer between the workspace and a command, in which hidden paths are whiteouts."""

from __future__ import annotations

import os
import stat


def over(source: str, mask: str, hidden: list[str], replaced: dict[str, bytes]) -> str:
    """Returns an overlay's lower layers. `replaced` are files that are shown with other content."""
    if not (hidden or replaced):
        return source
    # One whose folder has gone since it was found would bring that folder back.
    hidden = [path for path in hidden if os.path.isdir(f"{source}/{os.path.dirname(path)}")]
    # An index in a hidden Git folder is not shown at all.
    replaced = {
        path: content
        for path, content in replaced.items()
        if not any(path.startswith(f"{each}/") for each in hidden)
    }
    parts = [path.split("/") for path in (*hidden, *replaced)]
    folders = sorted({"/".join(names[:depth]) for names in parts for depth in range(len(names))})
    found = {folder: os.lstat(f"{source}/{folder}") for folder in folders}
    os.mkdir(mask)
    for folder in folders:
        os.makedirs(f"{mask}/{folder}", exist_ok=True)
    for path in hidden:
        os.mknod(f"{mask}/{path}", stat.S_IFCHR, 0)
    for path, content in replaced.items():
        with open(f"{mask}/{path}", "xb") as copy:
            copy.write(content)
        found[path] = os.lstat(f"{source}/{path}")
    # The overlay shows these in place of the real ones, and Git weighs its index by its time.
    for path, status in found.items():
        os.chmod(f"{mask}/{path}", status.st_mode & 0o777)
        os.utime(f"{mask}/{path}", ns=(status.st_atime_ns, status.st_mtime_ns))
    return f"{mask}:{source}"
