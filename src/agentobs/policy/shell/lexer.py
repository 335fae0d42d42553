"""A lexer that splits shell text into simple commands and an outline of the operators and keywords between them."""

import codecs
import re
from typing import NamedTuple

from agentobs.policy.globs import compile_lazily
from agentobs.policy.shell.grammar import SyntaxTree, parse_outline
from agentobs.policy.shell.steps import MAX_NESTING, MAX_STEPS, ComplexityError, ParseError

MAX_PIPELINE_LENGTH = 256  # tree-sitter takes quadratic time on a pipeline
MAX_BACKTRACKS = 8  # reparsing nested `((` takes exponential time
MAX_OUTLINE_TOKENS = 4 * MAX_STEPS

type Script = tuple[SyntaxTree, list[Command]]


class Expansion(NamedTuple):
    """A parameter expansion (`$name`, `${name:-fallback}`) or a substitution (`$(…)`, `<(…)`, `>(…)`).

    For a substitution, `script` holds the nested script and `name` holds the first character.
    """

    name: str
    is_quoted: bool
    fallback: list[WordPart] | None = None
    script: Script | None = None


class BraceText(str):
    """Unquoted text that may be part of a brace expansion such as `{a,b}`."""

    __slots__ = ()


type WordPart = str | Expansion
type Word = str | list[WordPart]


class Command:
    """A simple command: its variable assignments, words and redirections."""

    __slots__ = ("assignments", "is_plain", "prefix", "redirects", "start_offset", "terminator", "text", "words")

    def __init__(self, start_offset: int, prefix: str) -> None:
        self.start_offset = start_offset
        self.prefix = prefix  # the operator or keyword that precedes it
        self.text = ""
        self.terminator = ";"  # the operator that follows it, or the block that it ends
        self.is_plain = True  # no word contains an expansion
        self.assignments: list[tuple[str, list[Word]]] = []  # a name that ends in `+` is appended to
        self.words: list[Word] = []
        self.redirects: list[tuple[str, Word]] = []


_BLANKS_REGEX = r"(?:[ \t]|\\\n)*+"
# An optional sequence of plain words, followed by the next token.
_TOKEN_PATTERN = compile_lazily(
    r"""[ \t]*+(?:\\\n[ \t]*+)*+
    (?P<words>[^\s'"\\$`;&|<>()\#=\{]++(?![^ \t\n;&|)])
        (?:\ [^\s'"\\$`;&|<>()\#\{]++(?![^ \t\n;&|)])){0,32}+)?+
    [ \t]*+(?:\\\n[ \t]*+)*+(?:
        (?P<operator>\Z|&&|\|\||;;&?|;&|\|&|[;|)]|&(?!>)[|!]?|\r?\n|\((?!\())
      | (?P<redirect>\d{0,3}(?:<<<|<<-?|<>|<&|>&|>>?[|!]|>>|[<>](?!\())|&>>?[|!]?)
      | (?P<comment>\#[^\n]*)
      | (?P<assignment>[A-Za-z_]\w*+(?:\[[^\]\s]{0,80}\])?\+?=)
      | (?P<other>))""",
    re.VERBOSE,
)
# A command whose words need no expansion, and whose quoted words contain no operator or quote.
_PLAIN_COMMAND_REGEX = r"""[-\w./~]++(?: (?:[-\w./~=:@,+*%]++|'[^'"&|;]++'|"[^'"&|;\\$`]++"))*+"""

_PLAIN_SCRIPT_PATTERN = compile_lazily(rf"{_PLAIN_COMMAND_REGEX}(?:(?: &&| \|\|?|;) {_PLAIN_COMMAND_REGEX})*+")
_PLAIN_OPERATOR_PATTERN = compile_lazily(r"( &&| \|\|?|;) ")
_UNQUOTED_TEXT_PATTERN = compile_lazily(r"""[^ \t\r\n'"\\$`;&|<>()]+|\r(?!\n)""")
_LITERAL_PATTERNS_BY_DELIMITER = {
    '"': compile_lazily(r'[^"\\$`]+'),
    "": compile_lazily(r"[^\\$`]+"),
    "}": compile_lazily(r"""[^}"'\\$`]+"""),
    ")": compile_lazily(r"""[^()"'\\$`]+"""),
}
_SIMPLE_WORD_PATTERN = compile_lazily(r"""(?:'([^']*+)'|"([^"\\$`]*+)"|([-\w./~]++))(?![^ \t\n;&|)])""")
_VARIABLE_PATTERN = compile_lazily(r"\$([A-Za-z_]\w*|[\d@*#?$!-])")
_PARAMETER_PATTERN = compile_lazily(r"\$\{([A-Za-z_]\w*+|\d++|[@*])?(?:\[[@*0]\])?(:?[-=?]|(?=\})|%/(?=\}))?")
_ANSI_C_STRING_PATTERN = compile_lazily(r"\$'((?:[^'\\]|\\.)*+)'", re.DOTALL)
_BACKTICK_PATTERN = compile_lazily(r"`((?:[^`\\]|\\.)*+)`", re.DOTALL)
_EMPTY_PARENTHESES_PATTERN = compile_lazily(r"[ \t]*(?:\([ \t]*\))")
_COMPOUND_COMMAND_PATTERN = compile_lazily(r"(?:[ \t]+-p)?(?=[ \t]+(?:[{(!]|(?:if|for|while|until|case)\s))")
_OPENING_KEYWORDS = frozenset(["if", "then", "elif", "else", "while", "until", "do", "{"])
_CLOSING_KEYWORDS = frozenset(["fi", "done", "}", "esac"])
_CASE_TERMINATORS = frozenset([";;", ";&", ";;&"])
_RESERVED_WORDS = (
    _OPENING_KEYWORDS | _CLOSING_KEYWORDS | {"!", "time", "coproc", "function", "for", "select", "case", "[["}
)


def parse_script(text: str) -> Script:
    """Parse the shell script `text` into its syntax tree and its simple commands.

    Raises:
        ParseError: `text` is not valid shell syntax.
        ComplexityError: `text` exceeds a size or nesting limit.
    """
    return _split_plain_script(text) or _Lexer(text, 0, []).read_script(is_nested=False)


def _split_plain_script(text: str) -> Script | None:
    """Return what the lexer would if `text` is a short chain of commands with only literal words, else `None`."""
    if len(text) > 200 or not _PLAIN_SCRIPT_PATTERN.fullmatch(text):
        return None
    commands: list[Command] = []
    outline, operator, parts = "", "", _PLAIN_OPERATOR_PATTERN.split(text)
    for index in range(0, len(parts), 2):
        command = Command(0, operator)
        command.text = parts[index]
        command.words = _split_plain_words(parts[index])  # type: ignore[assignment]
        if command.words[0] in _RESERVED_WORDS:
            return None
        outline += f" {operator} c{len(commands)}" if operator else "c0"
        if index + 1 < len(parts):
            command.terminator = operator = parts[index + 1].strip()
        commands.append(command)
    return parse_outline(outline), commands


def _split_plain_words(text: str) -> list[str]:
    words: list[str] = []
    for index, segment in enumerate(text.replace('"', "'").split("'")):
        words += [segment] if index % 2 else segment.split()
    return words


def decode_escapes(text: str) -> str:
    """Decode the C-style backslash escapes in `text`."""
    escape_pattern = r"\\(?:[abfnrtv\\'\"]|[0-3]?[0-7]{1,2}|x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4})"
    return re.sub(escape_pattern, lambda match: codecs.decode(match[0], "unicode_escape"), text)


class _Lexer:
    def __init__(self, text: str, depth: int, backtrack_offsets: list[int]) -> None:
        self.text = text
        self.offset = 0
        self.depth = depth
        # Each pending here-document as (body, delimiter, should_expand, should_strip_tabs).
        self.heredocs: list[tuple[list[WordPart], str, bool, bool]] = []
        # The offsets at which `((` was reparsed as two subshells. The list is shared with nested lexers.
        self.backtrack_offsets = backtrack_offsets

    def read_script(self, *, is_nested: bool) -> Script:
        """Read to the end of the text or, if `is_nested` is true, to the closing `)`."""
        self._increase_depth()
        outline = _OutlineBuilder()
        text, command, end_offset = self.text, None, 0
        while True:
            token = _TOKEN_PATTERN.match(text, self.offset)
            assert token
            token_kind = token.lastgroup or ""
            start_offset, self.offset = token.span(token_kind)
            value = token[token_kind]
            if plain_text := token["words"]:
                words = plain_text.split(" ")
                words_offset, end_offset = token.span("words")
                if command or words[0] not in _RESERVED_WORDS:
                    command = command or outline.add_command(words_offset)
                    command.words += words
                else:
                    token_kind, start_offset = "other", words_offset
            if token_kind == "operator":
                if command:
                    command.text = text[command.start_offset : end_offset]
                    if value == "(" and (parentheses := _EMPTY_PARENTHESES_PATTERN.match(text, start_offset)):
                        self.offset, command = parentheses.end(), None
                        outline.mark_function_definition()
                        continue
                    if value == "(" and command.words[:1] == ["set"] and "<<" not in text:  # fish's `set a (b)`
                        raise ParseError("the shell syntax is invalid")  # tree-sitter would accept it
                    command = None
                if not value or (value == ")" and not outline.subshell_depth):
                    if is_nested != bool(value):
                        raise ParseError("the parentheses are unbalanced")
                    self.depth -= 1
                    return parse_outline(" ".join(outline.tokens)), outline.commands
                outline.add_operator(value)
                if value[-1] == "\n":
                    self._read_heredoc_bodies()
                elif value in _CASE_TERMINATORS:
                    self._read_case_pattern(outline)
            elif token_kind == "redirect":
                command = command or outline.add_command(start_offset)
                command.redirects.append(self._read_redirect(value))
            elif token_kind == "assignment" and not (command and command.words):
                command = command or outline.add_command(start_offset)
                values = self._read_array() if text.startswith("(", self.offset) else [self._read_word()]
                name = value.partition("[")[0].rstrip("=")
                if "[" in value or (name[-1] == "+" and text[self.offset - 1] == ")"):  # adds an array element
                    name, values = name.rstrip("+") + "+", ["", *values]
                command.assignments.append((name, values))
            elif token_kind != "comment":
                self.offset = start_offset
                word = self._read_word()
                if (
                    command
                    or text[start_offset : self.offset] not in _RESERVED_WORDS
                    or not self._read_reserved_word(start_offset, outline)
                ):
                    command = command or outline.add_command(start_offset)
                    command.words.append(word)
                    command.is_plain &= isinstance(word, str)
            if token_kind != "comment":
                end_offset = self.offset

    def _increase_depth(self) -> None:
        self.depth += 1
        if self.depth > MAX_NESTING:
            raise ComplexityError(f"the nesting depth exceeds {MAX_NESTING}")

    def _read_reserved_word(self, start_offset: int, outline: _OutlineBuilder) -> bool:
        word = self.text[start_offset : self.offset]
        if word in ("time", "coproc"):
            if compound_match := _COMPOUND_COMMAND_PATTERN.match(self.text, self.offset):
                self.offset = compound_match.end()
            return bool(compound_match)
        if word == "function":
            outline.add_command(start_offset).words.append(self._read_required_word())
            if parentheses := _EMPTY_PARENTHESES_PATTERN.match(self.text, self.offset):
                self.offset = parentheses.end()
            outline.mark_function_definition()
        elif word in ("for", "select"):
            header = outline.add_command(start_offset, prefix="for v in", suffix=";")
            header.words.append(self._read_required_word())
            if self._skip_pattern(r"\s*in(?=[\s;])"):
                while self._skip_pattern(_BLANKS_REGEX + r"(?![;\r\n#]|\Z)"):
                    header.words.append(self._read_required_word())
            self._skip_pattern(_BLANKS_REGEX + ";")
        elif word == "case":
            outline.add_command(start_offset, prefix="case", suffix="in").words.append(self._read_required_word())
            self._skip_pattern(r"\s*in\b")
            self._read_case_pattern(outline)
        elif word == "[[":
            test_command = outline.add_command(start_offset)
            test_command.words, test_command.is_plain = ["[["], False
            while not self._skip_pattern(r"[\s&|<>()]*\]\]"):
                self._skip_pattern(r"[\s&|<>()]*")
                test_command.words.append(self._read_required_word())
            test_command.text = self.text[start_offset : self.offset]
        elif word == "!":
            outline.is_negated = True
        else:
            outline.add_keyword(word)
        return True

    def _read_case_pattern(self, outline: _OutlineBuilder) -> None:
        self._skip_pattern(r"(?:\s|#[^\n]*)*+")
        if not self.text.startswith("esac", self.offset):
            pattern = outline.add_command(self.offset, prefix="", suffix=")")
            self._skip_pattern(r"\(")
            while not self._skip_pattern(_BLANKS_REGEX + r"\)"):
                self._skip_pattern(_BLANKS_REGEX + r"\|")
                pattern.words.append(self._read_required_word())

    def _skip_pattern(self, pattern: str) -> bool:
        if match := re.compile(pattern).match(self.text, self.offset):
            self.offset = match.end()
        return bool(match)

    def _read_array(self) -> list[Word]:
        self.offset += 1
        words = []
        while self._skip_pattern(r"(?:\s|\\\n|#[^\n]*)*+") and not self._skip_pattern(r"\)"):
            words.append(self._read_required_word())
        return words

    def _read_redirect(self, operator: str) -> tuple[str, Word]:
        operator = operator.rstrip("|!")  # these suffixes only override the shell's noclobber option
        start_offset, target_word = self.offset, self._read_required_word()
        if not operator.endswith(("<<", "<<-")) or operator.endswith("<<<"):
            return operator, target_word
        source_text = self.text[start_offset : self.offset].strip()
        delimiter = target_word if isinstance(target_word, str) else re.sub("[\"'\\\\]", "", source_text)
        body: list[WordPart] = []
        self.heredocs.append((body, delimiter, delimiter == source_text, operator.endswith("-")))
        return "<<", body

    def _read_heredoc_bodies(self) -> None:
        pending_heredocs, self.heredocs = self.heredocs, []
        for body, delimiter, should_expand, should_strip_tabs in pending_heredocs:
            start_offset, body_end_offset = self.offset, len(self.text)
            while self.offset < len(self.text):
                line_end_offset = self.text.find("\n", self.offset) + 1 or len(self.text)
                line = self.text[self.offset : line_end_offset].rstrip("\r\n")
                line = line.lstrip("\t") if should_strip_tabs else line
                if line == delimiter or (self.depth > 1 and line.startswith(delimiter + ")")):
                    body_end_offset, self.offset = (
                        self.offset,
                        line_end_offset if line == delimiter else self.text.index(")", self.offset),
                    )
                    break
                self.offset = line_end_offset
            content = self.text[start_offset:body_end_offset]
            body += (
                _Lexer(content, self.depth, self.backtrack_offsets)._read_until_delimiter("")
                if should_expand
                else [content]
            )

    def _read_required_word(self) -> Word:
        if self.text[self.offset : self.offset + 1] in " \t\\":
            self._skip_pattern(_BLANKS_REGEX)
        start_offset, word = self.offset, self._read_word()
        if self.offset == start_offset:
            raise ParseError("an operator or keyword has no operand")
        return word

    def _read_word(self) -> Word:
        text, start_offset = self.text, self.offset
        if simple_match := _SIMPLE_WORD_PATTERN.match(text, start_offset):
            self.offset = simple_match.end()
            return simple_match[simple_match.lastindex or 0]
        parts: list[WordPart] = []
        while self.offset < len(text):
            char = text[self.offset]
            if unquoted_match := _UNQUOTED_TEXT_PATTERN.match(text, self.offset):
                self.offset = unquoted_match.end()
                literal = unquoted_match[0]
                parts.append(BraceText(literal) if "{" in literal and literal != "{}" else literal)
            elif char in "<>" and text.startswith("(", self.offset + 1):
                self.offset += 2
                parts.append(Expansion(char, True, script=self.read_script(is_nested=True)))
            elif char == "(" and self.offset == start_offset and text.startswith("((", start_offset):
                if (expansion := self._read_arithmetic(start_offset)) is None:
                    self.offset = start_offset + 1
                    return [Expansion("$", True, script=self.read_script(is_nested=True))]
                return [expansion]
            elif char == "(" and self.offset > start_offset and text[self.offset - 1] in "?*+@!=":
                # An extended glob such as `!(a|b)`, or an array as in `declare a=(b c)`.
                self.offset += 1
                parts += ["(", *self._read_until_delimiter(")"), ")"]
            elif char in "'\"\\$`":
                parts += self._read_special_sequence(char, is_quoted=False)
            else:
                break
        if all(type(part) is str for part in parts):
            return "".join(parts)  # type: ignore[arg-type]
        return parts

    def _read_special_sequence(self, char: str, *, is_quoted: bool) -> list[WordPart]:
        text, offset = self.text, self.offset
        next_char = text[offset + 1 : offset + 2]
        if char == "\\":
            self.offset += 1 + len(next_char)
            return (
                [] if next_char == "\n" else [char + next_char if is_quoted and next_char not in '$`"\\' else next_char]
            )
        if char == "'":
            self.offset = text.find("'", offset + 1) + 1
            if not self.offset:
                raise ParseError("a quote is not closed")
            return [text[offset + 1 : self.offset - 1]]
        if char == '"' or (char == "$" and next_char == '"' and not is_quoted):
            self.offset += 1 if char == '"' else 2
            return self._read_until_delimiter('"') or [""]
        if char == "`":
            if not (backtick_match := _BACKTICK_PATTERN.match(text, offset)):
                raise ParseError("a backtick is not closed")
            self.offset = backtick_match.end()
            nested_lexer = _Lexer(re.sub(r"\\([$`\\])", r"\1", backtick_match[1]), self.depth, self.backtrack_offsets)
            return [Expansion("$", is_quoted, script=nested_lexer.read_script(is_nested=False))]
        if next_char == "(":
            if text.startswith("((", offset + 1) and (expansion := self._read_arithmetic(offset + 1)):
                return [expansion]
            self.offset = offset + 2
            return [Expansion("$", is_quoted, script=self.read_script(is_nested=True))]
        if parameter_match := _PARAMETER_PATTERN.match(text, offset):
            self.offset = parameter_match.end()
            name = parameter_match[1] if parameter_match[1] and parameter_match[2] is not None else ""
            is_quoted = is_quoted and "[@]" not in parameter_match[0]  # each array element is a separate word
            return [Expansion(name, is_quoted, self._read_until_delimiter("}"))]
        if match := _VARIABLE_PATTERN.match(text, offset) or (
            not is_quoted and _ANSI_C_STRING_PATTERN.match(text, offset)
        ):
            self.offset = match.end()
            return [decode_escapes(match[1]) if next_char == "'" else Expansion(match[1], is_quoted)]
        self.offset += 1
        return ["$"]

    def _read_arithmetic(self, start_offset: int) -> Expansion | None:
        """Read the arithmetic expression `((…))` at `start_offset`, or return `None` if it is two nested subshells."""
        self.offset = start_offset + 2
        parts = self._read_until_delimiter(")")
        if self._skip_pattern(r"\)"):
            return Expansion("", True, parts)
        self.backtrack_offsets.append(start_offset)
        if len(self.backtrack_offsets) > MAX_BACKTRACKS:
            raise ComplexityError(f"more than {MAX_BACKTRACKS} subshells start with `((`")
        return None

    def _read_until_delimiter(self, delimiter: str) -> list[WordPart]:
        """Read up to `delimiter`, treating only `$`, backticks and backslashes as special."""
        self._increase_depth()
        text, literal_pattern = self.text, _LITERAL_PATTERNS_BY_DELIMITER[delimiter]
        parts: list[WordPart] = []
        while (char := text[self.offset : self.offset + 1]) != delimiter:
            if not char:
                raise ParseError("a quote or bracket is not closed")
            if literal_match := literal_pattern.match(text, self.offset):
                self.offset = literal_match.end()
                parts.append(literal_match[0])
            elif char == "(":
                self.offset += 1
                parts += ["(", *self._read_until_delimiter(")"), ")"]
            else:
                parts += self._read_special_sequence(char, is_quoted=True)
        self.offset += len(delimiter)
        self.depth -= 1
        return parts


class _OutlineBuilder:
    def __init__(self) -> None:
        self.commands: list[Command] = []
        self.tokens: list[str] = []
        self.subshell_depth = self.pipe_count = 0
        self.is_command_complete = False  # whether the last token ends a command
        self.is_negated = False  # whether the next command follows `!`

    def add_command(self, start_offset: int, *, prefix: str | None = None, suffix: str = "") -> Command:
        """Append a command that begins at `start_offset`, and return it.

        With `prefix`, it holds the words of a `for` or `case` header. After a block, it holds the block's redirections.
        """
        if (command_index := len(self.commands)) > MAX_STEPS:
            raise ComplexityError(f"the script contains more than {MAX_STEPS} commands")
        command = Command(start_offset, "!" if self.is_negated else self.tokens[-1] if self.tokens else "")
        name, self.is_negated = f"c{command_index}", False
        self.tokens.append(
            f"{prefix} {name} {suffix}" if prefix is not None else f">{name}" if self.is_command_complete else name
        )
        self.is_command_complete = prefix is None
        self.commands.append(command)
        return command

    def add_keyword(self, word: str) -> None:
        if self.is_command_complete:
            self.tokens.append(";")
        self.tokens.append(word)
        if len(self.tokens) > MAX_OUTLINE_TOKENS:
            raise ComplexityError(f"the script contains more than {MAX_OUTLINE_TOKENS} tokens")
        self.is_command_complete = word in _CLOSING_KEYWORDS

    def mark_function_definition(self) -> None:
        self.tokens.append("()")
        self.is_command_complete = False

    def add_operator(self, operator: str) -> None:
        if operator[-1] == "\n":
            if not self.is_command_complete:
                return
            operator = ";"
        elif operator in ("&!", "&|"):  # zsh
            operator = "&"
        if self.commands and operator not in ("(", ")"):
            self.commands[-1].terminator = "|" if operator == "|&" else operator
        if operator in ("|", "|&"):
            self.pipe_count += 1
        elif operator in ("(", ")"):
            self.subshell_depth += 1 if operator == "(" else -1
        elif operator in _CASE_TERMINATORS:
            operator = ";;"
            if self.tokens[-1:] == [";"]:
                self.tokens.pop()
        elif not self.subshell_depth:
            self.pipe_count = 0
        if self.pipe_count > MAX_PIPELINE_LENGTH:
            raise ComplexityError(f"a pipeline contains more than {MAX_PIPELINE_LENGTH} pipes")
        if self.subshell_depth > MAX_NESTING:
            raise ComplexityError(f"the nesting depth exceeds {MAX_NESTING}")
        if len(self.tokens) > MAX_OUTLINE_TOKENS:
            raise ComplexityError(f"the script contains more than {MAX_OUTLINE_TOKENS} tokens")
        self.tokens.append(operator)
        self.is_command_complete = operator == ")"
