"""Tracking of the assignments and directory changes that may not have taken effect.

The scanner assumes that every command runs and succeeds. That is conservative when it looks for damage, but not when it
exempts scratch space: in `cd /tmp/a; rm -rf *`, the `cd` may fail.
"""

from collections.abc import Iterable

WORKING_DIRECTORY = "."  # the name under which the working directory is tracked like a variable
UNKNOWN_PATH = "/$_"  # an alternative value that is never in scratch space

# A command that follows only these programs in an `&&` chain is assumed to run.
_RELIABLE_PROGRAMS = frozenset(["", "cd", "echo", "export", "mkdir", "printf", "pushd", "rm", "set", "touch"])

type _Scope = tuple[int, int, dict[str, list[str]], bool, bool, bool]


class ControlFlow:
    """The alternative values of one call's variables and working directory.

    Attributes:
        alternatives: The other values that each variable may have. An empty string means that it may be unset.
        terminator: The operator that follows the current command.
        exits_on_error: Whether the current scope ran `set -e`. The shell ignores it in many nested scopes.
        may_ignore_errors: Whether any scope ran `set +e`.
    """

    def __init__(self) -> None:
        self.alternatives: dict[str, list[str]] = {}
        self.terminator = ";"
        self.exits_on_error = self.may_ignore_errors = False
        self._is_fallback = False  # whether the current command follows `||`
        self._chain_start = 0  # the length of the assignment log when the current chain started
        self.is_conditional = False  # whether an earlier command of the current chain may prevent this one
        self.pending_alternatives: dict[str, list[str]] = {}  # these take effect when the current chain ends
        self._assignment_log: list[tuple[str, list[str]]] = []
        self._effect_count = 0

    def record_assignment(self, name: str, previous_value: str, *, can_fail: bool = False) -> None:
        """Record that the variable `name`, which had `previous_value`, is assigned by a command that `can_fail`."""
        previous_values = [previous_value, *self.alternatives.pop(name, ())]
        self._assignment_log.append((name, previous_values))
        if can_fail and (not self.exits_on_error or self.may_ignore_errors or self.terminator in ("&&", "||")):
            self.is_conditional = True
        if self.is_conditional or self.terminator == "&":
            self.pending_alternatives[name] = _merge_values(self.pending_alternatives.get(name, ()), previous_values)
        else:
            self.pending_alternatives.pop(name, None)

    def record_effect(self, *, can_fail: bool) -> str:
        """Record an effect of the current command, which `can_fail`, and return its key for `is_certain`."""
        self._effect_count += 1
        self.record_assignment(effect_key := f"#{self._effect_count}", "", can_fail=can_fail)
        return effect_key

    def is_certain(self, effect_key: str) -> bool:
        """Return whether the effect `effect_key` has happened whenever the current command runs."""
        return effect_key not in self.alternatives

    def invalidate_values(self, names: Iterable[str]) -> None:
        """Record that each of the variables `names` may have any value."""
        self.add_alternatives((name, [UNKNOWN_PATH]) for name in names)

    def finish_command(self, program: str, terminator: str) -> None:
        """Advance past a command that runs `program` and is followed by `terminator`."""
        self.terminator = terminator
        if terminator == "|" or (terminator == ";" and not (self._assignment_log or self.is_conditional)):
            return
        if self.pending_alternatives and (terminator != "&&" or self._is_fallback):
            self.add_alternatives(self.pending_alternatives.items())
            self.pending_alternatives = {}
        self._is_fallback = terminator == "||"
        if terminator == "&&":
            self.is_conditional = self.is_conditional or program not in _RELIABLE_PROGRAMS
            return
        self.is_conditional = self._is_fallback
        if terminator == "&":  # the whole chain runs in a subshell
            self.add_alternatives(self._assignment_log[self._chain_start :])
        if not self._is_fallback:
            self._chain_start = len(self._assignment_log)

    def add_alternatives(self, values_by_name: Iterable[tuple[str, list[str]]]) -> None:
        for name, values in values_by_name:
            self.alternatives[name] = _merge_values(self.alternatives.get(name, ()), values)

    def enter_scope(self) -> _Scope:
        """Start a subshell or a conditional block, and return the argument for `exit_scope`."""
        log_length, pending = len(self._assignment_log), self.pending_alternatives
        scope = log_length, self._chain_start, pending, self.is_conditional, self._is_fallback, self.exits_on_error
        self._chain_start, self.pending_alternatives = log_length, {}
        self.is_conditional = self._is_fallback = self.exits_on_error = False
        return scope

    def exit_scope(self, scope: _Scope, *, restores_directory: bool) -> None:
        """End `scope`, whose assignments may be discarded; `restores_directory` is true for a subshell."""
        log_length, self._chain_start, self.pending_alternatives = scope[:3]
        self.is_conditional, self._is_fallback, self.exits_on_error = scope[3:]
        if assignments := self._assignment_log[log_length:]:
            self.add_alternatives(assignments)
            if restores_directory:
                initial_values = next((values for name, values in assignments if name == WORKING_DIRECTORY), None)
                if initial_values is not None:
                    self.alternatives[WORKING_DIRECTORY] = initial_values[1:]
                    self._assignment_log[log_length:] = [item for item in assignments if item[0] != WORKING_DIRECTORY]


def _merge_values(values: Iterable[str], added_values: Iterable[str]) -> list[str]:
    """Return the distinct `values` and `added_values`, replaced by an unknown path if there are more than 16."""
    merged_values = list(dict.fromkeys([*values, *added_values]))
    return merged_values if len(merged_values) <= 16 else [UNKNOWN_PATH]
