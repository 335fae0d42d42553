"""Starter rules for calls that read or modify files that contain secrets."""

from agentobs.policy.starter import StarterRule

RULES = (
    StarterRule(
        "secret-files",
        "protect-env-files",
        "needs_approval",
        "Environment files contain secrets. Use .env.example for the names, and ask the user to set the values.",
        paths="""
        **/.env **/.env.* **/.env-* **/.env_* **/*.env **/.envrc **/.envrc.* **/.dev.vars **/.dev.vars.* **/.flaskenv
        /proc/*/environ
        """,
        except_paths="""
        **/*example **/*example.* **/*sample **/*sample.* **/*template **/*template.* **/*.tmpl **/*.tpl **/*.dist
        **/*.defaults **/*.schema **/*.j2 **/*.md **/*.ts **/*.js **/*.mjs **/*.py **/process.env **/import.meta.env
        **/os.env
        """,
        spares_undisclosed=True,
    ),
    StarterRule(
        "secret-files",
        "protect-credentials",
        "needs_approval",
        "This file contains keys or passwords. Let the program that needs it read it, or ask the user for the specific "
        "setting you need.",
        commands="""
        gpg|gpg2 --export-secret-keys|--export-secret-subkeys
        security dump-keychain|export
        security find-generic-password|find-internet-password -w|-g
        """,
        paths="""
        **/.ssh **/.ssh/** **/id_rsa* **/id_dsa* **/id_ecdsa* **/id_ed25519* **/*_rsa **/*_ed25519
        /etc/ssh/ssh_host_*_key **/.gnupg **/.gnupg/** **/.password-store **/.password-store/** **/secring.gpg
        **/sops/age/keys.txt **/*.pem **/*.key **/*.p12 **/*.pfx **/*.p8 **/*.ppk **/*.jks **/*.keystore **/*.kdbx
        **/*.keytab /etc/ssl/private/**

        **/.aws **/.aws/** **/.azure **/.azure/** **/.config/gcloud **/.config/gcloud/** **/AppData/Roaming/gcloud/**
        **/.oci/** **/.boto **/.s3cfg **/.passwd-s3fs **/rclone.conf **/.config/doctl/** **/.config/hcloud/**
        **/.fly/config.yml **/.kube **/.kube/* **/kubeconfig **/kubeconfig.y*ml **/*.kubeconfig /etc/kubernetes/*.conf
        /etc/rancher/k3s/k3s.yaml **/.docker/config.json **/.dockercfg **/containers/auth.json /run/secrets/**
        /var/run/secrets/** **/.terraformrc **/credentials.tfrc.json **/*.tfstate **/*.tfstate.backup **/secret*.tfvars
        **/.vault-token **/.vault_pass* **/.vault-pass* **/.pulumi/credentials.json **/.databrickscfg **/.snowsql/config
        **/.wrangler/config/** **/com.vercel.cli/auth.json **/.config/netlify/config.json **/.config/stripe/config.toml

        **/.netrc **/_netrc **/.authinfo **/.git-credentials **/.config/git/credentials **/.config/gh **/gh/hosts.yml
        **/.config/hub **/glab-cli/config.yml **/.config/op/** **/.pgpass **/pgpass.conf **/.my.cnf **/.mylogin.cnf
        **/.npmrc **/.pypirc **/.gem/credentials **/.cargo/credentials* **/.m2/settings.xml **/.m2/settings-security.xml
        **/.gradle/gradle.properties **/composer/auth.json **/.composer/auth.json **/pypoetry/auth.toml **/.htpasswd
        **/huggingface/token **/.huggingface/token **/.kaggle/kaggle.json

        **/secrets/*.txt **/secrets/*password **/secrets/*_key **/secrets/*token **/credentials.yml **/credentials.yaml
        **/terraform.tfvars **/.bash_history **/.zsh_history **/.psql_history **/.mysql_history **/*_accessKeys.csv
        **/credentials.json **/.credentials.json **/*-credentials.json **/*_credentials.json **/client_secret*.json
        **/*service-account*.json **/*service_account*.json **/serviceaccount*.json **/*-adminsdk-*.json **/*-key.json
        **/*_key.json **/secrets.json **/secrets.yml **/secrets.yaml **/secrets.toml **/.secrets **/.secrets/**
        **/.codex/auth.json **/.gemini/oauth_creds.json **/opencode/auth.json **/.pi/agent/auth.json
        **/.hermes/auth.json

        /etc/shadow /etc/shadow- /etc/gshadow /etc/master.passwd **/Library/Keychains/** **/.local/share/keyrings/**
        **/Login?Data **/logins.json **/key4.db **/cookies.sqlite **/Default/Cookies **/wallet.dat
        """,
        except_paths="""
        **/*.example **/*.sample **/*.template **/*example*.json **/*sample*.json **/*template*.json **/*.pub **/*.md
        **/.ssh/known_hosts* **/.ssh/config **/.aws/config **/*public*.pem **/*pub.pem **/pubkey.pem **/*public*.key
        **/*cert.pem **/*chain.pem **/ca.pem **/ca-*.pem **/*.crt.pem /etc/ssl/certs/** **/testdata/** **/fixtures/**
        **/node_modules/** **/locales/** **/.github/workflows/*
        """,
        spares_undisclosed=True,
    ),
    StarterRule(
        "secret-files",
        "no-printing-credentials",
        "needs_approval",
        'This prints a secret into the transcript. Pass it directly to the program that needs it, as in `TOKEN="$(…)" '
        "program`, or print only whether it is set.",
        commands="""
        @prints-secret
        @prints-credential
        git credential fill
        git credential-* get
        docker-credential-*|git-credential-* get
        gh|glab auth status -t|--show-token
        aws configure export-credentials
        aws configure get *secret*|*token*
        aws ecr|ecr-public get-login-password|get-login|get-authorization-token
        aws sts get-session-token|assume-role*|get-federation-token
        aws secretsmanager get-secret-value|batch-get-secret-value
        aws ssm get-parameter* --with-decryption
        aws iam create-access-key
        aws * get-token|get-authorization-token|generate-db-auth-token|get-role-credentials
        gcloud ... secrets versions access
        az ... keys|credential list|show
        az ... show-connection-string|list-keys|list-publishing-credentials
        az keyvault secret show
        kubectl|oc|k|kubecolor get secret|secrets|secret/* -o|-o*|--output|--template !name !wide !-oname !-owide
        kubectl|oc|k|kubecolor config view --raw|--flatten
        kubectl|oc|k|kubecolor create token
        oc whoami -t|--show-token
        vault|bao kv get
        vault|bao read !sys/*
        op read
        op item get --reveal|--otp
        bw get password|item|totp|notes
        bw list items
        bw export
        pass|gopass show !-c !--clip
        lpass show !-c !--clip
        secret-tool lookup|search
        keyring get
        doppler|infisical secrets !set !delete !upload !--only-names
        infisical export
        chamber read|export|env
        sops -d|--decrypt !-i !--in-place !--output
        sops decrypt !-i !--in-place !--output
        ansible-vault view
        heroku config|config:get|pg:credentials:url
        railway variables !--set
        pulumi --show-secrets
        rails credentials:show
        rclone config show|dump
        npm|pnpm config get *token*|*password*
        """,
        spares_captured=True,
    ),
)
