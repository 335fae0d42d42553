"""Translation of fish scripts into Bash that runs the same commands.

Agents that use the user's login shell send fish syntax through their Bash tool.
"""

import re

_TOKEN_PATTERN = re.compile(
    r"""(?P<separator>[;\n]) | (?P<comment>(?<!\S)\#[^\n]*) | (?P<open>[$<>=]?\() | (?P<close>\)) | (?P<space>[ \t\r]+)
    | (?P<operator>&&|\|\||\|) | (?P<word>(?:'[^']*+'|"(?:[^"\\]|\\.)*+"|\\.|[$<>=](?!\()|[^\s;()|'"\\$<>=&]|&(?!&))++)
    | (?P<other>.)""",
    re.VERBOSE | re.DOTALL,
)
_SET_PATTERN = re.compile(r"set(?:[ \t]+(?:-[lgxU]+|--(?:local|global|export)))*[ \t]+([A-Za-z_]\w*)(?=[\s;]|\Z)")
# For each keyword that opens a block: its translation, the text that ends its header, and the translation of `end`.
_BLOCK_KEYWORDS = {
    "if": ("if", "; then :", "fi"),
    "while": ("while", "; do :", "done"),
    "for": ("for", "; do :", "done"),
    "begin": ("{ :;", "", "}"),
    "switch": ("if :", "; then :", "fi"),
    "function": ("if eval $_; :", "; then :", "fi"),  # the body may run later, in any directory
}


def translate_to_bash(text: str) -> str:
    """Return the Bash equivalent of the fish script `text`. Constructs that are not fish remain unchanged."""
    output: list[str] = []
    block_terminators: list[str] = []
    outer_suffixes: list[str] = []  # one per open parenthesis
    statement_suffix, is_command_start, offset = "", True, 0
    while token := _TOKEN_PATTERN.match(text, offset):
        token_kind, word, offset = token.lastgroup, token[0], token.end()
        if token_kind in ("separator", "close"):
            word, statement_suffix = statement_suffix + word, ""
            if token_kind == "close" and outer_suffixes:
                statement_suffix = outer_suffixes.pop()
        elif token_kind == "open":
            outer_suffixes.append(statement_suffix)
            word, statement_suffix = "$( " if word == "(" and not is_command_start else word, ""
        elif token_kind == "comment":
            word = ""
        elif token_kind == "word" and is_command_start:
            if word == "else" and (else_if := re.compile(r"[ \t]+if\b").match(text, offset)):
                word, statement_suffix, offset = "elif", "; then :", else_if.end()
            elif word in _BLOCK_KEYWORDS:
                word, statement_suffix, terminator = _BLOCK_KEYWORDS[word]
                block_terminators.append(terminator)
            elif word == "end" and block_terminators:
                word = block_terminators.pop()
            elif word in ("else", "case") and block_terminators:
                word = "else :" if word == "else" else ":"
            elif not statement_suffix and (assignment := _SET_PATTERN.match(text, token.start())):
                # The assignment is conditional, because Bash would run `set` without assigning the variable.
                word, statement_suffix, offset = f": || {assignment[1]}=(", ")", assignment.end()
        if token_kind not in ("space", "comment"):
            is_command_start = token_kind in ("separator", "open", "operator")
        output.append(word)
    return "".join(output) + statement_suffix
