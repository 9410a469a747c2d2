import base64
import os
import struct

import pytest

from melra.contract.errors import MelraError
from melra.serve import images
from melra.store import pictures
from melra.store.pictures import Pictures


def png(width=4, height=3, padding=0):
    return b"\x89PNG\r\n\x1a\n\x00\x00\x00\x0dIHDR" + struct.pack(">II", width, height) + bytes(padding)


@pytest.fixture
def kept(tmp_path):
    return Pictures(tmp_path / "home" / "workspaces" / "one")


def test_a_picture_is_its_owners_alone(kept):
    facts = kept.keep("a", png())
    assert (facts["width"], facts["height"], facts["size"]) == (4, 3, 24)
    assert os.stat(facts["path"]).st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("sent", "code"),
    [
        (b"<html>", "screenshot_invalid"),
        (png()[:20], "screenshot_invalid"),
        (png(padding=77), "screenshot_too_large"),
    ],
)
def test_what_is_no_picture_or_too_large_is_refused(kept, monkeypatch, sent, code):
    monkeypatch.setattr(pictures, "MAX_PICTURE_BYTES", 100)
    kept.keep("fits", png(padding=76))
    with pytest.raises(MelraError) as refusal:
        kept.keep("a", sent)
    assert refusal.value.code == code


@pytest.mark.parametrize(("limit", "value"), [("MAX_KEPT", 3), ("MAX_KEPT_BYTES", 3 * 24)])
def test_the_oldest_make_room(kept, monkeypatch, limit, value):
    monkeypatch.setattr(pictures, limit, value)
    digests = {}
    for second, name in enumerate("edcba"):
        facts = kept.keep(name, png())
        os.utime(facts["path"], (second, second))
        digests[name] = facts["sha256"]
    assert [name for name, digest in digests.items() if kept.find(name, digest)] == ["c", "b", "a"]


def test_each_shape_of_result_is_followed_by_its_image(kept):
    facts = kept.keep("a", png())
    for result in (
        {"taskId": "a", "result": facts},
        {"task": {"id": "a"}, "output": facts},
        {"id": "a", "result": facts},
    ):
        [image] = images.images_of(result, kept)
        assert (image.mime_type, base64.b64decode(image.data)) == ("image/png", png())
    assert images.images_of({"taskId": "a", "result": {"content": "text"}}, kept) == []


def test_a_picture_that_is_not_the_receipts_is_not_shown(kept):
    facts = kept.keep("a", png())
    kept.keep("a", png(width=5))
    [note] = images.images_of({"taskId": "a", "result": facts}, kept)
    assert "no longer kept" in note.text


@pytest.mark.parametrize(
    ("picture", "kind"),
    [(png(height=8000), "image"), (png(height=8001), "text"), (png(padding=images.MAX_SHOWN_BYTES), "text")],
    ids=["fits", "too tall", "too heavy"],
)
def test_an_image_that_a_model_would_refuse_is_not_sent(kept, picture, kind):
    [block] = images.images_of({"taskId": "a", "result": kept.keep("a", picture)}, kept)
    assert block.type == kind
