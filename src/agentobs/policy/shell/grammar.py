"""Parsing of a script's control structure with tree-sitter-bash.

The input is an outline such as `c0 && for v in c1; do c2 | c3; done`, in which each simple command is one name.
tree-sitter-bash misparses some words, redirections and here-documents, and an outline contains none of them.
"""

import functools

lazy import tree_sitter_bash
lazy from tree_sitter import Language, Node, Parser

from agentobs.policy.shell.steps import MAX_NESTING, ComplexityError, ParseError

# A leaf is the index of a simple command. Any other node is its type and its children.
type SyntaxTree = int | tuple[str, tuple[SyntaxTree, ...]]

_RETAINED_NODE_TYPES = {
    "pipeline",
    "subshell",
    "for_statement",
    "while_statement",
    "redirected_statement",
    "function_definition",
}
_CONDITIONAL_NODE_TYPES = {"if_statement", "elif_clause", "else_clause", "compound_statement", "case_item"}


def parse_outline(outline: str) -> SyntaxTree:
    """Return the syntax tree of `outline`, using a cache for outlines of up to 200 characters."""
    return 0 if outline == "c0" else _parse_uncached(outline) if len(outline) > 200 else _parse_cached(outline)


@functools.cache
def _load_language() -> Language:
    return Language(tree_sitter_bash.language())


def _parse_uncached(outline: str) -> SyntaxTree:
    root = Parser(_load_language()).parse(outline.encode()).root_node  # a parser cannot be shared between threads
    if root.has_error:
        raise ParseError("the shell syntax is invalid")
    return _convert_node(root, 0)


_parse_cached = functools.lru_cache(maxsize=512)(_parse_uncached)


def _convert_node(node: Node, depth: int) -> SyntaxTree:
    if depth > 4 * MAX_NESTING:
        raise ComplexityError(f"the nesting depth exceeds {MAX_NESTING}")
    if node.type == "word":
        if not (command_index := (node.text or b"")[1:]).isdigit():  # an unmatched `}` or `fi`
            raise ParseError("the shell syntax is invalid")
        return int(command_index)
    children: list[SyntaxTree] = []
    pending_nodes = node.named_children[::-1]
    while pending_nodes:
        child = pending_nodes.pop()
        if child.type == "list" == node.type:  # `a && b && c` nests to the left, one level per command
            pending_nodes += child.named_children[::-1]
        elif child.type != "variable_name":
            children.append(_convert_node(child, depth + 1))
    if node.type in _RETAINED_NODE_TYPES:
        return node.type, tuple(children)
    if node.type in _CONDITIONAL_NODE_TYPES:
        return "conditional", tuple(children)
    return children[0] if len(children) == 1 else ("list", tuple(children))
