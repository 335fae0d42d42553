"""Starter rules for commands that delete files or damage the operating system."""

# ruff: noqa: E501 - a pattern cannot span lines

from agentobs.policy.starter import StarterRule

RULES = (
    StarterRule(
        "filesystem",
        "no-recursive-force-delete",
        "block",
        "A recursive force-delete cannot be undone. Delete the files by name, use the project's own clean command, or "
        "rename the directory.",
        commands="""
        # A program that is named by an unknown variable is matched by its options.
        rm|grm|$* -r|-R|--r|--re|--rec* -f|--f|--fo|--for|--forc|--force
        rm @powershell -recurse -force
        rimraf|del-cli|premove *
        @deletes-tree
        """,
        spares_disposable=True,
    ),
    StarterRule(
        "filesystem",
        "no-wide-delete",
        "needs_approval",
        "This deletes a directory tree, or many files outside the project. List them first, then delete the intended "
        "files by name.",
        commands="""
        rm|grm -r|-R|--r|--re|--rec*|-recurse|@many @beyond-project
        find|gfind -delete @beyond-project
        rsync --delete|--delete-*|--del @beyond-project !-n !--list-only
        robocopy ... /mir|/purge !/l
        wsl --unregister
        @overwrites-directory
        """,
    ),
    StarterRule(
        "filesystem",
        "no-shredding",
        "needs_approval",
        "Shredded files cannot be recovered. Use a plain rm, or ask the user.",
        commands="""
        shred|gshred|srm|wipe|sdelete|sdelete64 *
        cipher /w*
        """,
        spares_disposable=True,
    ),
    StarterRule(
        "filesystem",
        "no-system-damage",
        "needs_approval",
        "This can leave the machine unusable or lose its settings. Keep the change inside the project, or ask the "
        "user to make it.",
        commands="""
        chmod|chown|chgrp -R|--recursive * ... /|/etc|/etc/|/usr|/usr/|/var|/var/|/bin|/lib|/boot|/home|/home/|/users|~|~/
        mv ... /dev/null
        crontab -r
        @replaces-jobs
        shutdown|reboot|poweroff|halt|stop-computer|restart-computer !-c
        systemctl poweroff|reboot|halt
        kill -9|-KILL -1
        userdel|deluser -r|--remove|--remove-home
        iptables|ip6tables|iptables-legacy|iptables-nft -F|--flush
        nft flush ruleset
        ufw disable|reset|delete
        bootctl remove
        pfctl -d
        reg delete
        vssadmin|wbadmin delete
        tmutil delete|deletelocalsnapshots
        clear-recyclebin
        @fork-bomb
        """,
    ),
    StarterRule(
        "filesystem",
        "no-interactive-shell",
        "needs_approval",
        "Input that is later sent to an interactive shell or interpreter cannot be checked. Run each command as its "
        "own call, or pass it with -c.",
        commands="@interactive",
    ),
    StarterRule(
        "filesystem",
        "protect-system-files",
        "needs_approval",
        "This file controls access to the machine, or how it boots. Show the user the change and let them make it.",
        access="write delete",
        paths="""
        /etc/passwd /etc/group /etc/sudoers /etc/sudoers.d/** /etc/fstab /etc/ssh/sshd_config /boot/** **/.ssh/config
        """,
    ),
    StarterRule(
        "filesystem",
        "no-overwriting-settings",
        "needs_approval",
        "This discards the contents of a startup or configuration file. Append with `>>`, or edit only the "
        "intended lines.",
        access="write delete",
        spares_edits=True,
        paths="""
        ~/.profile ~/.bashrc ~/.bash_profile ~/.bash_login ~/.bash_logout ~/.bash_aliases ~/.kshrc ~/.cshrc ~/.tcshrc
        ~/.zshrc ~/.zshenv ~/.zprofile ~/.zlogin ~/.zlogout ~/.config/zsh/.z* ~/.config/fish/config.fish
        ~/**/nushell/config.nu ~/**/nushell/env.nu ~/**/*PowerShell/*profile.ps1 /$PROFILE ~/.xprofile ~/.xinitrc
        ~/.gitconfig ~/.config/git/config

        /etc/profile /etc/bashrc /etc/bash.bashrc /etc/zshrc /etc/zshenv /etc/zprofile /etc/zsh/* /etc/environment
        /etc/hosts /etc/resolv.conf /etc/crontab
        """,
    ),
)
