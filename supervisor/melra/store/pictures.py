"""Screenshots, which are too large for a receipt: it holds their digest, and the newest are kept as files."""

import hashlib
import os
import struct
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from melra.contract.canonical import JsonObject
from melra.contract.errors import MelraError
from melra.store.home import make_workspace_folder

PNG = "image/png"
MAX_PICTURE_BYTES = 32 << 20
MAX_KEPT = 500
MAX_KEPT_BYTES = 256 << 20

# The signature, and then the length and name of the chunk that holds the size.
_PNG_START = b"\x89PNG\r\n\x1a\n\x00\x00\x00\x0dIHDR"
_SIZE = struct.Struct(">II")


@dataclass(frozen=True)
class Picture:
    png: bytes

    @property
    def is_png(self) -> bool:
        return self.png.startswith(_PNG_START) and len(self.png) >= len(_PNG_START) + _SIZE.size

    @property
    def size(self) -> tuple[int, int]:
        width, height = _SIZE.unpack_from(self.png, len(_PNG_START))
        return width, height


class Pictures:
    """One workspace's, by task."""

    def __init__(self, workspace_folder: Path) -> None:
        self._folder = workspace_folder / "artifacts"

    def keep(self, task_id: str, png: bytes) -> JsonObject:
        """Returns the fields that belong in the task's output."""
        picture, path = Picture(png), self._path(task_id)
        if len(png) > MAX_PICTURE_BYTES:
            cause = f"The screenshot has {len(png):,} bytes, and the limit is {MAX_PICTURE_BYTES:,}."
            raise MelraError("screenshot_too_large", cause, "Take one of a smaller part.")
        if not picture.is_png:
            raise MelraError("screenshot_invalid", "What the sandbox sent is no PNG.", "Take it again.")
        try:
            make_workspace_folder(self._folder.parent)
            self._folder.mkdir(0o700, exist_ok=True)
            self._make_room(len(png))
            with open(path, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
                file.write(png)
        except OSError as error:
            with suppress(OSError):
                path.unlink()
            cause = f"The screenshot could not be saved in {self._folder}: {error.strerror}."
            raise MelraError("screenshot_not_saved", cause, "Mend that, and take it again.") from None
        width, height = picture.size
        facts = {"path": str(path), "size": len(png), "sha256": hashlib.sha256(png).hexdigest()}
        return facts | {"mimeType": PNG, "width": width, "height": height}

    def find(self, task_id: str, sha256: str) -> Picture | None:
        """Only if it is still the one that the task's receipt names."""
        try:
            with self._path(task_id).open("rb") as file:
                png = file.read(MAX_PICTURE_BYTES)
        except OSError:
            return None
        return Picture(png) if hashlib.sha256(png).hexdigest() == sha256 else None

    def _path(self, task_id: str) -> Path:
        return self._folder / f"{task_id}.png"

    def _make_room(self, needed_bytes: int) -> None:
        kept = []
        for path in self._folder.glob("*.png"):
            # Another supervisor may be making room too.
            with suppress(FileNotFoundError):
                status = path.stat()
                kept.append((status.st_mtime_ns, status.st_size, path))
        total_bytes = needed_bytes
        for count, (_, size, path) in enumerate(sorted(kept, reverse=True), start=2):
            total_bytes += size
            if count > MAX_KEPT or total_bytes > MAX_KEPT_BYTES:
                path.unlink(missing_ok=True)
