"""Say which paths nearly match one that is not there. Only names are looked at."""

import difflib
import posixpath
from collections import deque
from contextlib import suppress
from itertools import islice

from melra_executors.changes import DIRECTORY, child
from melra_executors.failure import printable
from melra_executors.hiding import Hiding
from melra_executors.tree import Tree

_MAX_NAMES = 5000
_MAX_SUGGESTIONS = 3
_NOT_SEARCHED = frozenset({".git", "node_modules", ".venv", "__pycache__", "target"})


def near_paths(tree: Tree, hiding: Hiding, path: str, reserved: list[str]) -> list[str]:
    """Those of a like spelling, with another extension, or with the same name in another folder."""
    name, spelt = posixpath.basename(path).lower(), path.lower()
    stem = posixpath.splitext(spelt)[0]
    scored = []
    # Its own folder first, in case the workspace has more names than are looked at.
    waiting, seen, budget = deque([tree.nearest_folder(path), "."]), set(reserved), _MAX_NAMES
    while waiting and budget > 0:
        if (folder := waiting.popleft()) in seen:
            continue
        seen.add(folder)
        # The folders that both lie in are left out, or in a deep one every name would seem alike.
        shared = posixpath.commonprefix([f"{folder}/".lower(), spelt]).rfind("/") + 1
        by_spelling = difflib.SequenceMatcher(b=spelt[shared:])
        with suppress(OSError):
            for each, kind in islice(tree.names(folder), budget):
                budget -= 1
                found = child(folder, each)
                if found in reserved or hiding.hides(found, folder=kind == DIRECTORY):
                    continue
                if kind == DIRECTORY and each not in _NOT_SEARCHED:
                    waiting.append(found)
                by_spelling.set_seq1(found.lower()[shared:])
                same_name = each.lower() == name or posixpath.splitext(found.lower())[0] == stem
                if kind == DIRECTORY and path.startswith(f"{found}/"):
                    continue
                if same_name or (by_spelling.real_quick_ratio() >= 0.8 and by_spelling.quick_ratio() >= 0.8):
                    likeness = by_spelling.ratio() if len(found) - shared < 200 else 0
                    if same_name or likeness >= 0.8:
                        scored.append((-likeness - same_name / 4, found))
    return [printable(found) for _, found in sorted(scored)[:_MAX_SUGGESTIONS] if found != path]
