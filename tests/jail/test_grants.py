"""What a jail is given directly: a home, instructions, hosts, credentials and variables."""

import pytest

from tests.jail.jailed import PUPPET, jailed, running
from tests.support.commands import error_code
from tests.support.records import chain
from tests.support.site import MELRA
from tests.support.web import make_authority, serving

KEY = "sk-the-users-own-key-0123456789"


@pytest.fixture
def secure(site):
    (site.folder / "a").write_text("hello")
    authority, key = make_authority(site.folder)
    site.extra_environment["SSL_CERT_FILE"] = str(authority)
    with serving(site.folder, key) as server:
        yield server


def test_the_home_lasts_and_serves_every_project(site):
    with jailed(site) as agent:
        agent("write('~/login', 'once')")
    site.workspace = site.folder / "another"
    site.workspace.mkdir()
    with jailed(site) as agent:
        assert agent("[read('~/login'), os.getcwd()]") == ["once", str(site.workspace)]


def test_the_users_instructions_are_read_only_and_the_rest_of_their_home_is_absent(site):
    own = site.user_home / ".claude"
    (site.user_home / "dotfiles/skills").mkdir(parents=True)
    own.mkdir()
    (own / "CLAUDE.md").write_text("Be brief.")
    (own / ".credentials.json").write_text(KEY)
    (site.user_home / "dotfiles/skills/one").write_text("skill")
    (own / "skills").symlink_to("../dotfiles/skills")
    (own / "agents").symlink_to(site.user_home)
    (own / "commands").symlink_to(site.put("commands/a").parent)
    with jailed(site, "--name", "claude") as agent:
        assert agent("[read('~/.claude/CLAUDE.md'), read('~/.claude/skills/one')]") == ["Be brief.", "skill"]
        assert agent("write('~/.claude/CLAUDE.md')") == agent("write('~/.claude/skills/two')") == "EROFS"
        assert agent("sorted(os.listdir(os.path.expanduser('~/.claude')))") == ["CLAUDE.md", "skills"]
        assert agent(f"read({str(own / '.credentials.json')!r})") == "ENOENT"
        assert "~/.claude/CLAUDE.md, ~/.claude/skills\n" in agent.stderr


def test_instructions_that_cannot_be_looked_at_are_left_out(site):
    (own := site.user_home / ".claude").mkdir()
    (own / "CLAUDE.md").write_text("Be brief.")
    (own / "skills").symlink_to("n" * 256)
    with jailed(site, "--name", "claude") as agent:
        assert agent("os.listdir(os.path.expanduser('~/.claude'))") == ["CLAUDE.md"]


def test_a_link_that_the_agent_left_in_its_home_is_not_followed(site):
    with jailed(site, "--name", "claude") as agent:
        agent(f"os.symlink({str(site.user_home)!r}, os.path.expanduser('~/.claude'))")
    (site.user_home / ".claude/skills").mkdir(parents=True)
    done = site.cli("jail", "--name", "claude", "true")
    assert (done.returncode, "melra: jail_home_unusable" in done.stderr) == (1, True)
    assert not (site.user_home / "skills").exists()


def test_the_models_key_is_added_by_the_proxy_and_no_other_host_is_reached(site, secure):
    url = f"https://one.localhost:{secure.server_port}"
    site.extra_environment |= {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_KEY": KEY, "OTHER_TOKEN": "other"}
    with jailed(site, "--name", "claude") as agent:
        variables = agent("dict(os.environ)")
        assert not {KEY, "other"} & set(variables.values())
        assert agent(f"get('{url}/a', **{{'x-api-key': os.environ['ANTHROPIC_API_KEY']}})") == "hello"
        assert "403" in agent(f"get('{url.replace('one', 'two')}/a')")
        assert agent(f"connect(('127.0.0.1', {secure.server_port}))") == "ECONNREFUSED"
        assert agent.end() == 0
        assert "ANTHROPIC_API_KEY (added by the proxy)" in agent.stderr
        assert f"was refused two.localhost:{secure.server_port}" in agent.stderr
    assert [headers["x-api-key"] for _, _, headers in secure.seen] == [KEY]
    started, ended = chain(site, "jail")
    assert (started["hosts"], started["credentials"]) == (
        [url.removeprefix("https://")],
        ["ANTHROPIC_API_KEY"],
    )
    assert (ended["exitCode"], ended["network"]["hosts"][0]["connections"]) == (0, 1)


def test_policy_gives_other_servers_hosts_credentials_and_variables(site, secure):
    host = f"one.localhost:{secure.server_port}"
    credential = {"source": {"env": "TRACKER"}, "inject": {"header": "X-Key"}, "hosts": [host]}
    given = {"hosts": [host], "credentials": ["tracker"], "environment": ["EDITOR"]}
    site.set_policy(credentials={"tracker": credential}, jail=given)
    site.extra_environment |= {"TRACKER": KEY, "EDITOR": "ed", "PAGER": "less", "VISUAL": "vi"}
    with jailed(site, "--env", "PAGER", "--host", f"two.localhost:{secure.server_port}") as agent:
        seen = agent("[os.environ.get(name) for name in ('TRACKER', 'EDITOR', 'PAGER', 'VISUAL')]")
        assert seen == ["melra-placeholder", "ed", "less", None]
        for name in ("one", "two"):
            assert agent(f"get('https://{name}.localhost:{secure.server_port}/a')") == "hello"
        assert all(each in agent.stderr for each in (host, "tracker", "EDITOR, PAGER", "no receipts"))
    assert [headers["X-Key"] for _, _, headers in secure.seen] == [KEY, None]


@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        ([], "usage"),
        (["--name", "../keys", "true"], "usage"),
        (["--env", "UNSET", "true"], "usage"),
        (["--env", "TRACKER", "true"], "jail_variable_is_secret:TRACKER"),
        (["--host", "https://example.invalid", "true"], "destination_invalid"),
        (["--host", "localhost:2375", "true"], "docker_socket_refused"),
        (["--unsafe-local", "true"], "enforced_mode_refuses_unsafe_local"),
        (["--name", "codex", "true"], "setting_invalid:OPENAI_BASE_URL"),
    ],
)
def test_a_refusal_comes_before_anything_starts(site, arguments, code):
    credential = {"source": {"env": "TRACKER"}, "inject": {"header": "X-Key"}, "hosts": ["a.invalid"]}
    site.set_policy(credentials={"tracker": credential})
    site.extra_environment |= {"TRACKER": KEY, "OPENAI_BASE_URL": "localhost:8000"}
    assert error_code(site.cli("jail", *arguments)) == code
    assert not site.home.exists()


def test_all_from_the_agents_name_on_is_the_agents_and_so_is_the_exit_code(site):
    script = site.folder / "tools/agent"
    script.parent.mkdir()
    script.write_text('#!/bin/sh\nprintf "[%s]" "$@"; cat; echo to-stderr >&2; exit 7\n')
    script.chmod(0o755)
    done = site.cli("jail", script, "--help", "", "--json", "--", "-", stdin="input")
    assert (done.returncode, done.stdout) == (7, "[--help][][--json][--][-]input")
    assert done.stderr.endswith("to-stderr\n")


def test_a_missing_program_is_named(site):
    done = site.cli("jail", "no-such-agent")
    assert (done.returncode, "melra: terminal_command_not_found:no-such-agent" in done.stderr) == (1, True)


def test_a_signal_reaches_the_agent_and_one_that_ignores_it_is_ended(site):
    with running(site, [MELRA, "jail", *PUPPET]) as agent:
        agent("__import__('signal').signal(15, lambda *_: __import__('os').write(1, b'\"heard\"\\n'))")
        agent.process.terminate()
        assert agent.hear() == "heard"
        assert agent.process.wait(60) == 128 + 9
    assert chain(site, "jail")[-1]["exitCode"] == 128 + 9
