"""Tables of how programs use their arguments.

The starter packs decide which of these uses to restrict.
"""

# ruff: noqa: E501 - a definition cannot span lines


def _split_names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Programs that run another command. Each line lists the program, its subcommands, `_` for an operand that precedes the
# command, and the options that take a value. Whether any other option takes a value is inferred.
#
#   -c=script             the option's value is a shell script
#   -C=directory          the option's value is the working directory
#   @shell                the remaining arguments are joined and run by a shell
#   @remote               the command runs on another machine or in a container
#   @dashes               the command follows `--`
#   @only                 only a `=script` option holds a command
#   @stdin                `-` runs Python code from standard input
#   @python, @ruby, @php  the script is code in that language
WRAPPER_DEFINITIONS = """
sudo|doas|gsudo|run0|pkexec -u -g -h -p -C -U -r -t -T --user --group -D=directory --chdir=directory
su|sg|runuser -c=script --command=script @dashes @only
runuser -u -g
env -u --unset -C=directory --chdir=directory -S=script --split-string=script
command|builtin|exec|coproc|nohup|setsid|busybox|toybox|noglob|nocorrect|unbuffer|chronic|caffeinate|fakeroot -a
time|nice|ionice|stdbuf|strace|ltrace|valgrind|unshare|nsenter|firejail|bwrap|setpriv|prlimit|numactl|arch -o -e -u
systemd-run|systemd-inhibit|xvfb-run|dbus-run-session|proxychains|proxychains4|torsocks|eatmydata|sandbox-exec|entr
sshpass|winpty|shx|cross-env|dotenv|env-cmd|corepack|retry|tini|dumb-init|rlwrap|daemonize|cpulimit|start|call -e -f -p
timeout|gtimeout|chrt|taskset|gosu|su-exec|setuidgid|faketime|envdir _ -s -k --signal --kill-after
chroot _ @remote
flock _ -c=script --command=script -w -E
script|nix-shell|nodemon -c=script --command=script --run=script --exec=script -x=script @only
script _ -t -T -I -O -B
rtk proxy|run|err|test|summary
rtk|and|or|not
watch|watchexec|hyperfine|concurrently|cross-env-shell -n --interval @shell
tmux new|new-session|new-window|neww|split-window|send-keys|send|run-shell -s -t -n -c @shell
screen -S -dmS
wsl -d -u --distribution --user --cd=directory
ssh|autossh|mosh _ -i -p -l -o -F -J -L -R -D -E -b -c -m -S -W @shell @remote
pssh|parallel-ssh|pdsh|clush -h -H -l -w @shell @remote
ansible -a=script --args=script @only @remote
vagrant ssh -c=script --command=script @dashes @only @remote
gcloud compute ssh --command=script @dashes @only @remote
aws ecs execute-command --command=script @only @remote
az vm run-command invoke --scripts=script @only @remote
fly|flyctl ssh console -C=script --command=script @only @remote
heroku run -a -r --app --remote @shell @remote
railway run|ssh -s -e --service --environment
adb shell -s @shell @remote
minikube|colima ssh @shell @remote
docker|podman|nerdctl|docker-compose|podman-compose exec|run _ -u -w -e -v -p -f -H --user --name --workdir --network --entrypoint @remote
docker|podman|nerdctl compose|container exec|run _ -u -w -e -v -p -f --user --name --workdir --profile --entrypoint @remote
kubectl|oc|k|kubecolor exec|run|debug|rsh _ -n -c --namespace --container --context @dashes @remote
lxc|incus|multipass exec _ @dashes @remote
devcontainer exec --workspace-folder @remote
minikube|microk8s|k3s
uv run --with --python -p --package --project --group --extra --env-file --directory=directory @stdin
uv tool run --from --with --python -p
uvx|bunx|pnpx|npx -p --package --from --with --python -c=script --call=script
pipx|poetry|pipenv|pdm|hatch|rye|pixi|conda|mamba|micromamba|devbox|flatpak -n -p -e --name --prefix --spec run
npm|pnpm|yarn|bun|bundle|composer|rbenv|pyenv|nodenv|asdf|volta|fnm|nvm|opam|stack|cabal|lerna exec|x|dlx|run -p -w -c=script --package --filter
yarn workspace _
pnpm|yarn --filter -F -C=directory --dir=directory --cwd=directory
direnv exec _
mise|rtx exec|x -c=script @dashes
nix develop|shell|run @dashes
op|doppler|infisical|dotenvx|foreman|honcho|agentobs run -c=script --command=script @dashes
aws-vault|chamber exec _ @dashes
git submodule foreach @shell
git bisect run
manage.py|django-admin shell|shell_plus -c=script --command=script @only @python
rails runner|r -e @shell @ruby
artisan tinker --execute=script @only @php
git rebase -x=script --exec=script @only
"""

SHELLS = _split_names("sh bash zsh dash ksh ash mksh fish csh tcsh $shell ${shell} $bash $0")

# Programs that write a download to standard output.
DOWNLOADERS = _split_names("""
curl wget wget2 fetch http https xh curlie aria2c lynx lwp-request nc ncat netcat iwr irm invoke-webrequest
invoke-restmethod
""")

# Programs whose arguments and input are database statements.
DATABASE_CLIENTS = _split_names("""
psql pgcli mysql mariadb mycli mysqlsh sqlite litecli duckdb sqlcmd invoke-sqlcmd sqlplus isql usql clickhouse
clickhouse-client cockroach cqlsh mongo mongosh cypher-shell snowsql snow bq trino presto hive beeline spark-sql
influx turso wrangler dolt pg:psql dbshell redis-cli valkey-cli prisma supabase
""")

# Linters and formatters that modify a file only if an option requests it, as does any program named `*lint`.
CHECKERS = _split_names("""
prettier biome check-jsonschema jsonschema ajv spectral cspell codespell typos vale alex ec editorconfig-checker
shfmt gofmt clang-format yapf autopep8 toml-sort flake8 pyflakes pycodestyle mypy pyright bandit semgrep
gitleaks trufflehog detect-secrets trivy conftest cloc scc tokei
""")

# Options whose value is text, a pattern or a key, rather than a file whose contents are printed.
TEXT_OPTIONS = _split_names("""
-m --message --body --title --notes --description --subject --grep --exclude --exclude-dir --ignore --filter --format
--pretty --query --label --header -H --env-file --identity --kubeconfig --cert --key --cacert --capath --regexp
-value -pattern -filter -exclude -encoding -erroraction -inputobject -itemtype -body
""")

# Programs whose arguments name packages, targets or prompts, and are never a command line to run.
NON_WRAPPERS = _split_names("""
apt apt-get apt-cache apk brew cargo choco dnf dpkg gem go gradle hg just mvn pacman pip port rpm scoop snap svn task
winget yum zypper claude codex gemini llm notify-send say pgrep pidof systemctl service journalctl chsh ldd hash
compgen complete history cmake ninja bazel dotnet ruff mypy eslint jest vitest
""")

# Programs that rules refer to, but whose name is more often an ordinary word or another program's subcommand.
AMBIGUOUS_PROGRAM_NAMES = _split_names("""
ace atlas bun cipher console copilot django dotnet flask flux fly format gradle halt influx k kill kind kitchen migrate
keyring mix mv nft npm pass pnpm poweroff reboot reg render sail sam security serverless shutdown vault wipe wp yarn
""")

# Programs that the rule for destructive verbs skips: their own rules make finer distinctions, or they manage only
# packages, processes, source files or preferences.
NON_MANAGEMENT_PROGRAMS = NON_WRAPPERS | _split_names("""
aws awslocal az gcloud kubectl oc k kubecolor helm docker podman nerdctl docker-compose podman-compose terraform tofu
pulumi redis-cli valkey-cli keydb-cli rsync zfs zpool rails rake make npm pnpm yarn bun deno uv poetry pdm pipx pipenv
conda mamba micromamba pixi composer bundle nix nix-env nix-store nvm fnm pyenv rbenv asdf mise rustup flatpak swift xcodebuild
xcrun plutil defaults launchctl pytest tox nox playwright cypress mocha rspec phpunit pm2 supervisorctl tmux screen
zellij watchman ip ifconfig route ufw iptables nmcli jj gt sl pre-commit ccache direnv ollama code vim nvim tr rmdir where-object
foreach-object select-object remove-variable remove-module remove-job remove-psdrive remove-event remove-alias
remove-pssession remove-typedata remove-psbreakpoint clear-host loginctl module clear-variable clear-history
""")

# A subcommand that starts with one of these verbs deletes nothing, whichever words follow it.
NON_DESTRUCTIVE_VERBS = _split_names("""
add ask build check comment commit completion create describe diff doc docs edit exec explain find fmt generate get grep
help info init inspect install lint list log logs ls man new note plan preview query run search send set show start
status test uninstall update upgrade validate view why
""")

# An argument list that contains one of these words is a sentence.
PROSE_WORDS = _split_names("about an and do for is it my never not of the this to with you your")

# Words for things that hold data. With one of them, a verb such as `clear` or `remove` is destructive.
DATA_NOUNS = _split_names("""
account archive backup bucket cluster collection data database dataset db disk domain eventdata index indice instance keyspace
namespace org organization queue record repository secret server site snapshot stack stream subscription table
tenant topic trash user vault vm volume zone
""")

# Words for things that are local, or easy to create again.
LOCAL_NOUNS = _split_names("""
alias bookmark branch buffer cache comment completion config context dep dependency ext extension hook label lock log
mark module output pane package plugin ppa profile prompt session simulator tag task tmp temp theme toolchain venv window worktree
""")

# The options that pass inline code to each interpreter.
_INTERPRETER_DEFINITIONS = {
    "python pypy py ipython": "-c",
    "node nodejs bun tsx ts-node zx": "-e --eval -p --print -pe",
    "deno": "eval",
    "ruby perl": "-e -E",
    "php": "-r",
    "lua luajit rscript r julia elixir groovy osascript": "-e",
}

# The operation that each program performs on its file operands. An unlisted program is assumed to read and alter them.
_PROGRAMS_BY_FILE_OPERATION = {
    "text": """
        echo printf : true false man help info which whereis type whatis sleep seq expr kill pkill locate tldr logger
        unset set write-host write-output
        """,
    "look": """
        ls ll la dir exa eza lsd tree stat file du df wc test [ [[ realpath readlink dirname basename mkdir md lsof
        namei getfacl lsattr md5sum sha1sum sha256sum sha512sum shasum cksum md5 ssh-add ssh-keygen ssh-copy-id
        ssh-keyscan dotenv-linter get-childitem gci get-item test-path resolve-path join-path split-path get-filehash
        get-acl direnv agentobs mkcert venv virtualenv
        """,
    "alter": "chmod chown chgrp chattr chflags setfacl touch icacls attrib xattr",
    "read": """
        cat tac nl head tail less more most bat batcat view zcat zless bzcat xzcat strings xxd od hexdump hd base64
        base32 basenc rev cut sort uniq paste join comm column fold fmt pr expand diff sdiff colordiff delta cmp look
        split iconv envsubst zip 7z 7za gpg age sops pbcopy xclip xsel wl-copy mail mailx mutt sendmail json.tool
        json_pp open xdg-open get-content gc import-csv import-clixml format-hex compress-archive certutil
        """,
    "write": "tee sponge truncate set-content clear-content clc out-file new-item ni tee-object",
    "edit": "vi vim nvim nano pico emacs ed ex micro hx code subl notepad sudoedit dos2unix unix2dos patch add-content ac",
    "delete": "rm grm unlink rmdir shred gshred srm trash trash-put rimraf del-cli premove gzip bzip2 xz",
    "copy": "cp gcp scp rsync install ln ditto copy xcopy robocopy copy-item cpi pscp",
    "move": "mv gmv move ren rename move-item mi rename-item rni",
    # Their first operand is a pattern or a program.
    "filter": """
        grep egrep fgrep zgrep rg ag ack ugrep sed gsed awk gawk mawk nawk jq gojq jaq yq sd findstr select-string sls
        """,
}

CODE_OPTIONS = {name: options.split() for names, options in _INTERPRETER_DEFINITIONS.items() for name in names.split()}
FILE_OPERATIONS = {
    name: operation for operation, names in _PROGRAMS_BY_FILE_OPERATION.items() for name in names.split()
}
