import base64
import errno
import multiprocessing
import os
import shutil
import stat

import pytest

from melra.contract.errors import MelraError
from melra.store.keys import open_keys, trusted_keys
from melra.store.sealing import Sealer

pytestmark = pytest.mark.sqlite

FILES = ["payload.key", "keys/host-id", "keys/signing.pem", "keys/public/*.pem"]


@pytest.fixture
def home(tmp_path):
    open_keys(tmp_path / "home", {}, create=True)
    assert open_keys(tmp_path / "home", {}, create=False).host_id
    return tmp_path / "home"


def code_of(function, *arguments, **options):
    with pytest.raises(MelraError) as caught:
        function(*arguments, **options)
    return caught.value.code


def contents(home):
    return {path: path.read_bytes() for path in home.rglob("*") if path.is_file()}


def test_keys_are_made_once_and_kept_private(home):
    before = contents(home)
    first, second = open_keys(home, {}, create=True), open_keys(home, {}, create=False)
    assert contents(home) == before
    assert (first.host_id, [first.signer.key_id]) == (second.host_id, second.trusted.key_ids)
    assert second.sealer.unseal(first.sealer.seal(b"x", "task"), "task") == b"x"
    for path in [home, *home.rglob("*")]:
        assert stat.S_IMODE(path.stat().st_mode) == (0o700 if path.is_dir() else 0o600)


def test_racing_processes_end_with_the_same_keys(tmp_path):
    context = multiprocessing.get_context("fork")
    barrier, results = context.Barrier(20), context.Queue()

    def race():
        barrier.wait()
        keys = open_keys(tmp_path / "a" / "home", {}, create=True)
        results.put((keys.host_id, keys.signer.key_id, keys.sealer.seal(b"x", "task")))

    processes = [context.Process(target=race) for _ in range(20)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    assert [process.exitcode for process in processes] == [0] * 20

    keys = open_keys(tmp_path / "a" / "home", {}, create=False)
    for _ in processes:
        host_id, key_id, sealed = results.get()
        assert (host_id, [key_id]) == (keys.host_id, keys.trusted.key_ids)
        assert keys.sealer.unseal(sealed, "task") == b"x"
    assert len(contents(tmp_path)) == len(FILES)


@pytest.mark.parametrize("name", FILES)
def test_a_lost_key_is_not_replaced(home, name):
    next(home.glob(name)).unlink()
    before = contents(home)
    assert code_of(open_keys, home, {}, create=False) == "key_missing"
    assert contents(home) == before


def make_link(path):
    path.symlink_to(path.rename(path.with_name("moved")))


def make_fifo(path):
    path.unlink()
    os.mkfifo(path, 0o600)


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize(
    ("spoil", "code"),
    [
        (make_link, "key_not_regular"),
        (make_fifo, "key_not_regular"),
        (lambda path: path.chmod(0o620), "key_too_open"),
        (lambda path: path.write_bytes(b""), "key_damaged"),
        (lambda path: path.write_bytes(path.read_bytes()[:30] + b"\xff"), "key_damaged"),
    ],
)
def test_an_unsafe_or_damaged_file_is_refused(home, name, spoil, code):
    spoil(next(home.glob(name)))
    assert code_of(open_keys, home, {}, create=True) == code


@pytest.mark.parametrize("name", ["payload.key", "keys/signing.pem", "keys", "keys/public"])
def test_others_may_not_even_read_secrets(home, name):
    (home / name).chmod(0o740)
    assert code_of(open_keys, home, {}, create=False) == "key_too_open"


def test_a_home_that_is_a_file_is_explained(tmp_path):
    (tmp_path / "home").touch()
    assert code_of(open_keys, tmp_path / "home", {}, create=True) == "key_storage_failed"


@pytest.mark.parametrize("call", ["fsync", "link"])
def test_a_full_disk_at_any_step_leaves_no_half_written_key(tmp_path, monkeypatch, call):
    real, remaining = getattr(os, call), 0

    def fill_up(*arguments):
        nonlocal remaining
        remaining -= 1
        if remaining < 0:
            raise OSError(errno.ENOSPC, "No space left on device")
        return real(*arguments)

    for allowed in range(100):
        home, remaining = tmp_path / str(allowed), allowed
        with monkeypatch.context() as patch:
            patch.setattr(os, call, fill_up)
            try:
                open_keys(home, {}, create=True)
                break
            except MelraError as error:
                assert error.code == "key_storage_failed"
        open_keys(home, {}, create=True)
        assert len(contents(home)) == len(FILES)
    assert len(FILES) <= allowed < 99


def test_old_signatures_verify_after_a_rotation(home, tmp_path):
    old = open_keys(home, {}, create=False).signer.sign({"a": 1})
    new = open_keys(tmp_path / "new", {}, create=True).signer
    shutil.copy(tmp_path / "new/keys/signing.pem", home / "keys")
    assert code_of(open_keys, home, {}, create=False) == "key_missing"

    shutil.copy(tmp_path / f"new/keys/public/{new.key_id}.pem", home / "keys/public")
    keys = open_keys(home, {}, create=False)
    keys.trusted.check(old)
    assert (keys.signer.key_id, len(keys.trusted.key_ids)) == (new.key_id, 2)


def test_trusted_keys_need_no_private_key(home, tmp_path):
    key_id = open_keys(home, {}, create=False).signer.key_id
    (home / "keys/signing.pem").unlink()
    (home / "payload.key").unlink()
    assert trusted_keys(home).key_ids == [key_id]
    assert code_of(trusted_keys, tmp_path / "nowhere") == "key_missing"


@pytest.mark.parametrize("ending", ["", "=", "=\n"])
def test_the_environments_payload_key_is_used_and_never_written(tmp_path, ending):
    key = bytes(range(224, 256))
    text = base64.urlsafe_b64encode(key).decode().rstrip("=")
    keys = open_keys(tmp_path, {"MELRA_PAYLOAD_KEY": text + ending}, create=True)
    assert keys.sealer.unseal(Sealer(key).seal(b"x", "task"), "task") == b"x"
    assert not (tmp_path / "payload.key").exists()
    for wrong in (text[1:], text + "A", "+" + text[1:]):
        assert (
            code_of(open_keys, tmp_path, {"MELRA_PAYLOAD_KEY": wrong}, create=True) == "payload_key_invalid"
        )


def test_a_wrong_key_is_told_from_damage():
    sealer = Sealer(bytes(32))
    sealed = sealer.seal(b"plain words", "task")
    assert sealer.unseal(sealed, "task") == b"plain words"
    assert b"plain" not in sealed
    assert sealed != sealer.seal(b"plain words", "task")

    assert code_of(Sealer(b"\1" * 32).unseal, sealed, "task") == "payload_key_mismatch"
    assert code_of(sealer.unseal, sealed, "another task") == "payload_corrupt"
    for index in range(len(sealed)):
        flipped = sealed[:index] + bytes([sealed[index] ^ 1]) + sealed[index + 1 :]
        assert code_of(sealer.unseal, flipped, "task") == "payload_corrupt"
        assert code_of(sealer.unseal, sealed[:index], "task") == "payload_corrupt"
