"""Classification of database statements, ignoring their comments and string literals."""

import re

_LITERAL_OR_COMMENT_PATTERN = re.compile(r"""'(?:[^']|'')*+'?|--[^\n]*|/\*(?!!)(?:[^*]|\*(?!/))*+(?:\*/)?""")
_QUOTED_IDENTIFIER_PATTERN = re.compile(r'"[^"]*+"|`[^`]*+`')
_STATEMENT_END_PATTERN = re.compile(r";|\n\s?go\b|\$\$|\b(?:begin|then)\b|^[.\\].*", re.MULTILINE)
_DROP_PATTERN = re.compile(
    r"(?:drop\s+(?:table|database|schema|keyspace|owned|user|role|tablespace|collection|measurement|materialized|index|view)"
    r"|truncate\s+[^\s(]|flushall|flushdb)"
)
_DROP_COLUMN_PATTERN = re.compile(r"\bdrop\s+(?!constraint|default|not\b|index|key|foreign|primary|check|identity)")
_DELETE_OR_UPDATE_PATTERN = re.compile(r"(?:with\b.*\)\s*)?(?:delete\s|update\s)", re.DOTALL)
_ROW_FILTER_PATTERN = re.compile(r"\b(?:where\b(?!\s*(?:1\s*=\s*1|true|1)\s*$)|limit\b)")
_READ_ONLY_PATTERN = re.compile(r"(?:select|explain|show|describe|values|pragma\s+\w+\s*(?:\(|$))|$")
_MONGO_DROP_PATTERN = re.compile(r"\.(?:drop|dropdatabase|dropallusers)\s*\(")
_MONGO_UNFILTERED_WRITE_PATTERN = re.compile(
    r"\.(?:(?:deletemany|remove)\s*\(\s*(?:\{\s*\}\s*)?\)|updatemany\s*\(\s*\{\s*\})"
)


def classify_statements(text: str) -> set[str]:
    """Return the facts that apply to the database statements in `text`.

    They are `@drops-data`, `@changes-every-row`, and `@writes` for any other statement that is not a read.
    """
    normalized_text = _QUOTED_IDENTIFIER_PATTERN.sub(
        "name", _LITERAL_OR_COMMENT_PATTERN.sub(lambda match: "''" if match[0][0] == "'" else " ", text)
    ).lower()
    facts = {
        fact
        for fact, pattern in (
            ("@drops-data", _MONGO_DROP_PATTERN),
            ("@changes-every-row", _MONGO_UNFILTERED_WRITE_PATTERN),
        )
        if pattern.search(normalized_text)
    }
    if re.search(r"^\.(?:restore|import|read)", normalized_text, re.MULTILINE):
        facts.add("@writes")
    for statement in map(str.strip, _STATEMENT_END_PATTERN.split(normalized_text)):
        statement = re.sub(r"^explain\s+analyze\s+", "", statement)
        if _DROP_PATTERN.match(statement) or (
            statement.startswith("alter table") and _DROP_COLUMN_PATTERN.search(statement)
        ):
            facts.add("@drops-data")
        elif (
            _DELETE_OR_UPDATE_PATTERN.match(statement) or "detach delete" in statement
        ) and not _ROW_FILTER_PATTERN.search(statement):
            facts.add("@changes-every-row")
        elif not _READ_ONLY_PATTERN.match(statement):
            facts.add("@writes")
    return facts
