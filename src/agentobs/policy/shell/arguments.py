"""Separation of a command's operands from its options."""

DRY_RUN_OPTIONS = frozenset(
    ["--help", "-help", "--dry-run", "--dryrun", "-dry-run", "--what-if", "-whatif", "--pretend"]
)


def extract_operands(args: list[str], value_options: frozenset[str]) -> list[str]:
    """Return the items of `args` that are neither options nor the values of `value_options`."""
    operands, remaining_args = [], iter(args)
    for arg in remaining_args:
        if arg[:1] != "-":
            operands.append(arg)
        elif arg == "--":
            operands += remaining_args
        elif arg in value_options:
            next(remaining_args, None)
    return operands
