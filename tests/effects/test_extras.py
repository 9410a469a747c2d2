from melra.effects.extras import lacking


def test_all_that_is_missing_is_named_with_its_install_command():
    assert lacking("x_unavailable", "browser", ["json"]) is None
    refusal = lacking("x_unavailable", "browser", ["json", "no_such_module"], ["chromium"])
    assert refusal.code == "x_unavailable"
    assert "'.[browser]'" in refusal.fix
    assert "apt install chromium" in refusal.fix
    assert "uv tool" not in lacking("x_unavailable", "browser", ["json"], ["chromium"]).fix
