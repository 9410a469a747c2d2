"""The settings that tools need go in, and the secrets in the same files do not."""

import tomllib
from xml.etree import ElementTree

import pytest

from melra.toolchains.settings import public

SECRET_URL = "https://me:TOKEN-url@packages.invalid/path?key=TOKEN-query"
URL = "https://packages.invalid/path"
COMMIT = "git commit -q --allow-empty -m x && git log -1 --format='%an <%ae>'"


async def test_a_commit_carries_the_users_name_and_git_gets_no_secret(user, site):
    site.git("init")
    user.put(
        ".gitconfig",
        '[user]\nname = "Zoë \\"Z\\" Doe"\nemail = home@example.com\nsigningKey = TOKEN-key\n'
        "[commit]\ngpgSign = true\n[github]\ntoken = TOKEN-github\n"
        f'[url "{SECRET_URL}"]\ninsteadOf = x\n[http]\nextraHeader = TOKEN-header\n'
        f'[includeIf "gitdir:{site.workspace}/"]\npath = work\n[includeIf "gitdir:~/other/"]\npath = other\n',
    )
    user.put("work", "[user]\nemail = work@example.com\n")
    user.put("other", "[user]\nemail = other@example.com\n")
    assert await user.inside(COMMIT) == 'Zoë "Z" Doe <work@example.com>\n'
    assert site.git("log", "--format=%ae") == "work@example.com\n"
    assert await user.tokens_in_sight() == []


@pytest.mark.parametrize("place", [".config/git/config", "system"])
async def test_the_name_is_found_wherever_git_keeps_it(user, site, place):
    user.outside("git init")
    user.variables["GIT_CONFIG_SYSTEM"] = str(user.home / "system")
    user.put(place, "[user]\nname = Zed\nemail = zed@example.com\n")
    assert await user.inside(COMMIT) == "Zed <zed@example.com>\n"


@pytest.mark.parametrize(("value", "name"), [("1", ""), ("true", ""), ("0", "Zed\n"), ("False", "Zed\n")])
async def test_the_systems_settings_are_left_out_only_when_git_would_leave_them(user, value, name):
    user.variables |= {"GIT_CONFIG_SYSTEM": str(user.home / "system"), "GIT_CONFIG_NOSYSTEM": value}
    user.put("system", "[user]\nname = Zed\n")
    assert await user.inside("git config user.name || true") == name


async def test_what_the_user_always_ignores_is_not_committed(user, site):
    site.git("init")
    user.put(".config/git/ignore", "*.swp\n")
    assert await user.inside("touch a a.swp; git status --short") == "?? a\n"


async def test_npm_gets_its_registries(equipped):
    lines = [f'registry="{SECRET_URL}"', "//packages.invalid/:_authToken=TOKEN-npm", "legacy-peer-deps=true"]
    equipped.put(".npmrc", "\r\n".join(lines))
    equipped.variables |= {"npm_config_@my:registry": SECRET_URL, "NPM_CONFIG__AUTH": "TOKEN-variable"}
    said = (await equipped.inside("cat ~/.npmrc; env | grep TOKEN || true")).split()
    assert said[:3] == [f"registry={URL}", "legacy-peer-deps=true", f"@my:registry={URL}"]
    assert "TOKEN" not in "".join(said)


async def test_npms_variables_are_read_as_npm_reads_them(equipped):
    equipped.put(".npmrc", "ignore-scripts=false\nsave-exact=true\n")
    equipped.variables |= {"NPM_CONFIG_IGNORE_SCRIPTS": "true", "npm_config_save_exact": ""}
    assert (await equipped.inside("cat ~/.npmrc")).split()[:2] == ["ignore-scripts=true", "save-exact=true"]


async def test_cargo_gets_its_registries_and_flags(equipped):
    equipped.put(
        ".cargo/config.toml",
        f'[registries.my]\nindex = "{SECRET_URL}"\ntoken = "TOKEN-cargo"\n[env]\nKEY = "TOKEN-env"\n'
        '[alias]\nt = "test"\np = ["publish", "--token", "TOKEN-alias"]\n'
        '[target."cfg(unix)"]\nrustflags = ["-C", "debuginfo=1"]\n',
    )
    assert tomllib.loads(await equipped.inside("cat $CARGO_HOME/config.toml")) == {
        "registries": {"my": {"index": URL}},
        "alias": {"t": "test"},
        "target": {"cfg(unix)": {"rustflags": ["-C", "debuginfo=1"]}},
    }


async def test_uv_gets_its_indexes(equipped):
    equipped.put(
        ".config/uv/uv.toml",
        f'extra-index-url = ["{SECRET_URL}"]\npublish-token = "TOKEN-uv"\n'
        f'[[index]]\nurl = "{SECRET_URL}"\ndefault = true\n',
    )
    assert tomllib.loads(await equipped.inside("cat ~/.config/uv/uv.toml")) == {
        "extra-index-url": [URL],
        "index": [{"url": URL, "default": True}],
    }


async def test_go_gets_its_stored_flags(equipped):
    equipped.put(".config/go/env", f"GOFLAGS=-tags=mine\nGOPROXY={SECRET_URL}\nGOAUTH=TOKEN-go\n")
    assert await equipped.inside("echo $GOFLAGS; env | grep TOKEN || true") == "-tags=mine\n"


async def test_maven_gets_its_mirrors_and_repositories(equipped):
    equipped.put(
        ".m2/settings.xml",
        f"""<settings xmlns="http://maven.apache.org/SETTINGS/1.0.0">
        <servers><server><id>my</id><password>TOKEN-maven</password></server></servers>
        <mirrors><mirror><id>my</id><url>{SECRET_URL}</url><mirrorOf>*</mirrorOf></mirror></mirrors>
        <profiles><profile><properties><gpg.passphrase>TOKEN-gpg</gpg.passphrase></properties>
        <repositories><repository><id>ours</id></repository></repositories></profile></profiles>
        </settings>""",
    )
    text = await equipped.inside("cat ~/.m2/settings.xml")
    settings = ElementTree.fromstring(text)
    assert settings.findtext("mirrors/mirror/url") == URL
    assert settings.findtext("profiles/profile/repositories/repository/id") == "ours"
    assert "TOKEN" not in text


@pytest.mark.parametrize(
    "junk", [b"\xff\0[<", b"index = 1\nGOFLAGS=\0", b"<?xml version='1.0' encoding='x'?>"]
)
async def test_broken_settings_do_not_stop_commands(equipped, junk):
    files = ".gitconfig .npmrc .cargo/config.toml .config/uv/uv.toml .config/go/env .m2/settings.xml"
    for path in files.split():
        equipped.put(path).write_bytes(junk)
    assert await equipped.inside("echo it ran") == "it ran\n"


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("https://me:TO/KEN@packages.invalid/simple", "https://packages.invalid/simple"),
        ("https://me:TO@KEN@packages.invalid:8/@scope", "https://packages.invalid:8/@scope"),
        ("https://TOKEN@packages.invalid/@scope", "https://packages.invalid/@scope"),
        ("https://packages.invalid:8/@scope", "https://packages.invalid:8/@scope"),
        ("https://[::1]:8/@scope", "https://[::1]:8/@scope"),
    ],
)
def test_a_url_loses_its_password_and_keeps_its_path(url, shown):
    assert public(url) == shown
