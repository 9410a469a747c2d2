import os
import shlex
import shutil
import subprocess

import pytest

from melra.policy.commands import PRIVILEGED, SHELLS, classify_command, program_name


def lines(text):
    return [line.strip() for line in text.replace("\n", ";").split(";") if line.strip()]


def classify(line):
    command, *args = shlex.split(line)
    return classify_command(command, args)


GIT_READS = lines("""
    git status; git -C . status; git --no-pager log; git --git-dir=.git --no-optional-locks show
    git rev-parse HEAD; git diff --text; git diff --no-ext-diff --exit-code; git log -c -p
    git diff --output-indicator-new=x; git log -- --output=f
    git branch; git branch -avv; git branch --show-current; git branch --list 'x*'; git branch -rl x
    git branch --contains HEAD; git branch --cont HEAD x; git branch --merged; git branch --sort refname
    git branch --format -D; git branch --points-at=HEAD x; git branch --list -- x
    git tag; git tag -l; git tag -l 'v*'; git tag -n5 v1; git tag --sort=-refname; git tag --contains HEAD v1
""")
READS = lines("""
    cat a; ls -la; LS.EXE; tail -f log; wc -l a; pwd; head a; where x; findstr x; tasklist
    rg x; rg --pre-glob '*.gz' x; rg --pretty x; rg -tzig x; rg -- --pre
    npm ls; npm --prefix install ls; npm --json view install; npm why x; npm config get x; npm config list -l
""")
MUTATIONS = lines("""
    ./ls; /bin/cat a; 'bin\\ls'; /usr/bin/git status; echo x; node a.js; pnpm ls; pip list
    git; git -C status; git -C status commit; git commit -m status; git -c a=b status; git -p log
    git --exec-path=. status; git --config-env=a=B log; git log --help; git log --show-signature
    git diff --output=f; git log --output f; git diff --outp=f; git diff --ext-diff; git show --ext
    git show --textconv; git log --grep -- --output=f
    git branch x; git branch -v x; git branch -D x; git branch -rd x; git branch --del x; git branch -- x
    git branch --sort=refname x; git branch --format -l x; git branch --list --no-list x; git branch --color x
    git branch --unset-upstream; git branch --edit-description; git branch -umain; git branch --list -D x
    git tag v1; git tag -d v1; git tag -a; git tag -v v1; git tag --v v1; git tag -i v1; git tag -m -l v1
    rg --pre cat x; rg x --pre=cat; rg --hostname-bin=a x; rg -nz x; rg -e -- --pre cat
    npm; npm test; npm run ls; npm config set a b; npm config --location user delete a; npm c edit
    npm --unknown ls install; npm config --unknown get set; npm ls --logs-dir=x; npm view x --git=./a
""")
INSTALLS = lines("""
    npx x; pnpx x; uvx x; pipx run x; /usr/bin/npm i; NPM.CMD ci; npm --prefix x install; npm -g add x
    npm --unknown value install; npm --message run install; npm --global true install; npm -- install
    npm isnt; npm upd; npm installTest; npm exec x; npm init vite; npm audit fix; npm publish
    pnpm --filter a add x; pnpm dlx x; yarn; yarn --frozen-lockfile; yarn --cwd x; yarn global add x
    yarn workspace a add x; pip install x; pip3 -q download x; pip3.12 --proxy p install x
    python -m pip install x; python3.12 -I -W ignore -mpip install x; python -Im uv sync; py -3 -m pipx
    uv pip install x; uv --directory d pip -q sync r; uv tool install x; uv add x
    cargo +nightly add x; cargo --config a=b install x; gem ins x; brew install x
    apt -y install x; apt-get -o a=b update; go get x; go -C d mod download
""")
CONNECTS = lines("""
    curl x; /usr/bin/wget x; ssh h; rsync a b; git clone x; git -C d push; git -c a=b fetch
    git submodule update; git remote update; npm ls; npm view x; npm config get x; npm audit; pnpm outdated
""")
LOCAL = lines("""
    ls install; git add x; git -C push status; git commit -m push; git remote -v; git log fetch
    npm run install; npm --silent run install; npm test -- add; npm --prefix install test; npm init -y
    npm t; npm start; npm --version; pnpm -r run add; pnpm --filter add test; yarn test; yarn --version
    yarn workspace add test; pip show install; uv pip list; uv run add; cargo test add; go test get
    python a.py -m pip install; python -c x -m pip install; python -m pytest install; python -m; python
""")


@pytest.mark.parametrize(
    ("command", "name"),
    [("/bin/Bash", "bash"), ("C:\\Windows\\CMD.EXE", "cmd"), ("a.ps1", "a"), ("pip3.12", "pip3.12")],
)
def test_program_name(command, name):
    assert program_name(command) == name


def test_the_contracts_denied_programs_are_covered():
    assert {"bash", "cmd", "fish", "osascript", "powershell", "pwsh", "sh", "zsh", "dash"} <= SHELLS
    assert {"sudo", "su", "doas", "pkexec"} == PRIVILEGED


@pytest.mark.parametrize("line", GIT_READS + READS)
def test_reads(line):
    assert classify(line).reads_only


@pytest.mark.parametrize("line", MUTATIONS + INSTALLS)
def test_mutations(line):
    assert not classify(line).reads_only


@pytest.mark.parametrize("line", INSTALLS)
def test_installs(line):
    assert classify(line).traits == ("package-install", "network")


@pytest.mark.parametrize("line", CONNECTS)
def test_network_use(line):
    assert classify(line).traits == ("network",)


@pytest.mark.parametrize("line", LOCAL)
def test_no_traits(line):
    assert classify(line).traits == ()


@pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")
def test_real_git_accepts_the_reads_and_changes_nothing(tmp_path):
    def run(line):
        env = {"PATH": os.environ["PATH"], "HOME": str(tmp_path), "GIT_OPTIONAL_LOCKS": "0"}
        subprocess.run(shlex.split(line), cwd=tmp_path, env=env, check=True, capture_output=True)

    def snapshot():
        return {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}

    run("git init")
    run("git -c user.name=a -c user.email=a@example.com commit --allow-empty -m first")
    before = snapshot()
    for line in GIT_READS:
        run(line)
        assert snapshot() == before, line
