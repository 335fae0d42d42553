"""Static analysis that converts a command line into the steps that it would run.

Nothing is executed. `scanner.Scanner` holds the state of one call and drives the other modules:

- `lexer` and `grammar` parse a Bash script, and `bash` walks its syntax tree.
- `powershell` handles PowerShell and cmd, and `fish` translates fish to Bash.
- `wrappers` scans the commands that other commands run, using `programs` and the tables in `program_catalog`.
- `operands`, `inline_code` and `sql` infer the effects of arguments, of inline code and of database statements.
- `git`, `management` and `shell_state` cover git, programs with destructive verbs, and the shell's own commands.
- `scratch`, `locations`, `control_flow` and `disclosure` decide whether a deletion or a read is harmless.
- `steps` defines the result, `Step`, and the limits on the input.
"""
