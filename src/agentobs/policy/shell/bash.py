"""Static evaluation of a shell script's variables, loops, pipes and redirections."""

import re

from agentobs.policy.globs import compile_lazily
from agentobs.policy.shell.disclosure import ASSIGNING_PROGRAMS, PRINTING_PROGRAMS, TEXT_FILTERS, is_secret_name
from agentobs.policy.shell.grammar import SyntaxTree
from agentobs.policy.shell.lexer import BraceText, Command, Expansion, Word
from agentobs.policy.shell.scratch import get_temporary_root
from agentobs.policy.shell.steps import DOWNLOADED_TEXT, UNKNOWN_TEXT, Step
lazy from agentobs.policy.shell.scanner import Scanner

_INNERMOST_BRACES_PATTERN = compile_lazily(r"\{([^{},]*+,[^{}]*+)\}")
_STDOUT_OPERATORS = frozenset([">", ">>", "1>", "1>>", "&>", "&>>"])
_SINGLE_WORD_PROGRAMS = ("basename", "date", "hostname", "id", "uname", "uuidgen", "whoami")  # each prints one word
# An expansion such as `${NAME#a}`, unless it is a prefix of at most 12 characters.
_EDITED_VARIABLE_PATTERN = compile_lazily(r"\$\{(\w+)(?!:0?:(?:\d|1[0-2])\})(?::[ \d:]|[/#%^,@])")
_STREAM_PATHS = frozenset(["/dev/null", "/dev/stdout", "/dev/stderr", "/dev/tty", "-"])


class ScriptWalker:
    """A visitor that passes each command of one script to `scanner`.

    The output of a command is either its known text or a placeholder.
    """

    def __init__(self, scanner: Scanner, commands: list[Command], parent: Step | None) -> None:
        self.scanner = scanner
        self.commands = commands
        self.parent = parent
        self._expanded_names: list[str] = []  # the variables that the current command's words refer to

    def visit_node(self, tree: SyntaxTree, stdin: str) -> str:
        scanner = self.scanner
        if isinstance(tree, int):
            command = self.commands[tree]
            if command.prefix == "!" and command.text:  # the next command may run because this one failed
                scope = scanner.control_flow.enter_scope()
                output = self._visit_command(command, stdin, tree)
                scanner.control_flow.exit_scope(scope, restores_directory=False)
                scanner.control_flow.finish_command("!", command.terminator)
                return output
            return self._visit_command(command, stdin, tree) if command.text else self._visit_header(command)
        node_type, children = tree
        if node_type == "list":
            return scanner.charge_text("".join([self.visit_node(child, stdin) for child in children]))
        if node_type in ("pipeline", "subshell", "conditional"):
            return self._visit_block(node_type, children, stdin)
        if node_type == "while_statement":
            return self._visit_loop_body(children, stdin, is_last=True)
        first_child, last_child = children[0], children[-1]
        if node_type == "redirected_statement" and isinstance(last_child, int):
            step = scanner.add_step(Step(self.commands[last_child].text, parent=self.parent))
            stdin, output_paths = self._apply_redirects(self.commands[last_child], step, stdin)
            step_count = len(scanner.steps)
            output = scanner.store_output(output_paths, self.visit_node(first_child, stdin))
            for inner_step in scanner.steps[step_count:] if output_paths or "@diverted" in step.facts else ():
                inner_step.facts.add("@diverted")
            scanner.control_flow.finish_command("", self.commands[last_child].terminator)
            return output
        assert isinstance(first_child, int)
        name, *values = self._expand_words(self.commands[first_child].words) or [""]
        if node_type == "function_definition":
            self._define_function(name, last_child)
            return ""
        outputs = []
        *_, last_value = distinct_values = dict.fromkeys(values or [UNKNOWN_TEXT])
        for value in distinct_values:
            scanner.assign_variable(name, value)
            outputs.append(self._visit_loop_body((last_child,), stdin, is_last=value == last_value))
        scanner.control_flow.add_alternatives([(name, list(distinct_values))])  # the loop may end early
        return scanner.charge_text("".join(outputs))

    def _visit_loop_body(self, children: tuple[SyntaxTree, ...], stdin: str, *, is_last: bool) -> str:
        """Visit one iteration. If it `is_last` and has an exemption, visit another with the state that it leaves."""
        scanner, step_count = self.scanner, len(self.scanner.steps)
        output = self._visit_block("conditional", children, stdin, is_last=False)
        if is_last:
            if any(step.scratch_files or "@disposable" in step.facts for step in scanner.steps[step_count:]):
                self._visit_block("conditional", children, stdin, is_last=False)
            scanner.control_flow.finish_command("loop", scanner.control_flow.terminator)
        return output

    def _define_function(self, name: str, body: SyntaxTree) -> None:
        """Define the function `name`, whose `body` is scanned at each call, or after the script if there is none."""
        scanner = self.scanner

        def scan_body(stdin: str) -> str:
            if scanner.deferred_scans.get(name) is scan_uncalled_body:
                del scanner.deferred_scans[name]
            step_count = len(scanner.steps)
            output = self.visit_node(body, stdin)
            if sum(step.program == name for step in scanner.steps[step_count:]) > 1 and _has_pipeline(body):
                scanner.steps[-1].facts.add("@fork-bomb")
            return output

        def scan_uncalled_body() -> None:
            cwd, scanner.cwd = scanner.cwd, scanner.project  # a later call may run it in the project
            scanner.active_functions.add(name)
            scan_body(UNKNOWN_TEXT)
            scanner.active_functions.discard(name)
            scanner.cwd = cwd

        if previous_scan := scanner.deferred_scans.pop(name, None):  # a conditional definition may not replace it
            previous_scan()
        scanner.functions[name], scanner.deferred_scans[name] = scan_body, scan_uncalled_body

    def _visit_block(
        self, node_type: str, children: tuple[SyntaxTree, ...], stdin: str, *, is_last: bool = True
    ) -> str:
        """Visit the `children` of a pipeline, subshell or conditional block, and return their output.

        `is_last` is false for every iteration of a loop but the last, after which the next operator applies.
        """
        scanner, control_flow = self.scanner, self.scanner.control_flow
        cwd, scope = scanner.cwd, control_flow.enter_scope()
        if node_type == "pipeline":
            stages = []
            for child in children:
                step_count = len(scanner.steps)
                stdin = self.visit_node(child, stdin)
                stages.append(scanner.steps[step_count:])
            scanner.output_log.pipelines.append(stages)
        else:
            stdin = self.visit_node(("list", children), stdin)
        control_flow.exit_scope(scope, restores_directory=node_type != "conditional")
        if node_type != "conditional":
            scanner.cwd = cwd
        if is_last:
            control_flow.finish_command(node_type, control_flow.terminator)
        return stdin

    def _visit_header(self, command: Command) -> str:
        self._expand_words(command.words)
        return ""

    def _visit_command(self, command: Command, stdin: str, command_index: int) -> str:
        scanner = self.scanner
        step = Step(command.text, self.parent)
        has_input_text = "<<" in command.text and any(operator.endswith("<<") for operator, _ in command.redirects)
        if command.is_plain and not (command.assignments or has_input_text):
            scanner.control_flow.terminator = command.terminator
            output = self._run_command(command, command.words, step, stdin)  # type: ignore[arg-type]
        else:
            output = self._expand_and_run_command(command, step, stdin)
        if command.terminator == "||" and self._is_exit_handler(command_index + 1):
            scanner.control_flow.pending_alternatives = {}  # the script continues only if the chain succeeded
        scanner.control_flow.finish_command(step.program, command.terminator)
        return output

    def _is_exit_handler(self, command_index: int) -> bool:
        """Return whether the commands from `command_index`, which follow `||`, at most print a message and exit."""
        expected_prefixes = ("||", "{")
        for command in self.commands[command_index : command_index + 4]:
            if command.prefix not in expected_prefixes or command.terminator in ("|", "&"):
                break
            if command.words[:1] == ["exit"] or (command.words[:1] == ["return"] and self.scanner.active_functions):
                return True
            if command.prefix == "||" or command.words[:1] not in (["echo"], ["printf"]):
                break
            expected_prefixes = (";", "&&")
        return False

    def _expand_and_run_command(self, command: Command, step: Step, stdin: str) -> str:
        """Run `command` as `step`, and log where the values of its variables and substitutions go."""
        scanner, output_log = self.scanner, self.scanner.output_log
        step_count, self._expanded_names = len(scanner.steps), []
        words = self._expand_words(command.words)
        scanner.control_flow.terminator = command.terminator
        previous_values = []
        for name, values in command.assignments:
            value = " ".join([self._expand_to_text(value) for value in values])
            if name.endswith("+"):
                value = (scanner.get_variable(name := name[:-1]) or f"${name}") + value
            scanner.control_flow.terminator = command.terminator
            previous_values.append((name, [scanner.assign_variable(name, value, is_exported=bool(words))]))
        substituted_steps, expanded_names = scanner.steps[step_count:], self._expanded_names
        output = self._run_command(command, words, step, stdin)
        if words:  # an assignment before a command applies only to that command
            scanner.control_flow.add_alternatives(previous_values)
        if substituted_steps:
            is_assignment = step.program in ASSIGNING_PROGRAMS or (command.is_plain and bool(command.assignments))
            facts = {"@captured", "@assigns-variables"} if is_assignment else {"@captured"}
            output_log.captures.append((substituted_steps, facts))
            if not is_assignment and step.program not in PRINTING_PROGRAMS:
                output_log.consumed_steps.update(substituted_steps)
        if "${" in step.text:
            expanded_names += _EDITED_VARIABLE_PATTERN.findall(step.text)
        if not substituted_steps and expanded_names in ([], ["?"]):
            return output
        source_steps = [source for source in substituted_steps if source not in output_log.consumed_steps] + [
            source_step for name in set(expanded_names) for source_step in output_log.sources_by_variable.get(name, ())
        ]
        scanner.charge_work(10 * len(source_steps))
        prints_input = step.program in TEXT_FILTERS and any(
            operator.endswith("<<") for operator, _ in command.redirects
        )
        if step.program in PRINTING_PROGRAMS or prints_input or step.program[:1] == "$":
            if any(_may_be_inherited(scanner, name) for name in expanded_names):
                output_log.environment_readers.append(step)
            prints_secret = any(name not in scanner.variables and is_secret_name(name) for name in expanded_names)
            if prints_secret or source_steps:
                output_log.printers.append((step, source_steps, prints_secret))
        elif source_steps and step.program in ASSIGNING_PROGRAMS:
            names = [name for name, _ in previous_values] + [arg.partition("=")[0] for arg in step.args]
            output_log.sources_by_variable.update(dict.fromkeys(names, source_steps))
        return output

    def _run_command(self, command: Command, words: list[str], step: Step, stdin: str) -> str:
        scanner = self.scanner
        if not command.redirects:
            return scanner.scan_command(words, step, stdin) if words else ""
        stdin, output_paths = self._apply_redirects(command, step, stdin)
        step_count, scanner.is_output_saved = len(scanner.steps), bool(output_paths) and "/dev/" not in output_paths[-1]
        output = scanner.scan_command(words, step, stdin)
        scanner.is_output_saved = False
        if output_paths:
            scanner.output_log.captures.append((scanner.steps[step_count:], {"@captured"}))
        elif "@diverted" in step.facts:
            for inner_step in scanner.steps[step_count:]:
                inner_step.facts.add("@diverted")
        elif any(operator in _STDOUT_OPERATORS and word == "/dev/null" for operator, word in command.redirects):
            scanner.output_log.captures.append((scanner.steps[step_count:], {"@captured", "@concealed"}))
        return scanner.store_output(output_paths, output if words else stdin)

    def _apply_redirects(self, command: Command, step: Step, stdin: str) -> tuple[str, list[str]]:
        """Record the redirections of `command`, and return its standard input and the paths of its output files."""
        scanner, output_paths = self.scanner, []
        for operator, word in command.redirects:
            redirect_target = self._expand_to_text(word)
            if operator.endswith("<<"):
                stdin = redirect_target
            elif operator.endswith("<"):
                stdin = scanner.read_file(step, redirect_target)
            elif redirect_target not in _STREAM_PATHS and not (operator.endswith("&") and redirect_target.isdecimal()):
                scanner.record_write(step, redirect_target, preserves_content=operator.endswith((">>", "<>")))
                if not operator.startswith("2"):
                    output_paths.append(redirect_target)
            elif redirect_target != "/dev/null" and not operator.startswith("2"):
                step.facts.add("@diverted")
        return stdin, output_paths

    def _expand_words(self, words: list[Word]) -> list[str]:
        expanded_words: list[str] = []
        for word in words:
            if isinstance(word, str):
                expanded_words.append(word)
                continue
            fields = [""]
            for part in word:
                if isinstance(part, str):
                    fields[-1] += part
                else:
                    value = self._evaluate_expansion(part)
                    first_field, *other_fields = (
                        [value] if part.is_quoted and part.name != "@" else re.split(r"\s+", value)
                    )
                    if value == UNKNOWN_TEXT and get_temporary_root(fields[-1]) and _may_split(part):
                        other_fields = [UNKNOWN_TEXT]  # only the first word gets the directory as a prefix
                    fields[-1] += first_field
                    fields += other_fields
            has_braces = any(isinstance(part, BraceText) for part in word)
            for field in filter(None, fields):
                expanded_words += self._expand_braces(field) if has_braces else [field]
        return expanded_words

    def _expand_braces(self, word: str) -> list[str]:
        expanded_words, pending_words = [], [word]
        while pending_words:
            word = self.scanner.charge_text(pending_words.pop())
            if match := _INNERMOST_BRACES_PATTERN.search(word):
                choices = match[1].split(",")
                self.scanner.charge_work(len(choices) * (len(word) + 200))
                pending_words += [word[: match.start()] + choice + word[match.end() :] for choice in reversed(choices)]
            else:
                expanded_words.append(word)
        return expanded_words

    def _expand_to_text(self, word: Word) -> str:
        if isinstance(word, str):
            return word
        return "".join([part if isinstance(part, str) else self._evaluate_expansion(part) for part in word])

    def _evaluate_expansion(self, expansion: Expansion) -> str:
        scanner = self.scanner
        if expansion.script:
            cwd, scope = scanner.cwd, scanner.control_flow.enter_scope()
            tree, commands = expansion.script
            with scanner:
                output = ScriptWalker(scanner, commands, self.parent).visit_node(tree, UNKNOWN_TEXT)
            scanner.control_flow.exit_scope(scope, restores_directory=True)
            scanner.cwd = cwd
            if expansion.name == "$":
                return DOWNLOADED_TEXT if DOWNLOADED_TEXT in output else output.rstrip("\n")
            scanner.file_contents[path := f"/dev/fd/{len(scanner.file_contents) + 63}"] = output
            return path
        name_count = len(self._expanded_names)
        fallback = self._expand_to_text(expansion.fallback) if expansion.fallback else ""
        if not expansion.name:
            del self._expanded_names[name_count:]
            return UNKNOWN_TEXT
        self._expanded_names.append(expansion.name)
        return scanner.expand_variable(expansion.name, fallback) or f"${expansion.name}"


def _may_split(expansion: Expansion) -> bool:
    """Return whether `expansion` is a command substitution that may expand to several words."""
    commands = expansion.script[1] if expansion.script and not expansion.is_quoted else []
    return any(command.words and command.words[0] not in _SINGLE_WORD_PROGRAMS for command in commands[:1])


def _may_be_inherited(scanner: Scanner, name: str) -> bool:
    """Return whether the value of the variable `name` may come from the environment."""
    value = scanner.get_variable(name)
    return name.isidentifier() and (value is None or bool(re.search(r"\$[A-Za-z]", value)))


def _has_pipeline(tree: SyntaxTree) -> bool:
    return not isinstance(tree, int) and (tree[0] == "pipeline" or any(map(_has_pipeline, tree[1])))
