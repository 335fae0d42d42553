"""Starter rules for version control commands that discard changes or history."""

from agentobs.policy.starter import StarterRule

RULES = (
    StarterRule(
        "git",
        "no-force-push",
        "needs_approval",
        "This overwrites or deletes commits on the remote. Use `git push --force-with-lease`, or push to a new branch.",
        commands="""
        git push --force|-f|--mirror|--delete|-d|--prune !-n
        git push ... +?*|:?* !-n
        """,
    ),
    StarterRule(
        "git",
        "no-discarding-work",
        "needs_approval",
        "This discards uncommitted changes. Run `git stash -u` first, or preview it with `git diff` or `git clean -n`.",
        commands="""
        git reset --hard|--merge
        git clean -f|--force !-n
        git clean -d|-x|-X !-n !-i
        git checkout @pathspec !-p !--patch !--ours !--theirs !-b !-B !--orphan !-t !--track
        git checkout|switch -f|--force|--discard-changes
        git restore !--staged !-S !-p !--patch !--ours !--theirs
        git restore --worktree|-W !-p !--patch
        git stash clear|drop
        git clear|nuke|wipe
        git rm -f|--force !--cached !-n
        git worktree remove -f|--force
        git submodule deinit -f|--force
        git checkout-index -f|--force -a|--all
        git read-tree --reset -u
        hg purge|clean|strip !-p !--print
        hg revert -a|--all|-C|--no-backup
        hg update|up -C|--clean
        svn revert -R|--recursive
        @discards-changes
        """,
        spares_disposable=True,
    ),
    StarterRule(
        "git",
        "no-losing-history",
        "needs_approval",
        "This removes commits, or the means to recover them. Use `git branch -d` for merged branches, or keep a "
        "backup branch and ask the user.",
        commands="""
        git branch -D
        git branch -d|--delete -f|--force
        git branch -f|--force * *
        git reflog expire|delete|drop !-n
        git gc --prune=now|--prune=all
        git prune !-n
        git filter-branch|filter-repo|obliterate !--analyze
        git-filter-repo|bfg !--analyze
        git update-ref -d
        gh|glab repo|release delete
        gh api ... delete -X|--method
        gh api -XDELETE|--method=DELETE
        """,
        spares_disposable=True,
    ),
)
