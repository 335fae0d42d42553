"""Analysis of whether a command's output reaches the transcript, and whether it includes secret values.

It adds these facts to steps:

    @captured          the output goes to a variable, a file or a program that does not print it
    @concealed         the contents of the files that the step reads are not printed
    @values-concealed  only the names in the `NAME=value` lines of those files are printed
    @truncated         only the start of each line of those files is printed
    @diverted          standard output is redirected to another stream, so that no pipe or variable captures it
    @assigns-variables the output, or the file that the step reads, becomes the value of variables
    @prints-secret     the step prints a secret environment variable, or all variables
"""

import os
import re

from agentobs.policy.globs import compile_lazily
from agentobs.policy.shell.arguments import extract_operands
from agentobs.policy.shell.program_catalog import DOWNLOADERS, FILE_OPERATIONS
from agentobs.policy.shell.steps import Access, Step

PRINTING_PROGRAMS = frozenset(["echo", "printf", "print", "write-output", "write-host"])
# A substitution in the arguments of these programs sets variables.
ASSIGNING_PROGRAMS = frozenset(["", "env", "eval", "export", "declare", "local", "readonly", "source", "."])
TEXT_FILTERS = frozenset(
    """ack ag awk cat column cut egrep fgrep gawk get-content gojq grep gsed head jaq jq mawk nawk nl paste rg sed
    select-string sort tac tail tr uniq yq""".split()  # noqa: SIM905
)
_PASSTHROUGH_PROGRAMS = DOWNLOADERS | {"tee", "python", "node", "perl", "ruby", "read", "sh", "bash", "ssh"}
_READING_PROGRAMS = TEXT_FILTERS | {"", "source", ".", "xargs"}
_COPYING_PROGRAMS = TEXT_FILTERS | {"cp", "gcp", "ln", "install", "copy", "copy-item", "envsubst"}
_WRITING_PROGRAMS = _COPYING_PROGRAMS | PRINTING_PROGRAMS | {"tee", "add-content", "set-content", "out-file"}
_SUMMARIZING_PROGRAMS = frozenset(["wc", "cksum", "md5", "md5sum", "sha1sum", "sha256sum", "shasum", "measure-object"])
_SECRET_NAME_PATTERN = compile_lazily(
    r"(?!.*(?:PUBLIC|PUBLISHABLE|CACHE|PAGE|NEXT)_)(?:\w*(?:TOKEN|SECRET|PASSWORD|PASSWD|PASSPHRASE|APIKEY)"
    r"|\w*(?:API|ACCESS|AUTH|SECRET|PRIVATE|SIGNING|ENCRYPTION|MASTER|ROLE|LICENSE)_KEY(?:_BASE)?|\w+_(?:PAT|PASS|DSN)|DATABASE_URL)"
)
_SECRET_SEARCH_PATTERN = compile_lazily(r"(?i)token|secret|passw|key|credential|^\^?(?:aws|anthropic|openai)_?$")
_ENV_FILE_PATTERN = compile_lazily(r"(?i)(?:/\.env(?:rc|[._-][^/]*)?|\.env|/\.dev\.vars[^/]*|/\.flaskenv|/environ)$")
_ASSIGNMENT_FILE_PATTERN = compile_lazily(r"(?:/\.aws/credentials|/\.(?:npmrc|pypirc)|\.(?:tfvars|cnf|properties))$")
_TEMPLATE_FILE_PATTERN = compile_lazily(r"(?i)example|sample|template|\.dist$")
# Programs that remove the text after `=`, or print only the text before it.
_SED_MASK_PATTERN = compile_lazily(
    r"s([/|#,])(?:\^|\\?[()+]|\*|\[(?:\^#?=#?|[\w-]+)\])*+=(?:\\?\))?\s?\.(?:\*|\\?\+)\$?\1"
    r"(?:(?!\1)[^&\\]|\\[12]){0,40}\1[gp]?"
)
_SED_LINE_FILTER_PATTERN = compile_lazily(r"(?:\s*/[^/;]*/!?d\s*;)*")
# A bracket expression that matches only some variable names, so that other lines would be printed unchanged.
_PARTIAL_CLASS_PATTERN = compile_lazily(r"\[(?!\^)(?!(?=[^]]*A-Z)(?=[^]]*0-9)(?=[^]]*_))[^]]*\]|\](?![*+]|\\\+)")
_GREP_FORMAT_OPTION_PATTERN = compile_lazily(r"-[oEPhHinrsw]+|--only-matching")
_LINE_SELECTORS = ("cat", "egrep", "fgrep", "grep", "head", "rg", "sort", "tac", "tail", "uniq")
_SIDE_OUTPUT_PATTERN = compile_lazily(r"/dev/(?:std(?:err|out)|tty|fd/)|--files0|\bprintf?\b[^;}]{0,200}[>|]|\bw +\S")
_ENVIRONMENT_PATTERN = compile_lazily(r"\bENVIRON\b|\$ENV\b|(?<![\w./-])env(?![\w/-])")  # in awk or jq
# The rules for secret files do not protect a copy with one of these suffixes.
_UNPROTECTED_COPY_PATTERN = compile_lazily(r"/(?!\.)[^/]*$|\.(?:defaults|schema|j2|md|ts|m?js|py)$")
_GREP_NAME_PATTERN = compile_lazily(
    r"\^\(?(?:\[(?:\^#?=#?|(?:A-Z|a-z|0-9|\w)++-?)\](?:\\?\+|\*)?|\\w\\?[+*]|[\w|])+\)?=?"
)
_AWK_NAME_PATTERN = compile_lazily(r"""(?:[^{};\n]*)\{\s*print \$1(?:\s*,?\s*"[^"]*")?;?\s*\}""")
_JSON_STRUCTURE_PATTERN = compile_lazily(
    r"""(?:\.[\w.\[\]"?-]*\s*\|\s*)*(?:keys|keys_unsorted|length|type|paths|has\("[^"]*"\)|map_values\(type\))"""
    r"""(?:\[\])?(?:\s*\|\s*(?:\.\[\]|length|sort|join\("[^"]*"\)))*"""
)


def is_env_file(path: str) -> bool:
    """Return whether `path` names an environment file other than a template."""
    return bool(_ENV_FILE_PATTERN.search(path)) and not _TEMPLATE_FILE_PATTERN.search(path.rpartition("/")[2])


def is_secret_name(name: str) -> bool:
    return len(name) < 100 and bool(_SECRET_NAME_PATTERN.fullmatch(name))


def classify_filter(step: Step) -> str | None:
    """Return the concealment fact for text that passes through `step`, or `None` if the text may be printed."""
    program, args = step.program, step.args
    if _has_side_output(step):
        return None
    if program in _SUMMARIZING_PROGRAMS or "@prints-keys" in step.facts:
        return "@concealed"
    if program not in TEXT_FILTERS or len(args) > 12 or any(len(arg) > 200 for arg in args):
        return None
    option_text = " ".join(args).replace("-d ", "-d").replace("-f ", "-f").replace("-F ", "-F") + " "
    short_options = "".join([arg for arg in args if arg[:1] == "-" and arg[:2] != "--"])
    script = "".join(extract_operands(args, frozenset(["-F"]))[:1])
    if program in ("jq", "gojq", "jaq", "yq"):
        has_only_format_options = all(arg in ("-r", "-c", "-e", "-S", "-M") for arg in args if arg[:1] == "-")
        return "@concealed" if has_only_format_options and _JSON_STRUCTURE_PATTERN.fullmatch(script) else None
    if program in ("head", "cut") and re.fullmatch(r"-c ?(?:1-)?(?:[1-9]|1[0-2]) ", option_text):
        return "@concealed" if program == "head" else "@truncated"  # a short prefix identifies the kind of a token
    options = [arg for arg in args if arg[:1] == "-"]
    hides_values: object
    if program.endswith(("grep", "rg")):
        if not set("qlLc").isdisjoint(re.split("[ef]", short_options)[0]):
            return "@concealed"
        hides_values = (
            "o" in short_options
            and all(map(_GREP_FORMAT_OPTION_PATTERN.fullmatch, options))
            and _GREP_NAME_PATTERN.fullmatch(script)
        )
    elif program == "cut":
        hides_values = (
            "-d= " in option_text
            and "-f1 " in option_text
            and set(options) <= {"-d", "-d=", "-f", "-f1", "-s"}
            and option_text.count("-f") == 1
        )
    elif program.endswith("sed"):
        line_filters, separator, mask = script.rpartition(";")
        hides_values = (
            all(re.fullmatch("-[nEr]*e?", option) for option in options)
            and short_options.count("e") <= 1
            and _SED_LINE_FILTER_PATTERN.fullmatch(line_filters + separator)
            and _SED_MASK_PATTERN.fullmatch(mask.strip())
            and ("n" in short_options or not _PARTIAL_CLASS_PATTERN.search(mask.partition("=.")[0]))
        )
    else:
        hides_values = (
            "-F= " in option_text
            and len(options) == 1
            and "FS" not in option_text
            and _AWK_NAME_PATTERN.fullmatch(script)
        )
    return "@values-concealed" if hides_values else None


def _has_side_output(step: Step) -> bool:
    """Return whether `step` may write its input somewhere other than standard output."""
    has_output_file = step.program == "sort" and any(re.match("-[a-z]*o|--o", arg) for arg in step.args)
    return has_output_file or any(map(_SIDE_OUTPUT_PATTERN.search, step.args))


def _writes_other_file(step: Step) -> bool:
    """Return whether `step` writes a file that the rules for environment files do not protect."""
    return any(
        access == "write" and (not is_env_file(path) or bool(_UNPROTECTED_COPY_PATTERN.search(path)))
        for path, access in step.files
    )


def _exposes_output(step: Step) -> bool:
    """Return whether the output of `step` is printed, or stored where a later command can print it."""
    return step.facts.isdisjoint(("@captured", "@values-concealed")) or _writes_other_file(step)


class OutputLog:
    """The destinations of the output of one call's steps. They are analyzed only if a rule depends on them."""

    def __init__(self, steps: list[Step]) -> None:
        self._steps = steps
        self.environment_readers: list[Step] = []  # their output may include the value of any inherited variable
        self.is_traced = False  # whether a shell prints the commands that it runs
        self._prints_variables: bool | None = None
        self.pipelines: list[list[list[Step]]] = []  # the steps of each stage of each pipeline
        self.captures: list[tuple[list[Step], set[str]]] = []  # steps, and the facts that their destination implies
        # Each step that prints variables, the steps that produced their values, and whether one is a secret variable.
        self.printers: list[tuple[Step, list[Step], bool]] = []
        self.sources_by_variable: dict[str, list[Step]] = {}
        self.consumed_steps: set[Step] = set()  # their output is an argument of a program that does not print it
        self._is_resolved = False

    def resolve_facts(self) -> None:
        """Add this module's facts to the logged steps."""
        if self._is_resolved:
            return
        self._is_resolved = True
        for steps, facts in self.captures:
            _add_output_facts(steps, facts)
        for stages in self.pipelines:
            _analyze_pipeline(stages)
        has_loaded_env_file = any(
            "@assigns-variables" in step.facts and any(is_env_file(path) for path, _ in step.files)
            for steps, _ in self.captures
            for step in steps
        )
        for step, source_steps, prints_secret in self.printers:
            for source_step in source_steps if _writes_other_file(step) else ():
                source_step.facts.discard("@assigns-variables")
            if step.facts.isdisjoint(("@captured", "@values-concealed")):
                for source_step in source_steps:
                    source_step.facts -= {"@captured", "@assigns-variables"}
                if "@prints-environment" in step.facts:
                    prints_secret = has_loaded_env_file or "@filtered" not in step.facts or "@searched" in step.facts
                if prints_secret:
                    step.facts.add("@prints-secret")

    def is_harmless_access(self, step: Step, path: str, access: Access) -> bool:
        """Return whether `step` makes the `access` to the secret file `path` without disclosing or losing a value."""
        if (path, access) in step.scratch_files:
            return True
        if access == "write":
            is_in_place = step.program in TEXT_FILTERS and any(re.match("-[a-zA-Z]*i|--in", arg) for arg in step.args)
            is_new = step.parent is None and "$" not in path and not os.path.lexists(path)
            is_loss_free = not is_in_place and (is_new or step.is_edit_only(path))
            return is_loss_free and step.program in _WRITING_PROGRAMS and is_env_file(path)
        if access != "read":
            return False
        self.resolve_facts()
        facts = step.facts | {classify_filter(step)}
        if "@concealed" in facts:
            return True
        hides_values = not facts.isdisjoint(("@values-concealed", "@truncated"))
        if not is_env_file(path):
            return hides_values and bool(_ASSIGNMENT_FILE_PATTERN.search(path))
        is_copy = (
            step.program in _COPYING_PROGRAMS
            and (step.program not in TEXT_FILTERS or "@captured" in facts)
            and any(other_access == "write" for _, other_access in step.files)
            and not _writes_other_file(step)
        )
        return is_copy or hides_values or ("@assigns-variables" in facts and not self._may_print_variables())

    def _may_print_variables(self) -> bool:
        """Return whether any step of the call may print the variables that an environment file defines."""
        if self._prints_variables is None:
            script_readers = [
                step
                for step in self._steps
                if step.program.endswith(("awk", "jq", "yq")) and any(map(_ENVIRONMENT_PATTERN.search, step.args))
            ]
            # A step that is known to print a secret has its own rule, with a more specific message.
            readers = [
                step for step in (*self.environment_readers, *script_readers) if "@prints-secret" not in step.facts
            ]
            self._prints_variables = self.is_traced or any(map(_exposes_output, readers))
        return self._prints_variables


def _analyze_pipeline(stages: list[list[Step]]) -> None:
    """Add the facts of each pipeline stage that depend on later stages; `stages` holds the steps of each stage."""
    facts: set[str] = set()
    leaves_pipeline = False  # whether a later stage may store or send its input
    for steps in filter(None, reversed(stages)):
        if not all(map(_preserves_lines, steps)):  # a later filter may no longer find `NAME=` before each value
            facts = facts - {"@values-concealed"}
        _add_output_facts(steps, facts)
        for step in steps if leaves_pipeline else ():
            step.facts.discard("@assigns-variables")
        consumer = steps[-1]
        program = consumer.program
        has_other_reader = any(step.program in TEXT_FILTERS and not step.files for step in steps[:-1])
        # `xargs` turns its input into arguments, which an error message prints.
        is_argument = program != "echo" and consumer.parent is not None and consumer.parent.program == "xargs"
        if has_other_reader or is_argument or "@diverted" in consumer.facts or _has_side_output(consumer):
            facts, leaves_pipeline = set(), True
        elif fact := classify_filter(consumer):
            facts = {fact, *facts} if fact == "@values-concealed" else {fact, "@captured"}
        elif program in TEXT_FILTERS or program in ("base64", "echo"):  # `xargs` runs echo by default
            facts = facts | consumer.facts & {"@captured"}
            if any(access == "write" for _, access in consumer.files):
                facts, leaves_pipeline = facts & {"@captured"}, True
            if program in ("head", "tail") or (program.endswith(("grep", "rg")) and "-v" not in consumer.args):
                facts.add("@searched" if any(map(_SECRET_SEARCH_PATTERN.search, consumer.args)) else "@filtered")
        else:
            may_print_input = program in _PASSTHROUGH_PROGRAMS or FILE_OPERATIONS.get(program) == "read"
            facts, leaves_pipeline = set() if may_print_input and program != "pbcopy" else {"@captured"}, True


def _preserves_lines(step: Step) -> bool:
    """Return whether `step` passes on whole lines of its input, if it is a text filter or an encoder."""
    if step.program not in TEXT_FILTERS:
        return step.program != "base64"
    return step.program in _LINE_SELECTORS and not any(re.match("-[a-zA-Z]*[oc]|--only", arg) for arg in step.args)


def _add_output_facts(steps: list[Step], facts: set[str]) -> None:
    """Add `facts`, which describe where standard output goes, to `steps`.

    Facts about files apply only to a text filter, because another program may also send the files elsewhere.
    """
    for step in steps if facts else ():
        if "@diverted" in step.facts or _has_side_output(step):
            continue
        is_filter = step.program in _READING_PROGRAMS and all(access != "write" for _, access in step.files)
        step.facts |= facts if is_filter or not step.files else facts & {"@captured"}
