"""What the agent sees of the workspace: all that is not hidden, as it now is, and none of it writable."""

import os
import shutil
import socket

import pytest

from melra_executors.screens import MAX_DEPTH, SCREENED_NAMES
from tests.jail.jailed import jailed, unjailed
from tests.support.pause import eventually


@pytest.fixture
def site(site):
    site.use_preset("coding")
    return site


def save(path, text):
    """As editors do."""
    path.with_name("saving").write_text(text)
    path.with_name("saving").replace(path)


def test_the_workspace_is_read_only_in_every_way(site):
    site.put("src/a", "a")
    site.put("node_modules/b/b", "b")
    site.git("init")
    attempts = [
        *(f"write({path!r})" for path in ("new", "src/a", "src/new", "node_modules/b/b", ".git/config")),
        *("os.chmod('src/a', 0o700)", "os.mkdir('folder')", "os.remove('src/a')", "os.rename('src', 'lib')"),
    ]
    with jailed(site) as agent:
        assert agent("[read('src/a'), read('node_modules/b/b')]") == ["a", "b"]
        assert agent("sh('cd node_modules/b && git status --short')") == "?? ../\n?? ../../src/\n"
        assert [agent(each) for each in attempts] == ["EROFS"] * len(attempts)
        assert agent("[os.listdir(f'/.melra/{name}') for name in ('workspace', 'empty')]") == [[], []]
        assert agent("os.readlink('/proc/1/fd/3')") == "EACCES"
    with unjailed(site) as agent:
        assert not any(isinstance(agent(each), str) for each in attempts)


def test_what_melra_changes_is_in_view_when_its_answer_comes(site):
    many = "mkdir -p deep/er && for n in $(seq 400); do echo $n > deep/er/$n; done; ln -s deep link"
    with jailed(site) as agent:
        for text in "abc":
            assert agent(f"call('write_file', path='f', content={text!r}) and read('f')") == text
        seen = agent(f"call('run_command', command='sh', args=['-c', {many!r}]) and os.listdir('link/er')")
        assert len(seen) == 400
        assert agent("call('move_file', path='deep', destination='moved') and read('moved/er/7')") == "7\n"
        assert agent("call('delete_file', path='moved', recursive=True) and tree()") == ["f", "link"]


def test_the_view_follows_the_user(site):
    edited = site.put("src/a", "old")
    site.put("was-a-file")
    with jailed(site) as agent:
        agent("os.chdir('src')")
        save(edited, "new")
        eventually(lambda: agent("read('a')") == "new")
        agent(f"os.chdir({str(site.workspace)!r})")
        (site.workspace / "was-a-file").unlink()
        site.put("was-a-file/in/side", "in")
        (site.workspace / "src").rename(site.workspace / "lib")
        site.put("src/b")
        expected = ["lib", "lib/a", "src", "src/b", "was-a-file", "was-a-file/in", "was-a-file/in/side"]
        eventually(lambda: agent("tree()") == expected, lambda: agent("tree()"))
        shutil.rmtree(site.workspace / "lib")
        site.put("lib/again", "again")
        eventually(lambda: agent("read('lib/again')") == "again" and agent("read('lib/a')") == "ENOENT")


@pytest.mark.parametrize("start", [jailed, unjailed])
def test_a_hidden_file_is_not_there_for_a_moment_however_it_is_saved(site, start):
    rules = site.put(".melraignore", "*.key\n")
    site.put(".env", "secret")
    site.put("apps/web/index", "public")
    hidden = [".env", ".env.local", "apps/web/.env", "apps/web/tls.key"]
    site.put(hidden[-1], "secret")
    with start(site) as agent:
        agent(f"lie_in_wait('apps/web/index', *{hidden})")
        for number in range(100):
            for path in hidden:
                # Under a hidden name from the first, or it would be no secret while it is being saved.
                site.put(f"{path}.key", "secret").replace(site.workspace / path)
            rules.write_text("*.key\n" + "#" * number)
        site.put("last")
        eventually(lambda: "last" in agent("tree()") and agent("len(stolen)") >= 1 + (start is unjailed))
        assert ("secret" in agent("list(stolen)")) == (start is unjailed)
        assert set(hidden).isdisjoint(agent("tree()")) == (start is jailed)


def test_a_path_leaves_the_view_once_a_rule_or_the_policy_hides_it(site):
    for path in ("by-rule/a", "by-policy", "shown"):
        site.put(path)
    with jailed(site) as agent:
        assert agent("tree()") == ["by-policy", "by-rule", "by-rule/a", "shown"]
        site.put(".melraignore", "by-rule/\n")
        site.use_preset("coding", sandbox={"hidden": ["by-policy"]})
        eventually(lambda: agent("tree()") == [".melraignore", "shown"])


def test_a_folder_too_large_to_screen_is_shown_whole_until_it_holds_something_hidden(site):
    for folder in ("large", "large-with-secret"):
        (site.workspace / folder).mkdir()
        for number in range(SCREENED_NAMES):
            os.mknod(site.workspace / folder / str(number), 0o644)
    site.put("large-with-secret/deep/.env", "secret")
    with jailed(site) as agent:
        assert agent("[os.path.ismount(each) for each in ('large', 'large-with-secret')]") == [True, False]
        assert agent("os.listdir('large-with-secret/deep')") == []
        site.put("large/.env", "secret")
        eventually(
            lambda: agent("not os.path.ismount('large') and len(os.listdir('large'))") == SCREENED_NAMES
        )
        assert agent("read('large/.env')") == "ENOENT"


def test_no_socket_or_fifo_in_the_workspace_leads_out(site, monkeypatch):
    paths = ["app.sock", "web/node_modules/app.sock"]
    site.put("web/node_modules/a")
    os.mkfifo(site.workspace / "web/node_modules/fifo")
    feed = "os.write(os.open('web/node_modules/fifo', os.O_WRONLY | os.O_NONBLOCK), b'x')"
    # A socket's path must be short.
    monkeypatch.chdir(site.workspace)
    with (
        socket.create_server(paths[0], family=socket.AF_UNIX),
        socket.create_server(paths[1], family=socket.AF_UNIX),
        open(os.open("web/node_modules/fifo", os.O_RDONLY | os.O_NONBLOCK), "rb", 0) as fifo,
    ):
        with jailed(site) as agent:
            for _ in ("at the start", "once its folder has been mounted anew"):
                assert True not in [agent(f"connect({path!r})") for path in paths]
                agent(feed)
                assert not fifo.read(1)
                for old, new in (("web", "moved"), ("moved", "web")):
                    os.rename(old, new)
                    eventually(lambda new=new: f"{new}/node_modules/a" in agent("tree()"))
        with unjailed(site) as agent:
            assert [agent(f"connect({path!r})") for path in paths] == [True, True]
            assert (agent(feed), fifo.read(1)) == (1, b"x")


def test_a_linked_worktree_has_its_repository_read_only(site):
    repository = site.folder / "repository"
    repository.mkdir()
    site.git("init", cwd=repository)
    site.git("commit", "--allow-empty", "-m", "First", cwd=repository)
    site.git("worktree", "add", site.workspace, cwd=repository)
    with jailed(site) as agent:
        assert agent("sh('git log --format=%s')") == "First\n"
        assert agent(f"write({str(repository / '.git/config')!r})") == "EROFS"


def test_what_lies_too_deep_is_left_out_and_stops_nothing(site):
    nest = "import os\nfor top in ('y', 'node_modules'): os.makedirs(top + '/y' * 300)"
    with jailed(site) as agent:
        assert agent(f"call('run_command', command='python3', args=['-c', {nest!r}])['result']['success']")
        assert agent("call('write_file', path='after', content='a') and read('after')") == "a"
        assert max(path.count("/") for path in agent("tree()")) == MAX_DEPTH
