"""An index is written by commands, so reading one is bounded."""

import subprocess

from melra_executors import gitindex


def test_paths_that_share_their_start_count_in_full(tmp_path, monkeypatch):
    def git(*arguments, given=b""):
        subprocess.run(
            ["git", *arguments], cwd=tmp_path, input=given, check=True, env={"HOME": str(tmp_path)}
        )

    paths = [b"%s%02d" % (b"folder/" * 400, number) for number in range(100)]
    git("init", "--quiet", "--object-format=sha1")
    git("update-index", "--index-info", given=b"".join(b"100644 %s\t%s\n" % (b"1" * 40, p) for p in paths))
    git("update-index", "--index-version", "4")
    data, spelt_out = (tmp_path / ".git/index").read_bytes(), sum(map(len, paths))
    assert len(data) * 20 < spelt_out

    monkeypatch.setattr(gitindex, "MAX_BYTES", spelt_out)
    assert [entry.path for entry in gitindex.parse(data).entries] == paths
    monkeypatch.setattr(gitindex, "MAX_BYTES", spelt_out - 1)
    assert gitindex.parse(data) is None
