"""What a command line does, judged from its words alone.

Doubt goes the careful way: a command is a read only if it is known to be one, and it has a trait if any
way of reading its options gives it that trait. What a script or a build goes on to run cannot be seen
from here; the sandbox confines that.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Final

from melra.contract.wire import Trait


@dataclass(frozen=True)
class CommandClass:
    reads_only: bool
    traits: tuple[Trait, ...]


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


SHELLS: Final = _words("ash bash cmd csh dash fish ksh osascript powershell pwsh sh tcsh zsh")
PRIVILEGED: Final = _words("doas pkexec su sudo")

_READERS: Final = _words("cat findstr head ls pwd tail tasklist wc where")
_PACKAGE_RUNNERS: Final = _words("npx pipx pnpx uvx")
_NETWORK_CLIENTS: Final = _words("curl ftp nc ncat rsync scp sftp ssh telnet wget")


@dataclass(frozen=True)
class _Tool:
    """A program with subcommands. `a/b` is a subcommand of a subcommand, and `*` is any word."""

    # The options that may come before a subcommand: those that stand alone, and those that take a value.
    flags: frozenset[str]
    valued: frozenset[str]
    installs: frozenset[str] = frozenset()
    connects: frozenset[str] = frozenset()
    abbreviates: bool = False


_GIT_READ_FLAGS: Final = _words("""
    -P --no-pager --bare --no-replace-objects --no-optional-locks --no-lazy-fetch --no-advice
    --literal-pathspecs --glob-pathspecs --noglob-pathspecs --icase-pathspecs""")
_GIT_READ_VALUED: Final = _words("-C --git-dir --work-tree --namespace --attr-source")
_GIT_READS: Final = _words("diff log rev-parse show status")
# These write a file, or run a diff driver, gpg or man.
_GIT_ACTING_OPTIONS: Final = _words("--output --remerge-diff --ext-diff --textconv --show-signature --help")

_NPM_READS: Final = _words("ls list la ll view info show v outdated why explain")
_NPM_CONFIG: Final = _words("config c")
_NPM_CONFIG_READS: Final = _words("get list ls")
_NPM_ACTING_OPTIONS: Final = _words("--cache --git --logs-dir --timing")

# Real options that merely look like abbreviations of acting ones.
_NOT_ABBREVIATIONS: Final = _words("--text --ca")

# -z runs decompressors. In a cluster, the letters left out here take the rest as their value.
_RG_ACTING_OPTION: Final = re.compile(r"--(pre|hostname-bin|search-zip)(=|$)|-[^-ABCEMTdefgjmrt]*z")

_APT: Final = _Tool(
    flags=_words("-y -q -qq -f -s -d --yes --assume-yes --quiet --no-install-recommends"),
    valued=_words("-o -c -t -a --option --config-file --target-release"),
    installs=_words("""
        install reinstall remove purge autoremove update upgrade full-upgrade dist-upgrade build-dep satisfy
        download source"""),
    connects=_words("changelog"),
)
_TOOLS: Final = {
    "git": _Tool(
        flags=_GIT_READ_FLAGS | _words("-p --paginate"),
        valued=_GIT_READ_VALUED | _words("-c --config-env --super-prefix"),
        connects=_words("""
            clone fetch pull push submodule ls-remote fetch-pack send-pack remote/update remote/prune
            remote/show/* lfs/fetch lfs/pull lfs/push"""),
    ),
    "npm": _Tool(
        flags=_words("""
            -g -s -q -y -f -l -a -d -p -ws --global --silent --quiet --verbose --yes --force --json --long
            --all --parseable --workspaces --if-present --ignore-scripts --offline --prefer-offline
            --dry-run --no-audit --no-fund --no-color"""),
        valued=_words("""
            -C -w -L --prefix --workspace --location --registry --loglevel --userconfig --globalconfig
            --cache --depth --omit --include --tag --scope"""),
        installs=_words("""
            install i add isntall ci clean-install ic install-clean isntall-clean install-test it
            install-ci-test clean-install-test cit sit update u upgrade udpate uninstall remove rm r unlink
            link ln dedupe ddp prune publish unpublish exec x create init/* innit/* audit/fix"""),
        connects=_NPM_READS | _NPM_CONFIG | _words("audit search ping whoami login adduser"),
        abbreviates=True,
    ),
    "pnpm": _Tool(
        flags=_words("-r -w -g -s --recursive --workspace-root --global --silent --parallel --if-present"),
        valued=_words("-C -F --dir --prefix --filter --filter-prod --registry --reporter --loglevel"),
        installs=_words("""
            install i add ci install-test it update up upgrade uninstall remove rm un link ln dedupe fetch
            import publish dlx create self-update recursive/install recursive/add recursive/update"""),
        connects=_words("audit outdated view info search"),
    ),
    "yarn": _Tool(
        flags=_words("-s --silent --verbose --offline --json --non-interactive --frozen-lockfile"),
        valued=_words("""
            --cwd --registry --cache-folder --modules-folder --mutex --mode --network-timeout
            --network-concurrency --proxy --https-proxy --use-yarnrc"""),
        installs=_words("""
            install add up upgrade upgrade-interactive remove dedupe publish dlx create npm/publish
            global/add global/upgrade global/remove workspaces/focus workspace/*/add workspace/*/install
            workspace/*/up workspace/*/upgrade workspace/*/remove"""),
        connects=_words("audit outdated info npm/audit npm/info"),
    ),
    "pip": _Tool(
        flags=_words("-q -v --quiet --verbose --isolated --no-input --no-cache-dir --no-color"),
        valued=_words("--python --log --proxy --retries --timeout --trusted-host --cert --cache-dir"),
        installs=_words("install uninstall download wheel lock"),
        connects=_words("index search"),
    ),
    "uv": _Tool(
        flags=_words("-q -v -n --quiet --verbose --no-cache --offline --no-progress --no-config"),
        valued=_words("--directory --project --cache-dir --config-file --color --allow-insecure-host"),
        installs=_words("""
            add remove sync lock publish pip/install pip/uninstall pip/sync pip/compile tool/install
            tool/upgrade tool/update tool/run tool/uvx python/install python/upgrade self/update"""),
        connects=_words("audit"),
    ),
    "cargo": _Tool(
        flags=_words("-q -v -vv --quiet --verbose --locked --offline --frozen"),
        valued=_words("-C -Z --color --config --explain"),
        installs=_words("install uninstall add remove rm update fetch vendor publish"),
        connects=_words("search info login owner yank"),
    ),
    "gem": _Tool(
        flags=_words("-q -V --quiet --silent --verbose --norc --backtrace --debug"),
        valued=_words("-C --config-file"),
        installs=_words("install i uninstall update fetch push exec"),
        connects=_words("search outdated"),
        abbreviates=True,
    ),
    "brew": _Tool(
        flags=_words("-d -q -v --debug --quiet --verbose"),
        valued=frozenset(),
        installs=_words("install reinstall uninstall remove rm update up upgrade fetch tap bundle"),
        connects=_words("search"),
    ),
    "go": _Tool(
        flags=frozenset(),
        valued=_words("-C"),
        installs=_words("get install mod/download mod/tidy mod/vendor work/sync"),
    ),
    "apt": _APT,
    "apt-get": _APT,
}


@dataclass(frozen=True)
class _RefListing:
    """The options with which `git branch` or `git tag` still only lists."""

    short: re.Pattern[str]
    flags: frozenset[str]


_REF_FILTERS: Final = _words("--contains --no-contains --merged --no-merged --points-at")
_REF_VALUED: Final = _REF_FILTERS | _words("--sort --format")
_REF_FLAGS: Final = _words("--list --color --no-color --column --no-column --ignore-case --omit-empty")
_REF_LISTINGS: Final = {
    "branch": _RefListing(
        re.compile(r"-[ailqrv]+"),
        _REF_FLAGS | _words("--all --remotes --verbose --quiet --show-current --abbrev --no-abbrev"),
    ),
    "tag": _RefListing(re.compile(r"-[il]+|-[il]*n\d*"), _REF_FLAGS),
}

_PYTHON: Final = re.compile(r"(python|pypy)[\d.]*[tw]?|py")
_VERSIONED_PIP: Final = re.compile(r"pip-?[\d.]+")
# Any of Python's plain flags, then one that takes a value, then that value if it is attached.
_PYTHON_VALUED_OPTION: Final = re.compile(r"-[^-cmWX]*([cmWX])(.*)", re.DOTALL)


def program_name(command: str) -> str:
    """The name that rules know a command by, however its path is spelt."""
    basename = re.split(r"[/\\]", command)[-1]
    # A whole command line is no program's name, and in lower case its secrets would escape redaction.
    basename = basename if " " in basename else basename.lower()
    return re.sub(r"\.(exe|cmd|bat|com|ps1)\Z", "", basename)


def classify_command(command: str, args: Sequence[str]) -> CommandClass:
    program = program_name(command)
    # A path can lead to any program, whatever the file is called.
    has_path = "/" in command or "\\" in command
    return CommandClass(reads_only=not has_path and _reads_only(program, args), traits=_traits(program, args))


def _traits(program: str, args: Sequence[str]) -> tuple[Trait, ...]:
    if _PYTHON.fullmatch(program):
        program, args = _python_module(args)
    tool = _TOOLS.get("pip" if _VERSIONED_PIP.fullmatch(program) else program)
    if program in _PACKAGE_RUNNERS or (program == "yarn" and _is_bare_yarn(args)):
        return ("package-install", "network")
    if tool and _invokes_any(tool, tool.installs, args):
        return ("package-install", "network")
    if program in _NETWORK_CLIENTS or (tool and _invokes_any(tool, tool.connects, args)):
        return ("network",)
    return ()


def _python_module(args: Sequence[str]) -> tuple[str, Sequence[str]]:
    """The package that `python -m` runs and its arguments, or no name if Python runs something else."""
    words = iter(args)
    for word in words:
        if word in ("-", "--") or not word.startswith("-"):
            break
        if option := _PYTHON_VALUED_OPTION.fullmatch(word):
            letter, value = option[1], option[2] or next(words, "")
            if letter == "m":
                return value.partition(".")[0], list(words)
            if letter == "c":
                break
        elif word == "--check-hash-based-pycs":
            next(words, None)
    return "", ()


def _is_bare_yarn(args: Sequence[str]) -> bool:
    asks_about_yarn = any(arg in ("-v", "--version", "-h", "--help") for arg in args)
    return not asks_about_yarn and not any(_subcommands(_TOOLS["yarn"], args))


def _subcommands(tool: _Tool, args: Sequence[str]) -> Iterator[tuple[str, Sequence[str]]]:
    """Each word that may be the subcommand, with the words after it.

    There is more than one only after an unknown option, which may or may not take the next word.
    """
    previous = ""
    for index, word in enumerate(args):
        # npm lets a flag take `true` or `false`, and `+nightly` picks cargo's toolchain.
        if previous in tool.valued or word in ("true", "false"):
            previous = ""
            continue
        if not word.startswith(("-", "+")):
            yield word, args[index + 1 :]
            if not _may_take_value(previous) or previous in tool.flags:
                return
        previous = word


def _may_take_value(word: str) -> bool:
    return word.startswith("-") and word != "--" and "=" not in word


def _invokes_any(tool: _Tool, subcommands: frozenset[str], args: Sequence[str]) -> bool:
    for word, rest in _subcommands(tool, args):
        matching = [name.partition("/")[2] for name in subcommands if _spells(tool, word, name.split("/")[0])]
        if "" in matching or (matching and _invokes_any(tool, frozenset(matching), rest)):
            return True
    return False


def _spells(tool: _Tool, word: str, subcommand: str) -> bool:
    if subcommand in (word, "*"):
        return True
    if not tool.abbreviates or len(word) < 2:
        return False
    # npm also reads `installTest` as `install-test`.
    return subcommand.startswith(re.sub(r"[A-Z]", r"-\g<0>", word).lower())


def _reads_only(program: str, args: Sequence[str]) -> bool:
    match program:
        case "git":
            return _git_reads_only(args)
        case "npm":
            return _npm_reads_only(args)
        case "rg":
            return not any(_RG_ACTING_OPTION.match(option) for option in _options(args))
        case _:
            return program in _READERS


def _options(args: Sequence[str]) -> Iterator[str]:
    """The words that may be options. `--` ends them, unless it may be the value of the one before it."""
    previous = ""
    for word in args:
        if word == "--" and not _may_take_value(previous):
            return
        if word.startswith("-") and word != "--":
            yield word
        previous = word


def _uses_any(options: frozenset[str], args: Sequence[str]) -> bool:
    names = {option.partition("=")[0] for option in _options(args)} - _NOT_ABBREVIATIONS
    return any(_completions(name, options) for name in names)


def _completions(name: str, options: frozenset[str]) -> list[str]:
    """The long options that `name` spells out or abbreviates."""
    return [option for option in options if option.startswith(name)] if len(name) > len("--") else []


def _git_reads_only(args: Sequence[str]) -> bool:
    words = iter(args)
    for word in words:
        if word in _GIT_READS:
            return not _uses_any(_GIT_ACTING_OPTIONS, list(words))
        if word in _REF_LISTINGS:
            return _only_lists_refs(_REF_LISTINGS[word], list(words))
        if word in _GIT_READ_VALUED:
            next(words, None)
        elif word not in _GIT_READ_FLAGS and word.partition("=")[0] not in _GIT_READ_VALUED:
            return False
    return False


def _only_lists_refs(listing: _RefListing, args: Sequence[str]) -> bool:
    """A name is a pattern to list if some option asks for a list; otherwise git creates it."""
    asks_for_list = has_name = False
    words = iter(args)
    for word in words:
        if word == "--":
            has_name |= bool(list(words))
        elif not word.startswith("-"):
            has_name = True
        elif listing.short.fullmatch(word):
            asks_for_list |= "l" in word or "n" in word
        else:
            name, attached, _ = word.partition("=")
            options = _completions(name, listing.flags | _REF_VALUED)
            if len(options) != 1:
                return False
            asks_for_list |= options[0] == "--list" or options[0] in _REF_FILTERS
            if options[0] in _REF_VALUED and not attached:
                next(words, None)
    return asks_for_list or not has_name


def _npm_reads_only(args: Sequence[str]) -> bool:
    npm = _TOOLS["npm"]
    candidates = list(_subcommands(npm, args))
    if len(candidates) != 1 or _uses_any(_NPM_ACTING_OPTIONS, args):
        return False
    [(subcommand, rest)] = candidates
    if subcommand in _NPM_CONFIG:
        return all(action in _NPM_CONFIG_READS for action, _ in _subcommands(npm, rest))
    return subcommand in _NPM_READS
