"""Detection of commands that run tests, and parsing of test runners' output."""

import re
from typing import NamedTuple

from agentobs.policy.shell.steps import Step

_RUNNERS = frozenset(
    """pytest py.test unittest nose2 nosetests tox trial behave jest vitest mocha ava tap jasmine karma rspec cucumber
    phpunit pest paratest ctest gotestsum ginkgo bats prove busted cargo-nextest invoke-pester""".split()  # noqa: SIM905
)
# These programs run tests if their subcommand (first set) or any of their targets (second set) is a test target.
_SUBCOMMAND_RUNNERS = frozenset(
    """npm pnpm yarn bun deno go cargo dotnet swift mix rails artisan manage.py django-admin setup.py hatch pdm rye
    playwright flutter dart zig stack cabal dune bazel bazelisk meson composer ng forge lein react-scripts
    crystal""".split()  # noqa: SIM905
)
_TARGET_RUNNERS = frozenset("make gmake just task rake mvn mvnw gradle gradlew sbt nx turbo xcodebuild poe".split())  # noqa: SIM905
_VALUE_OPTIONS = frozenset("-C -w -F -f -x --prefix --filter --workspace --dir --cwd --manifest-path".split())  # noqa: SIM905
_TEST_TARGET_PATTERN = re.compile(r"(?:[\w:-]*[:_-])?(?:tests?|specs?|nextest|runtest)(?:[:_-].*|(?-i:[A-Z]).*)?", re.I)
_NON_TEST_TARGET_PATTERN = re.compile(r"(?i)(?<![a-z])(?:clean|build|compile|classes|lint|setup|install|deps)")
_TEST_SCRIPT_PATTERN = re.compile(
    r"(?:run[_-]?)?tests?(?:[_-][\w-]+)?\.\w{2,4}|run[_-]?tests?|[\w.-]+[._](?:test|spec)\.\w{2,3}"
)
_INFORMATIONAL_OPTIONS = frozenset(
    "--version --help -h --collect-only --co --list --listTests --list-tests --no-run --dry-run --fixtures".split()  # noqa: SIM905
)

_ANSI_ESCAPE_PATTERN = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
_COUNT_PATTERN = r"\d+ (?:passed|failed|skipped|deselected|xfailed|xpassed|warnings?|errors?|rerun|subtests \w+)"
# Matches a runner's summary line; `_FAILURE_PATTERN` determines whether it reports a failure.
_SUMMARY_PATTERN = re.compile(
    "|".join(
        [
            rf"=* ?(?:{_COUNT_PATTERN}(?:, )?)+(?: in \d.*| \([\d.]+m?s\)| =+)?$",  # pytest, Playwright
            r"(?:Tests|Test Suites|Test Files):? +\d+ (?:passed|failed|skipped|todo)",  # Jest, Vitest
            r"\d+ (?:passing(?: \(.*)?|failing|pass|fail)$",  # Mocha, Bun
            r"(?:#|\u2139) (?:pass|fail) +\d+$",  # TAP, node --test
            r"(?:OK|FAILED)(?: \((?:\d+ tests?,|[a-z ]+=\d).*)?$",  # unittest, PHPUnit
            r"(?:FAILURES|ERRORS)!$",
            r"FAILED \S+::",
            r"(?:ok|FAILED) \| \d+ passed",  # Deno
            r"test result: (?:ok|FAILED)\.",  # Cargo
            r"error: (?:test failed|could not compile)",
            r"Summary \[.*\d+ tests? run:",
            r"ok\s+\S+\s+(?:[\d.]+s|\(cached\))|FAIL(?:\s+\S+\s+(?:[\d.]+s|\[\w+ failed\]))?$|PASS$|--- FAIL: ",  # Go
            r"(?:\d+ \w+, )?\d+ (?:examples?|tests?|runs?|specs?), (?:\d+ assertions?, )?\d+ failures?",  # RSpec
            r"(?:\[\w+\] )?(?:Tests run: \d+, Failures: \d+|BUILD (?:SUCCESS|FAIL))",  # Maven, Gradle
            r"(?:Passed|Failed)! +- +Failed:",  # dotnet
            r"\d+% tests passed, \d+ tests? failed",  # CTest
            r"Executed \d+ tests?, with \d+ failures?",  # XCTest
        ]
    )
)
_FAILURE_PATTERN = re.compile(
    r"(?<!\d)[1-9]\d* (?:tests? )?(?:failed|failing|fail\b|failures?|errors?)|\bFAIL|^ERRORS!|^error: "
    r"|(?:fail|Failures:|Errors:|Failed:) +[1-9]"
)
_NO_TESTS_PATTERN = re.compile(r"^(?:Ran 0 tests|=* ?no tests ran)", re.M)
_SUCCESS_PATTERN = re.compile(r"(?i)pass|\bok\b|\b0 fail|failures: 0|success")
_TAIL_CHARS = 40_000


class RunSummary(NamedTuple):
    has_passed: bool
    line: str


def is_test_run(step: Step) -> bool:
    program, args = step.program, step.args
    if not _INFORMATIONAL_OPTIONS.isdisjoint(args):
        return False
    if program == "tox":
        return not any(re.match("lint|docs|type|mypy|format", arg) for arg in args)
    if program in _RUNNERS or _TEST_SCRIPT_PATTERN.fullmatch(program):
        return args[:1] != ["init"]
    if program in ("node", "tsx"):
        return "--test" in args
    if program == "nox":
        return not args or any(map(_is_test_target, args))
    operands = [arg for previous_arg, arg in zip(["", *args], args, strict=False) if previous_arg not in _VALUE_OPTIONS]
    operands = [
        operand for operand in operands if not operand.startswith(("-", "+")) and operand not in ("run", "run-script")
    ]
    if program in _TARGET_RUNNERS:
        return any(
            _is_test_target(operand) or (program.startswith("mvn") and operand == "verify") for operand in operands
        )
    return program in _SUBCOMMAND_RUNNERS and bool(operands) and (_is_test_target(operands[0]) or operands[0] == "t")


def _is_test_target(operand: str) -> bool:
    return (
        len(operand) < 100
        and bool(_TEST_TARGET_PATTERN.fullmatch(operand))
        and not _NON_TEST_TARGET_PATTERN.search(operand)
    )


def is_empty_run(output: str) -> bool:
    return bool(_NO_TESTS_PATTERN.search(_ANSI_ESCAPE_PATTERN.sub("", output[-2000:])))


def parse_summary(output: str, *, last_only: bool = False) -> RunSummary | None:
    """Return the summary line that decides the result of `output`, or `None`.

    A runner may print one summary per package, so any failure fails the run. Pass `last_only` if `output` contains
    several runs.
    """
    lines = (line.strip()[:300] for line in _ANSI_ESCAPE_PATTERN.sub("", output[-_TAIL_CHARS:]).splitlines())
    summaries = [
        RunSummary(not failure_match, line.strip("= "))
        for line in filter(_SUMMARY_PATTERN.match, lines)
        if (failure_match := _FAILURE_PATTERN.search(line)) or _SUCCESS_PATTERN.search(line)
    ]
    failures = [summary for summary in summaries[-1 if last_only else 0 :] if not summary.has_passed]
    return (failures or summaries)[-1] if summaries else None
