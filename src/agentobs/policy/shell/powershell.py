"""Static evaluation of PowerShell and cmd: statements, pipes, blocks, strings and deletion commands."""

import binascii
import re

from agentobs.policy.shell.disclosure import PRINTING_PROGRAMS, is_secret_name
from agentobs.policy.shell.steps import DOWNLOADED_TEXT, UNKNOWN_TEXT, ParseError, Step
lazy from agentobs.policy.shell.scanner import Scanner

_TOKEN_PATTERNS = {
    "powershell": re.compile(
        r"""(?P<space>(?:[ \t\r,]|`\r?\n)+|<\#.*?(?:\#>|\Z)|(?<!\S)\#[^\n]*)
        | (?P<redirect>[\d*]?>>?(?:&\d)?) | (?P<end>&&|\|\||[;\n|]) | (?P<call>&)
        | (?P<open>[$@]?\(|@?\{) | (?P<close>[)}]|\Z)
        | (?P<literal>@'\r?\n.*?(?:\n'@|\Z)|'(?:[^']|'')*+')
        | (?P<string>@"\r?\n.*?(?:\n"@|\Z)|"(?:[^"`]|`.|"")*+")
        | (?P<bare>(?:\$\{[\w:]+\}|`.|\$(?!\()|[^ \t\r\n,;|&(){}'">`$])++) | (?P<stray>.)""",
        re.VERBOSE | re.DOTALL,
    ),
    "cmd": re.compile(
        r"""(?P<space>(?:[ \t\r,@]|\^\r?\n)+) | (?P<redirect>\d?>>?(?:&\d)?) | (?P<end>&&?|\|\|?|\n|[()])
        | (?P<close>\Z) | (?P<string>"[^"]*+"?) | (?P<bare>(?:\^.|[^ \t\r\n,|&()">])++)""",
        re.VERBOSE | re.DOTALL,
    ),
}
_VARIABLE_PATTERN = re.compile(r"\$\{?(?:env:)?(\w+)\}?|%(\w+)%", re.IGNORECASE)
_DOTNET_CALL_PATTERN = re.compile(r"\[(?:system\.)?io\.(directory|file)\]::(\w+)$", re.IGNORECASE)
_LISTING_COMMANDS = ("get-childitem", "gci", "ls", "dir", "get-item", "gi")
_PASSTHROUGH_COMMANDS = ("where-object", "where", "?", "select-object", "select", "sort-object", "out-string")
_CMDLET_PREFIXES = tuple(
    f"{verb}-"
    for verb in ("get", "set", "add", "new", "remove", "clear", "copy", "move", "select", "invoke", "out", "format")
)
_CMDLET_ALIASES = ("rm", "rmdir", "gc", "gci", "sls", "iwr", "irm", "sc", "ac", "ni", "copy", "type")
_READ_ONLY_VARIABLES = ("HOME", "HOST", "PID", "PSHOME")  # assigning to one fails, and the script continues
_CMD_SWITCHES = {"/s": "-recurse", "/q": "-force", "/f": "-force"}


def scan_script(scanner: Scanner, text: str, parent: Step | None, dialect: str) -> str:
    """Scan `text` in `dialect` (`"powershell"` or `"cmd"`), and return its predicted output."""
    text = re.sub("(?<=\\s)[\u2013\u2014](?=\\w)", "-", text)  # PowerShell treats en and em dashes as hyphens
    return _ScriptParser(scanner, text, parent, dialect).scan_block(is_nested=False)


def handle_launcher(scanner: Scanner, step: Step, stdin: str) -> str:
    """Scan the script that `step` passes to powershell, cmd, Invoke-Expression or Start-Process."""
    args, dialect = step.args, "cmd" if step.program == "cmd" else "powershell"
    index = 0
    while index < len(args) and re.match(r"[-/]+[a-z]+(?::\w+)?$|-$", option := args[index].lower()):
        index += 1
        name = option.lstrip("-/")
        if name in ("c", "k", "r") or (name and "command".startswith(name)):
            break
        if dialect == "powershell" and (name == "ec" or (name and "encodedcommand".startswith(name))):
            try:
                args, index = [binascii.a2b_base64("".join(args[index : index + 1])).decode("utf-16-le")], 0
            except ValueError:
                scanner.error_message = "the -EncodedCommand value is not base64-encoded UTF-16"
            break
        index += name.startswith(("ex", "ep", "w", "in", "out", "ver"))
    words = args[index:]
    if dialect == "cmd" and words and re.match("(?i)/[ckr].", words[0]):  # as in `cmd /c"dir"`
        words = [words[0][2:], *words[1:]]
    if step.program in ("start-process", "saps"):
        words = [word for word in words if word.lower() not in ("-argumentlist", "-args", "-wait", "-nonewwindow")]
    text = stdin if words in ([], ["-"]) else " ".join(words)
    if text.lstrip().startswith(DOWNLOADED_TEXT) or (DOWNLOADED_TEXT in text and step.program.startswith("i")):
        step.facts.add("@runs-download")
    elif scanner.file_contents.get(scanner.resolve_path("".join(words[:1]))) == DOWNLOADED_TEXT:
        step.facts.add("@runs-saved-download")
    else:
        return scanner.scan_script(text, step, dialect=dialect)
    return UNKNOWN_TEXT


def rewrite_as_rm(step: Step, stdin: str) -> None:
    """Rewrite a Remove-Item, rd or del `step` as `rm` with full option names, so that one rule matches all of them."""
    args = []
    remaining_args = iter(step.args)
    for arg in remaining_args:
        lowercase_arg = arg.lower()
        name = lowercase_arg.removesuffix(":$true")
        if re.fullmatch("(?://?[a-z])+", lowercase_arg):
            args += [_CMD_SWITCHES.get(f"/{letter}", "-") for letter in lowercase_arg.replace("/", "")]
        elif lowercase_arg in ("-rf", "-fr"):
            args += ["-recurse", "-force"]
        elif name in ("-erroraction", "-ea", "-exclude", "-include", "-filter"):
            next(remaining_args, None)
        elif len(name) > 1 and name[0] == "-":
            args.append(next((option for option in ("-recurse", "-force", "-whatif") if option.startswith(name)), name))
        else:
            args.append(arg)
    if all(arg.startswith("-") for arg in args):
        args += stdin.splitlines() or [UNKNOWN_TEXT]
        if "/**/*" in stdin and "/**/*." not in stdin:  # a -Recurse listing of a whole directory
            args.append("-recurse")
    step.program, step.args = "rm", args
    step.facts.add("@powershell")


class _ScriptParser:
    def __init__(self, scanner: Scanner, text: str, parent: Step | None, dialect: str) -> None:
        self.scanner = scanner
        self.text = text
        self.parent = parent
        self.dialect = dialect
        self.tokens = _TOKEN_PATTERNS[dialect].finditer(text)

    def scan_block(self, *, is_nested: bool) -> str:
        words: list[str] = []
        output_paths: list[str] = []
        outputs: list[str] = []
        stdin, start_offset, is_adjacent, is_redirected, first_token_kind = "", 0, False, False, ""
        for token in self.tokens:
            token_kind, text = token.lastgroup or "", token[0]
            if token_kind == "stray":
                raise ParseError("a quote is not closed")
            if token_kind in ("end", "close"):
                if words:
                    step = Step(self.text[start_offset : token.start()].strip(), parent=self.parent)
                    self.scanner.control_flow.terminator = terminator = text if text in ("&&", "||", "|") else ";"
                    stdin = self._scan_statement(words, first_token_kind, step, stdin)
                    self.scanner.control_flow.finish_command(step.program, terminator)
                    if output_paths and not step.program:  # a bare value, as in `"a" > file`, is not a command
                        self.scanner.add_step(step)
                    for output_path in output_paths:
                        self.scanner.record_write(
                            step, output_path, preserves_content=step.text.count(">>") >= len(output_paths)
                        )
                    if text != "|":
                        outputs.append(self.scanner.store_output(output_paths, stdin))
                        stdin = ""
                if token_kind == "close":
                    if is_nested != bool(text):
                        raise ParseError("the brackets are unbalanced")
                    break
                words, output_paths, first_token_kind, is_adjacent, is_redirected = [], [], "", False, False
            elif token_kind in ("space", "redirect", "call"):
                is_adjacent, is_redirected = False, is_redirected or (token_kind == "redirect" and "&" not in text)
                if token_kind == "call" and not words:
                    first_token_kind, start_offset = token_kind, token.start()
            else:
                if not first_token_kind:
                    first_token_kind, start_offset = token_kind, token.start()
                    if text.lower() in ("foreach", "for", "while", "do"):  # the body is scanned only once
                        self.scanner.invalidate_state()
                if stdin:
                    self.scanner.variables["_"] = stdin
                value = self._evaluate_token(token_kind, text, words[-1] if is_adjacent and words else "")
                destination = output_paths if is_redirected else words
                if is_adjacent and destination and not (token_kind == "open" and destination[-1].isalpha()):
                    destination[-1] = self.scanner.charge_text(destination[-1] + value)
                else:
                    destination.append(value)
                is_adjacent = True
        return "\n".join(outputs)

    def _evaluate_token(self, token_kind: str, text: str, preceding_text: str) -> str:
        if token_kind == "open":
            scope = self.scanner.control_flow.enter_scope()
            with self.scanner:
                value = self.scan_block(is_nested=True).strip()
            self.scanner.control_flow.exit_scope(scope, restores_directory=False)
            if call := _DOTNET_CALL_PATTERN.search(preceding_text[-60:]):
                self._scan_dotnet_call(call[1].lower(), call[2].lower(), value)
            elif preceding_text.lower().endswith(".delete"):
                self._scan_dotnet_call("directory", "delete", f"{preceding_text[: -len('.delete')]}\n{value}")
            return DOWNLOADED_TEXT if preceding_text.lower().endswith(".downloadstring") else value
        if token_kind in ("literal", "string"):
            text = text[2:-2] if text[0] == "@" else text[1:].removesuffix(text[0])
        if token_kind == "literal":
            return text
        if token_kind == "string" and self.dialect == "powershell":
            for subexpression in re.findall(r"(?<!`)\$\(((?:[^()]|\([^()]*+\))*+)\)", text):
                self.scanner.scan_script(subexpression, self.parent, dialect="powershell")
        text = text.replace("`" if self.dialect == "powershell" else "^", "")
        return _VARIABLE_PATTERN.sub(lambda match: self._get_variable(match[1] or match[2]) or match[0], text)

    def _get_variable(self, name: str) -> str:
        return self.scanner.expand_variable(name.upper())

    def _scan_dotnet_call(self, class_name: str, method: str, arguments: str) -> None:
        path = arguments.partition("\n")[0]
        program = "rm" if method == "delete" else "cat" if method.startswith("read") else "tee"
        if method.startswith(("delete", "read", "write", "append")):
            options = ["-rf"] if class_name == "directory" and "$true" in arguments.lower() else []
            self.scanner.scan_command(
                [program, *options, path], Step(f"[IO.{class_name}]::{method}({path})", parent=self.parent)
            )

    def _scan_statement(self, words: list[str], first_token_kind: str, step: Step, stdin: str) -> str:
        scanner, name = self.scanner, words[0].lower()
        if re.match(r"\$\w+\s*\+=", step.text):
            scanner.invalidate_state()
        if assignment := re.match(r"\$(?:env:)?(\w+)\s*=\s*(.?)", step.text, re.IGNORECASE):
            value = " ".join(words).partition("=")[2].strip()
            if assignment[2] == "@":  # a hash table of options, splatted later as `@name`
                value = (
                    " ".join(f"-{key}" for key in re.findall(r"(\w++)\s*=\s*\$true", step.text, re.IGNORECASE)) or value
                )
            if assignment[2].isalpha() or assignment[2] == "&":
                step.text = step.text[assignment.start(2) :]
                assignment_index = next((index for index, word in enumerate(words) if "=" in word), 0)
                value_words = [words[assignment_index].partition("=")[2], *words[assignment_index + 1 :]]
                value = self._scan_statement([word for word in value_words if word] or [UNKNOWN_TEXT], "call", step, "")
            if assignment[1].upper() not in _READ_ONLY_VARIABLES:
                scanner.assign_variable(assignment[1].upper(), DOWNLOADED_TEXT if DOWNLOADED_TEXT in value else value)
            return ""
        if (
            first_token_kind != "call"
            and self.dialect == "powershell"
            and (first_token_kind != "bare" or step.text[0] in "$[")
        ):
            # The statement is an expression rather than a command.
            return DOWNLOADED_TEXT if any(DOWNLOADED_TEXT in word for word in words) else "\n".join(words)
        if self.dialect == "cmd" and re.match("(?:rd|rmdir|del|erase)/", name):  # cmd needs no space before a switch
            name, _, switches = name.partition("/")
            words = [name, f"/{switches}", *words[1:]]
        if self.dialect == "cmd" and name == "set" and "=" in "".join(words[1:2]):
            variable_name, _, value = " ".join(words[1:]).partition("=")
            scanner.assign_variable(variable_name.upper(), value)
        if self.dialect == "cmd" and name in ("if", "for"):
            words = (
                words[[word.lower() for word in words].index("do") + 1 :]
                if "do" in words
                else words[3 + ("not" in words) :]
            )
            name = "".join(words[:1]).lower()
        if name == "." or DOWNLOADED_TEXT in name:
            words = [DOWNLOADED_TEXT] if DOWNLOADED_TEXT in "".join(words[:2]) else words[1:]
        words = [
            part
            for word in words
            for part in (self._get_variable(word[1:]).split() if re.fullmatch(r"@\w+", word) else []) or [word]
        ]
        if not words:
            return ""
        if re.fullmatch(r"%comspec%|\$env:comspec", name):
            words[0] = "cmd"
        if name.startswith(_CMDLET_PREFIXES) or name in _CMDLET_ALIASES:
            step.facts.add("@powershell")
            words = [word.lower() if re.match(r"-[A-Z][a-z]", word) else word for word in words]
            words[0] = {"rm": "ri", "rmdir": "ri", "type": "cat", "sc": "set-content"}.get(name, words[0])
        output = scanner.scan_command(words, step, stdin)
        if name in PRINTING_PROGRAMS and any(map(is_secret_name, re.findall(r"(?i)\$env:(\w+)(?![\w.])", step.text))):
            scanner.output_log.printers.append((step, [], ">" not in step.text))
        if name in ("set-content", "out-file"):
            scanner.store_output([path for path, _ in step.files], stdin)
        if name in _LISTING_COMMANDS:
            return _predict_listing(step.args)
        return stdin if name in _PASSTHROUGH_COMMANDS else output


def _predict_listing(args: list[str]) -> str:
    option_value_pairs = list(zip(["", *map(str.lower, args)], args, strict=False))
    name = next((arg for option, arg in option_value_pairs if option in ("-filter", "-include")), "*")
    paths = [
        arg
        for option, arg in option_value_pairs
        if arg[:1] != "-" and option not in ("-filter", "-include", "-exclude")
    ]
    separator = "/**/" if any(arg.lower().startswith("-r") for arg in args) else "/"
    return "\n".join(path if re.search(r"\*|\.\w+$", path) else path + separator + name for path in paths or ["."])
