"""A result that tells of a screenshot is followed by the image itself."""

import base64

import mcp_types as types

from melra.contract.canonical import JsonObject
from melra.store.pictures import PNG, Pictures

# Models' APIs refuse a whole conversation that holds one image past 5 MB in base64, or past 8,000 pixels.
MAX_SHOWN_BYTES = 3_700_000
MAX_SHOWN_PIXELS = 8_000


def images_of(result: JsonObject, pictures: Pictures) -> list[types.ContentBlock]:
    """`result` is that of any tool: one that is about a task has checked that it is the caller's."""
    output = result.get("output") or result.get("result")
    if not (isinstance(output, dict) and output.get("mimeType") == PNG):
        return []
    task_id = result.get("taskId") or result.get("task", result)["id"]
    if (picture := pictures.find(task_id, output["sha256"])) is None:
        return [types.TextContent(text="The screenshot is no longer kept. Take another.")]
    if len(picture.png) > MAX_SHOWN_BYTES or max(picture.size) > MAX_SHOWN_PIXELS:
        return [types.TextContent(text="The screenshot is saved, and too large to show. Take a smaller one.")]
    return [types.ImageContent(data=base64.b64encode(picture.png).decode(), mime_type=PNG)]
