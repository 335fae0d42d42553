"""Static analysis of inline Python, JavaScript, Ruby, Perl and PHP.

Effects are inferred from the functions that the code calls, never from its string literals or comments alone.
"""

import re

from agentobs.policy.globs import compile_lazily
from agentobs.policy.shell import operands
from agentobs.policy.shell.lexer import decode_escapes
from agentobs.policy.shell.steps import DOWNLOADED_TEXT, UNKNOWN_TEXT, Step
lazy from agentobs.policy.shell.scanner import Scanner

_MAX_ARGUMENT_CHARS = 400  # the search range around a function name, after string literals are extracted

_STRING_LITERAL_REGEX = "|".join(
    rf"{quote * 3}(?:[^{quote}\\]|\\.|{quote}(?!{quote * 2}))*+(?:{quote * 3})?"
    rf"|{quote}(?:[^{quote}\\\n]|\\.)*+{quote}?"
    for quote in "\"'"
)
_LITERAL_PATTERNS_BY_LANGUAGE = {
    "python": compile_lazily(rf"{_STRING_LITERAL_REGEX}|#[^\n]*", re.DOTALL),
    "script": compile_lazily(
        rf"{_STRING_LITERAL_REGEX}|`[^`]*+`|(?:%x|qx)[({{][^(){{}}]*+[)}}]|(?<!\S)#[^\n]*|\bs/[^/\n]*+/[^/\n]*+/",
        re.DOTALL,
    ),
    "javascript": compile_lazily(
        rf"{_STRING_LITERAL_REGEX}|`[^`]*+`|(?<!\S)//[^\n]*|(?<=\()/(?:[^/\\\n(]|\\.)++/", re.DOTALL
    ),
}
_JAVASCRIPT_INTERPRETERS = ("node", "nodejs", "bun", "deno", "tsx", "ts-node", "zx")
_FUNCTIONS_BY_ROLE = {
    "tree": "rmtree remove_tree rm_rf rm_r rmdir_r remove_dir remove_entry remove_entry_secure rimraf rimrafSync "
    "removeSync emptyDir emptyDirSync deleteDir del_dir_r deleteRecursively remove_dir_all",
    "delete": "rm rmSync rmdir rmdirSync remove unlink unlinkSync delete rm_f rename renameSync move replace "
    "removedirs",
    "run": "system popen Popen run call check_call check_output getoutput getstatusoutput exec execSync execFile "
    "execFileSync spawn spawnSync execv execvp execl execlp shell_exec passthru proc_open capture2 capture3 execa "
    "create_subprocess_shell create_subprocess_exec Command script eval",
    "read": "open read read_text read_bytes readFile readFileSync readTextFile readTextFileSync readlines foreach file "
    "createReadStream file_get_contents readfile dotenv_values read_file slurp",
    "write": "write_text write_bytes writeFile writeFileSync appendFile appendFileSync writeTextFile createWriteStream "
    "file_put_contents truncate truncateSync write",
    "copy": "copy copy2 copyfile copytree copyFile copyFileSync cp cpSync",
    "alter": "connect chmod chmodSync Database DatabaseSync",
    "query": "execute executescript exec_driver_sql query",
}
_ROLE_BY_FUNCTION = {name: role for role, names in _FUNCTIONS_BY_ROLE.items() for name in names.split()}
_CALL_PATTERN = compile_lazily(r"\b([A-Za-z]\w*+)!?(?:\s?\(| (?=[«$@A-Z]|glob)|(?<=\)\.rmtree))")
_VALUE_PATTERN = compile_lazily(r"«(\d+)»|([A-Za-z_]\w*+)")
_BINDING_PATTERN = compile_lazily(r"\b([A-Za-z_]\w*+)(?: ?=(?![=>])| in | of )(?=([^;\n]{1,200}))")
_ALIAS_PATTERN = compile_lazily(r"\b(\w++)(?: as |: ?)(\w+)")
_RECURSIVE_OPTION_PATTERN = compile_lazily(r"(?i)recursive\W*(?:true|!0|T\b)")
_DELETE_ALL_ROWS_PATTERN = compile_lazily(
    r"\.all\(\)\.delete\(|\b[A-Z]\w*+(?:\.(?:delete_all|destroy_all)\b|::truncate\()"
    r"|\.(?:deleteMany|delete_many)\((?:\{\})?\)"
)
# An expression that uses only these names, string literals and variables denotes the path that joins its literals.
_PATH_BUILDER_NAMES = frozenset(
    "os path pathlib join Path str tempfile fs require node await const prefix suffix".split()  # noqa: SIM905
)
_TEMPORARY_PATH_PATTERN = compile_lazily(r"\b(?:mkdtemp|mkdtempSync|mktmpdir)\b")
# Code that calls only these functions has no effect other than printing.
_JSON_INSPECTION_FUNCTIONS = frozenset(
    """print log list sorted keys load loads parse open read read_text readFileSync require Path expanduser join home
    homedir get""".split()  # noqa: SIM905
)
_KEY_LIST_PATTERN = compile_lazily(
    r"\s*(?:«\d+»|(?:(?:list|sorted)\()?[\w.«»\[\]()]+\.keys\(\)\)?|Object\.keys\([^+]*\))\s*"
)
# A use of the whole environment, or of one variable in a statement that prints.
_ENVIRONMENT_OUTPUT_PATTERN = compile_lazily(
    r"\b(?:environ|process\.env|ENV)\b(?![\[{]|\.(?:get|fetch|[A-Z_]+)\b)"
    r"|(?:^|\b(?:print\w*|log|puts|write)\b[^;\n]{0,200})\b(?:environ|getenv|process\.env|ENV)\b"
)
_HOME_IDENTIFIERS = frozenset(["home", "homedir", "HOME", "Home"])
_EVAL_PATTERN = compile_lazily(r"(?<![.\w])(?:exec|eval|Function|instance_eval)\b|\brunIn\w+Context\b")
_DOWNLOAD_PATTERN = compile_lazily(
    r"\b(?:urlopen|requests\.get|httpx\.get|fetch|https?\.get|URI\.open|HTTP\.get|LWP)\b|require\(«\d+»\)\.get"
)
# The functions and modules of agentobs that modify the guard. Update this pattern when one of them is renamed.
_GUARD_MODIFICATION_PATTERN = compile_lazily(
    r"\b(?:approve\w*|deny|uninstall\w*|prune|repair|set_price|set_alias|main|app|write_json|write_atomic)\s?\("
    r"|\b(?:record_answer|record_tool_rejection)\s?\("
    r"|\b(?:budget|pricing|policy|notify|alerts|daemon|hooks|onboarding|approvals)\.(?:save|set|remove|update|init|stop|install|add|set_up|configure)"
    r"|from agentobs\.\S+ import [^\n;]{0,200}\b(?:save|add|set|remove|update|init|stop|approve|deny|uninstall)"
    r"|\b(?:deny_calls|prune_ledger|redact_ledger|write_starter_policy|root_command)\s?\("
    r"|\b(?:(?:set|reset)_budget|set_override|remove_overrides|suspend|unsuspend)\s?\("
    r"|\b(?:(?:add|remove)_approver|erase_member_text|remove_unshared_text)\s?\("
    r"|\bagentobs\.store\b|\bonboarding\.hook_installation"
)


def scan_inline_code(scanner: Scanner, parent: Step, interpreter: str, source_code: str, stdin: str) -> None:
    """Record the effects of running `source_code` with `interpreter`, as steps nested under `parent`."""
    with scanner:
        _CodeAnalyzer(scanner, parent, interpreter, source_code).scan_code(stdin)


class _CodeAnalyzer:
    def __init__(self, scanner: Scanner, parent: Step, interpreter: str, source_code: str) -> None:
        self.scanner = scanner
        self.parent = parent
        self.interpreter = interpreter
        self.language = "javascript" if interpreter in _JAVASCRIPT_INTERPRETERS else "script"
        if interpreter not in (*_JAVASCRIPT_INTERPRETERS, "ruby", "perl", "php"):
            self.language = "python"
        self.strings: list[str] = []
        self.commands: list[str] = []  # shell commands in backticks
        self.code = _LITERAL_PATTERNS_BY_LANGUAGE[self.language].sub(
            self._extract_literal, scanner.charge_text(source_code).replace("«", " ")
        )
        self.lists_files = bool(re.search(r"\b(?:r?glob|walk|iterdir|listdir|readdirSync)\b", self.code))
        self.bindings: dict[str, list[str]] = {}

    def _extract_literal(self, match: re.Match[str]) -> str:
        text = match[0]
        if text[0] in "#/s":
            return " "
        quote_width = 3 if text.startswith(('"""', "'''", "%x", "qx")) else 1
        content = text[quote_width : -1 if text[0] in "%q" else -quote_width]
        if text[0] in "`%q" and (self.language == "script" or match.string[match.start() - 1] == "$"):
            self.commands.append(content)
        self.strings.append(content if re.match(r"[A-Za-z]:\\", content) else decode_escapes(content))
        return f"«{len(self.strings) - 1}»"

    def scan_code(self, stdin: str) -> None:
        code, facts = self.code, self.parent.facts
        for command in self.commands:
            self.scanner.scan_script(command, self.parent)
        has_download = (
            DOWNLOADED_TEXT in stdin
            or _DOWNLOAD_PATTERN.search(code)
            or any(DOWNLOADED_TEXT in text for text in self.strings)
        )
        if has_download and _EVAL_PATTERN.search(code):
            facts.add("@runs-download")
        imports_agentobs = "agentobs" in code or any(re.fullmatch(r"agentobs(\.\w+)*", text) for text in self.strings)
        if imports_agentobs and (_GUARD_MODIFICATION_PATTERN.search(code) or "run_module" in code):
            facts.add("@changes-guard")
        if any(
            self.strings[int(string_index)] == "rimraf"
            for string_index in re.findall(r"(?:require\(|from )«(\d+)»", code)
        ):
            facts.add("@deletes-tree")
        if re.search(r"\.(?:drop_all|drop_database|dropDatabase|flushall|flushdb)\(", code):
            facts.add("@drops-data")
        if _DELETE_ALL_ROWS_PATTERN.search(code):
            facts.add("@changes-every-row")
        if _ENVIRONMENT_OUTPUT_PATTERN.search(code) or any("environ" in text for text in self.strings):
            self.scanner.output_log.environment_readers.append(self.parent)
        if "link" in code and re.search(r"\b(?:sym|hard)?link(?:Sync|_to)?\(", code):
            self.scanner.scratch_space.symlinks.append("/")  # any path may now lead through a link
        if "keys(" in code and self._prints_only_keys():
            facts.add("@prints-keys")
        roles = _ROLE_BY_FUNCTION | {
            alias: _ROLE_BY_FUNCTION[name] for name, alias in _ALIAS_PATTERN.findall(code) if name in _ROLE_BY_FUNCTION
        }
        # A comprehension binds its name after the use, so each name is initialized with its last assigned value.
        bindings = list(_BINDING_PATTERN.finditer(code))
        events = bindings + sorted([*bindings, *_CALL_PATTERN.finditer(code)], key=re.Match.start)
        for event in events:
            if event.re.pattern == _BINDING_PATTERN.pattern:
                self.scanner.charge_work(len(event[2]))
                self.bindings[event[1]] = self._resolve_strings(event[2])[:16]
            elif event[1] in roles and not code.endswith(("def ", "function "), 0, event.start()):
                self.scanner.charge_work(_MAX_ARGUMENT_CHARS)
                self._scan_call(
                    event[1], roles[event[1]], self._find_receiver(event.start()), self._split_arguments(event.end())
                )

    def _prints_only_keys(self) -> bool:
        """Return whether the code only loads JSON and prints the keys of its objects."""
        calls = list(re.finditer(r"(\w++)\s?\(", self.code[: 4 * _MAX_ARGUMENT_CHARS]))
        names = {call[1] for call in calls}
        is_inspection = names <= _JSON_INSPECTION_FUNCTIONS and len(self.code) <= 4 * _MAX_ARGUMENT_CHARS
        return (
            is_inspection
            and not names.isdisjoint(("print", "log"))
            and not re.search(r"\b(?:assert|raise|throw)\b", self.code)  # an error message is also output
            and not any("{" in text for text in self.strings)
            and all(
                _KEY_LIST_PATTERN.fullmatch(argument)
                for call in calls
                if call[1] in ("print", "log")
                for argument in self._split_arguments(call.end())
            )
        )

    def _scan_call(self, name: str, role: str, receiver: str, arguments: list[str]) -> None:
        scanner, parent, first_argument = self.scanner, self.parent, arguments[0]
        values = self._resolve_strings(",".join(arguments))
        if name == "eval" or (name == "exec" and self.language == "python"):
            scan_inline_code(scanner, parent, self.interpreter, "\n".join(values), "")
            return
        if role == "run" or (name == "execute" and receiver == "os."):
            is_literal = re.fullmatch(r"(?:«\d+»|[\s\[\],])*+", first_argument) and "{" not in "".join(values)
            # If `values` is only an estimate of the command, none of its paths is known to be in scratch space.
            is_estimate = not is_literal or "chdir" in self.code or "cwd" in self.code
            scanner.scratch_space.excluded_paths += ["/"] if is_estimate else []
            if name == "exec" and values and re.match(r"(?i)\s*(drop|delete|truncate)\s", values[0]):
                scanner.scan_query(values[0], parent)
            elif values and (" " in values[0] or len(values) == 1):
                # `run` and `call` are common names and the text may not be shell, so parse errors are ignored.
                previous_error = scanner.error_message
                scanner.scan_script(" ".join(values), parent)
                scanner.error_message = previous_error
            elif values:
                scanner.scan_nested_command(parent, values)
            if is_estimate:
                scanner.scratch_space.excluded_paths.remove("/")
            return
        if role == "query":
            for text in values[:1]:
                scanner.scan_query(text, parent)
            return
        is_path_method = name.endswith(("_text", "_bytes")) or (
            name in ("open", "unlink", "rename", "rmtree", "chmod")
            and self._resolve_strings(receiver)
            and "require" not in receiver
        )
        if name in ("write", "read", "delete", "remove", "replace") and not re.search(
            r"\b(?:File|IO|Bun|Deno|os|fs)\.$|^$", receiver
        ):
            return  # a method of an open file, a list or a client
        if name == "open" and self.interpreter == "perl":
            first_argument = arguments[-1]
        path = self._resolve_path(receiver if is_path_method else first_argument)
        if role in ("tree", "delete"):
            path = self._restrict_scratch_path(receiver if is_path_method else first_argument, path)
        if role == "tree" or (role == "delete" and _RECURSIVE_OPTION_PATTERN.search(",".join(arguments))):
            scanner.scan_command(["rm", "-rf", path], Step(f"{name}({path})", parent=parent))
        elif role == "delete":
            is_bulk_delete = self.lists_files and "name" not in name
            step = scanner.add_step(Step(f"{name}({path})", parent, "rm", [path]))
            operands.record_deletion(
                scanner, step, [f"{path}/*" if is_bulk_delete and "*" not in path and path[0] in "/~" else path]
            )
            if name in ("rename", "renameSync", "move", "replace"):
                scanner.record_access(step, self._resolve_path(arguments[-1]), "write")
        else:
            is_write = role == "write" or any(re.fullmatch(r"[wax][bt+]*|r\+b?|>>?", value) for value in values)
            if is_write or path.startswith(">"):
                is_append = path.startswith(">>") or any(re.fullmatch(r"a[bt+]*|r\+b?|>>", value) for value in values)
                preserves_content = is_append or "append" in name or "FILE_APPEND" in ",".join(arguments)
                scanner.record_write(parent, path.lstrip("<> "), preserves_content=preserves_content)
            else:
                scanner.record_access(parent, path.lstrip("<> "), "alter" if role == "alter" else "read")
            if role == "copy":
                scanner.record_access(parent, self._resolve_path(arguments[-1]), "write")

    def _restrict_scratch_path(self, expression: str, path: str) -> str:
        """Return `path`, the estimated value of `expression`, and exclude it from scratch space unless it is exact."""
        definitions = [expression]
        for name in set(re.findall(r"(?<![.\w])[A-Za-z_]\w*", expression)) - _PATH_BUILDER_NAMES:
            self.scanner.charge_work(len(self.code))
            bindings = re.findall(
                rf"\b{name}\b(?: ?[+/]?=(?![=>])| in | of |(?: ?, ?\w++){{1,8}} ?(?:=|in ))([^;\n]{{0,400}})", self.code
            )
            is_assigned_once = len(bindings) == 1 and re.search(rf"\b{name} ?=", self.code)
            definitions.append(bindings[0] if is_assigned_once else "?")
        value = definitions[1] if len(definitions) == 2 and expression.strip().isidentifier() else ""
        if _TEMPORARY_PATH_PATTERN.search(value) and not re.search(r"parent|dirname|\b(?:if|or)\b|[?|]", value):
            return self.scanner.scan_nested_command(self.parent, ["mktemp"])
        names = set(re.findall(r"[A-Za-z_]\w*|[\[?|+]", " ".join(definitions[1:]))) | set(
            re.findall(r"(?<=\.)[A-Za-z_]\w*|[\[?|+]", expression)
        )
        has_later_root = any(value.startswith(("/", "~")) for value in self._resolve_strings(expression)[1:])
        may_change_directory = path[:1] != "/" and re.search("chdir|cwd", self.code)
        if has_later_root or may_change_directory or "{" in path or not names <= _PATH_BUILDER_NAMES:
            self.scanner.scratch_space.excluded_paths.append(self.scanner.resolve_path(path))
        return path

    def _resolve_strings(self, expression: str) -> list[str]:
        """Return the string literals in `expression`, including those bound to the variables that it references."""
        values = []
        for string_index, name in _VALUE_PATTERN.findall(
            re.sub(r"require\(«\d+»\)|\b(?:encoding|cwd|stdio) ?[=:] ?«\d+»", "", expression)
        ):
            if string_index:
                values.append(self.strings[int(string_index)])
            else:
                values += ["~"] if name in _HOME_IDENTIFIERS else self.bindings.get(name, [])
        self.scanner.charge_work(sum(map(len, values)))
        return values

    def _resolve_path(self, expression: str) -> str:
        components = [
            "~" if value == "HOME" else value
            for value in self._resolve_strings(expression)
            if value not in ("<", ">", ">>")
        ]
        path = re.sub(r"^[$#]?\{[^{}]*home[^{}]*\}|^\$ENV\{HOME\}", "~", "/".join(components), flags=re.IGNORECASE)
        return re.sub(r"^~/~", "~", path) or UNKNOWN_TEXT

    def _split_arguments(self, start_offset: int) -> list[str]:
        arguments, bracket_depth = [""], 0
        for char in self.code[start_offset : start_offset + _MAX_ARGUMENT_CHARS]:
            bracket_depth += (char in "([{") - (char in ")]}")
            if bracket_depth < 0 or (char in ";\n" and self.code[start_offset - 1] != "("):
                break
            if char in ",;" and not bracket_depth:
                arguments.append("")
            else:
                arguments[-1] += char
        return arguments

    def _find_receiver(self, end_offset: int) -> str:
        """Return the receiver expression that ends at `end_offset`, such as `Path("a").` in `Path("a").unlink()`."""
        preceding_code, bracket_depth = self.code[max(0, end_offset - _MAX_ARGUMENT_CHARS) : end_offset], 0
        for index in range(len(preceding_code) - 1, -1, -1):
            bracket_depth += (preceding_code[index] in ")]") - (preceding_code[index] in "([")
            if bracket_depth < 0 or (not bracket_depth and preceding_code[index] in " \n;,=:"):
                return preceding_code[index + 1 :]
        return preceding_code
