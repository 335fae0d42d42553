"""Tests of text redaction, on model-labelled cases.

Every secret is generated at run time and substituted for `<S>` in a template.
"""

import base64
import json
import random
import string
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentobs.redaction import REDACTED, redact, summarise

ALNUM = string.ascii_letters + string.digits
HEX = "0123456789abcdef"
BASE64 = ALNUM + "+/"


def generate_secret(length, alphabet=ALNUM, seed=0):
    return "".join(random.Random(f"{length}:{seed}").choices(alphabet, k=length))


def format_pem_boundary(keyword, label):
    return f"{'-' * 5}{keyword} {label}{'-' * 5}"


PASSWORDS = [
    generate_secret(18),
    generate_secret(32, HEX),
    "Winter" + "Garden42",
    generate_secret(5) + "!" + generate_secret(6) + "^7",
    "tr0ub4" + "dor",
]
KEYS = [
    generate_secret(32, HEX),
    generate_secret(40),
    generate_secret(20) + "-" + generate_secret(9) + "_" + generate_secret(11),
]
TOKENS = [
    *(
        prefix + generate_secret(44)
        for prefix in ["nvapi-", "tvly-", "pcsk_", "glsa_", "figd_", "sntryu_", "dp.pt.", "hvb."]
    ),
    *(
        prefix + generate_secret(36)
        for prefix in ["ghp_", "npm_", "sk-", "sq0atp-", "tskey-auth-", "sb_secret_", "pscale_pw_"]
    ),
    *(
        prefix + generate_secret(40, HEX)
        for prefix in ["pul-", "squ_", "PMAK-", "xkeysib-", "lsv2_pt_", "shpss_", "bkua_"]
    ),
    "hf_" + generate_secret(34, string.ascii_letters),
    "AKIA" + generate_secret(16, string.ascii_uppercase + "234567"),
    "key-" + generate_secret(32, HEX),
    generate_secret(32, HEX) + "-us14",
    generate_secret(14) + ".atlasv1." + generate_secret(67),
    "pat" + generate_secret(14) + "." + generate_secret(64, HEX),
    generate_secret(52) + "JQQJ99" + generate_secret(26),
    "1//0" + generate_secret(100),
    "71234" + "56789:AA" + generate_secret(33),
    "eyJ" + generate_secret(30) + ".eyJ" + generate_secret(900) + "." + generate_secret(43),
]
TOKEN_TEMPLATES = [
    "<S>",
    "got <S>, stopping",
    "| <S> |",
    r'"a\n<S>\nb"',
    "\x1b[32m<S>\x1b[0m",
    "é<S>é",
    "/cb?x=<S>&y=1",
]

PASSWORD_TEMPLATES = [
    '[db]\npassword = "<S>"\nport = 1',
    "password = '''<S>'''",
    "<user>bo</user><password><S></password>",
    '<add key="SmtpPassword" value="<S>" />',
    '<Resource username="bo" password="<S>"/>',
    "<key>AdminPassword</key>\n  <string><S></string>",
    "ENV DB_PASSWORD <S>\nRUN make",
    "ARG ADMIN_PASS=<S>",
    "- name: DB_PASSWORD\n  value: <S>\n- name: TZ",
    '{"name": "DB_PASSWORD", "value": "<S>"}',
    "password: |\n  <S>\nport: 1",
    "Server=db;User Id=sa;Password=<S>;Encrypt=True",
    "Driver={ODBC};Uid=bo;Pwd=<S>;",
    "jdbc:mysql://db/app?user=bo&password=<S>&ssl=true",
    "host=db user=bo password=<S> sslmode=require",
    "spring.datasource.password=<S>\r\nserver.port=80\r\n",
    "machine git.example.org login bo password <S>",
    "machine git.example.org\n  login bo\n  password <S>\n",
    "db.example.org:5432:app:bo:<S>",
    "*:*:*:postgres:<S>\n",
    '$env:DB_PASSWORD = "<S>"',
    "$p = ConvertTo-SecureString '<S>' -AsPlainText -Force",
    'setx DB_PASSWORD "<S>"',
    "CREATE USER bo WITH PASSWORD '<S>';",
    "create user 'bo'@'%' identified by '<S>';",
    "sshpass -p <S> ssh bo@host",
    "docker login -u bo -p <S> registry.example.org",
    "redis-cli -h cache -a <S> ping",
    "requirepass <S>",
    "net user bo <S> /add",
    "Password for bo: <S>",
    'DriverManager.getConnection(url, "bo", "<S>")',
    "mysqldump -h db -u bo -p'<S>' app",
    "curl -sS --user 'bo:<S>' https://example.org",
    "openssl pkcs12 -in a.p12 -passin pass:<S> -nodes",
    "keytool -list -storepass <S> -v",
    "java -Ddb.password=<S> -jar app.jar",
    "kubectl create secret generic db --from-literal=password=<S>",
    "helm install --set auth.rootPassword=<S>,replicas=2 db",
    "echo '<S>' | sudo -S true",
    "define('DB_PASSWORD', '<S>');",
    "'password' => '<S>',",
    'password := "<S>"',
    'password: str = "<S>"',
    'config["password"] = "<S>"',
    'source.setPassword("<S>");',
    'os.getenv("DB_PASSWORD", "<S>")',
    "requests.get(url, auth=('bo', '<S>'))",
    "DB_PASSWORD: ${DB_PASSWORD:-<S>}",
    "amqp://bo:<S>@queue:5672/",
    "bo:<S>@tcp(db:3306)/app",
    "\x1b[01;31mDB_PASSWORD\x1b[m\x1b[K=<S>\n",
    "The admin password is <S>.",
    "**Password:** `<S>`",
    "Temporary password: <S>",
    "Login(user='bo', passwd='<S>')",
    '#define WIFI_PASSWORD "<S>"',
    'variable "db_password" {\n  default = "<S>"\n}',
]
KEY_TEMPLATES = [
    "PRIVATE-TOKEN: <S>",
    "Ocp-Apim-Subscription-Key: <S>",
    "Proxy-Authorization: Token <S>",
    "{'Authorization': 'Bearer <S>'}",
    'request.setHeader("X-Auth-Token", "<S>")',
    "SECRET_KEY_BASE=<S>",
    "DATADOG_KEY=<S>",
    "GITHUB_TOKEN_CI=<S>",
    "API key: <S>",
    '{"auths":{"example.org":{"auth":"<S>"}}}',
    "client-key-data: <S>",
    "aws configure set aws_secret_access_key <S>",
    "npm config set //example.org/:_authToken <S>",
    "https://example.org/a?X-Amz-Signature=<S>&b=1",
    "https://example.org/cb?code=<S>&state=1",
    "https://<S>@example.org/a.git",
    "next=%2Fcb%3Faccess_token%3D<S>%26page%3D2",
    "Cookie: theme=dark; _app_session=<S>; lang=en",
    "tool --client-secret <S> --json",
    '"api_keys": ["<S>"]',
    'const key = process.env.API_KEY || "<S>";',
    "oauth_token: <S>\ngit_protocol: https",
]
NON_SECRET_TEXTS = [
    "password = getpass.getpass()",
    'password = input("Password: ")',
    'print("token: " + token)',
    "password: Optional[str] = None",
    "  password: string;\n  token?: string;",
    "connect(user=user, password=password, token=access_token)",
    "const { token } = await getSession();",
    "let secret: &str = &config.secret;",
    "password = models.CharField(max_length=128)",
    "token = tokens[i + 1]",
    "password: The password to log in with.",
    '"password": "Password must be at least 8 characters"',
    'PASSWORD_FIELD = "password"',
    'api_key_env = "OPENAI_API_KEY"',
    "password = var.db_password",
    'password: "{{ vault_db_password }}"',
    "set PASSWORD=%DB_PASSWORD%",
    "TOKEN=$(cat token.txt)",
    "TOKEN=`cat token.txt`",
    "OPENAI_API_KEY=sk-...",
    "API_KEY=your_api_key_here",
    "password: ********",
    "secretName: app-tls-2024",
    "secretKeyRef:\n  name: db\n  key: password",
    "token_url: https://example.org/oauth2/token",
    "private_key: ~/.ssh/id_ed25519",
    "GOOGLE_APPLICATION_CREDENTIALS=/etc/gcp/sa-1.json",
    "OLDPWD=/srv/App1\nPWD=/",
    "permissions:\n  id-token: write",
    "credentials: 'include'",
    "auth: oauth2",
    "tokens: 123456, token_count=4096, max_token=100000",
    '{"eos_token": "</s>", "token": "the"}',
    "--- PASS: TestLogin2 (0.00s)",
    "pass: 12, fail: 0",
    "passwd: files systemd",
    "usage: tool [--password PASSWORD] [--token TOKEN]",
    "  --api-key string   key for the service",
    "Use the --password option to log in",
    "mysql -u root -p app",
    "docker run -u 1000:1000 -p 8080:80 app",
    "git clone ssh://git@example.org:22/a.git",
    "http://localhost:3000/@vite/client",
    "sk-learn-compatible-estimators and xai-explainability-toolkit",
    "npm_package_devDependencies_typescript",
    "Authorization: Bearer <token>",
    "12:30:45:123:ready",
    "authorization = base64.decodebytes(header)",
    "auth = base64.b64encode(pair.encode()).decode()",
    "key = EventKey.ROLLING_OBSERVATION",
    "def read(self, name, pwd=None):",
    '"next-auth": "5.0.0-beta.4"',
    "imagePullSecret: regcred",
    "/etc/passwd:root:x",
    'Token: "#d0d0d0"',
    f"Idempotency-Key: {generate_secret(32, HEX)}",
    f"public_key = {generate_secret(44)}",
    f"key: deps-linux-{generate_secret(40, HEX)}",
    f"pk_live_{generate_secret(24)} msg_{generate_secret(24)} req_{generate_secret(24)}",
    f'"nextPageToken": "{generate_secret(30)}"',
    f"Merge {generate_secret(40, HEX)} into {generate_secret(40, HEX, 1)}",
    f"RSA key fingerprint is SHA256:{generate_secret(43)}",
    f'if "{format_pem_boundary("BEGIN", "PRIVATE KEY")}" in text:\n    return True',
]


def assert_redacted(template, secret, encode_text=str):
    redacted_text = redact(encode_text(template.replace("<S>", secret)))
    assert redacted_text == encode_text(template.replace("<S>", REDACTED))
    assert redact(redacted_text) == redacted_text


@pytest.mark.parametrize("token", TOKENS, ids=range(len(TOKENS)))
def test_token_is_redacted_in_any_context(token):
    for template in TOKEN_TEMPLATES:
        assert_redacted(template, token)


@pytest.mark.parametrize("template", PASSWORD_TEMPLATES)
def test_password_is_redacted_and_context_is_preserved(template):
    for password in PASSWORDS:
        assert_redacted(template, password)


@pytest.mark.parametrize("template", KEY_TEMPLATES)
def test_key_is_redacted_and_context_is_preserved(template):
    for key in KEYS:
        assert_redacted(template, key)


@pytest.mark.parametrize("template", PASSWORD_TEMPLATES + KEY_TEMPLATES)
def test_secret_in_escaped_json_is_redacted(template):
    assert_redacted(template, KEYS[1], json.dumps)
    assert_redacted(template, KEYS[1], lambda text: json.dumps(json.dumps(text)))


@pytest.mark.parametrize("text", NON_SECRET_TEXTS, ids=range(len(NON_SECRET_TEXTS)))
def test_non_secret_text_is_unchanged(text):
    assert redact(text) == text


@pytest.mark.parametrize(
    ("template", "secret"),
    [
        ("DB_PASSWORD=<S>\n", "postgres"),
        ("DB_PASSWORD=<S>\n", "secret"),
        ("JWT_SECRET: <S>\n", "super-secret-key"),
        ("password: <S>\n", "swordfish"),
        ("password: <S>\n", "RcMY.Co2brL35"),
        ("passphrase: <S>\n", "correct horse battery staple"),
        ('password="<S>" next', r"ab\"cd ef"),
        ("PASSWORD=<S> run", "a;b&c,d(e)1"),
        ("password: '<S>'", "пароль123"),
        ("Authorization: Basic <S>", base64.b64encode(b"bo:pw1").decode()),
        ("postgres://bo:<S>@db/app", "p@ss#w0rd"),
    ],
)
def test_unusual_password_is_redacted(template, secret):
    assert_redacted(template, secret)


def test_password_in_percent_encoded_url_is_redacted():
    assert redact(quote(f"redis://bo:{KEYS[1]}@cache", safe="")) == f"redis%3A%2F%2Fbo%3A{REDACTED}%40cache"


def test_token_split_by_color_code_is_redacted():
    assert redact(f"\x1b[31mghp_\x1b[0m{generate_secret(36)} ok") == f"\x1b[31m{REDACTED} ok"


KEY_BODY_LINES = [*(generate_secret(64, BASE64, line) for line in range(5)), generate_secret(10) + "=="]
PEM_LINES = [
    format_pem_boundary("BEGIN", "RSA PRIVATE KEY"),
    *KEY_BODY_LINES,
    format_pem_boundary("END", "RSA PRIVATE KEY"),
]
PRIVATE_KEYS = {
    "crlf": "\r\n".join(PEM_LINES),
    "one line": " ".join(PEM_LINES),
    "escaped twice": json.dumps(json.dumps("\n".join(PEM_LINES))),
    "numbered": "\n".join(f"{number:6}→{line}" for number, line in enumerate(PEM_LINES, 1)),
    "grep": "\n".join(f"keys/a.pem:{number}:{line}" for number, line in enumerate(PEM_LINES, 1)),
    "grep without numbers": "\n".join(f"keys/a.pem:{line}" for line in PEM_LINES),
    "log": "\n".join(f"2026-01-02T10:00:00Z INFO {line}" for line in PEM_LINES),
    "diff": "\n".join("+    " + line for line in PEM_LINES),
    "source": " +\n".join(f'"{line}\\n"' for line in PEM_LINES),
    "encrypted": "\n".join([PEM_LINES[0], "Proc-Type: 4,ENCRYPTED", "DEK-Info: AES-128-CBC,00FF", "", *PEM_LINES[1:]]),
    "head": "\n".join(PEM_LINES[:-1]),
    "tail": "\n".join(PEM_LINES[1:]),
    "percent": quote("\n".join(PEM_LINES), safe=""),
    "pgp": "\n".join(
        [format_pem_boundary("BEGIN", "PGP PRIVATE KEY BLOCK"), "Version: 2", "", *KEY_BODY_LINES, "=Ab1c"]
    ),
    "putty": "\n".join(["PuTTY-User-Key-File-3: ssh-rsa", "Private-Lines: 6", *KEY_BODY_LINES, "Private-MAC: 00"]),
}


@pytest.mark.parametrize("key_format", PRIVATE_KEYS)
def test_all_private_key_lines_are_redacted(key_format):
    redacted_text = redact(f"before\n{PRIVATE_KEYS[key_format]}\nand after")
    assert not [
        line for line in KEY_BODY_LINES for start in range(len(line) - 7) if line[start : start + 8] in redacted_text
    ]
    assert redacted_text.startswith("before\n")
    assert redacted_text.endswith("\nand after")


FRAGMENT_STRATEGY = st.sampled_from(
    [*PASSWORD_TEMPLATES, *NON_SECRET_TEXTS, *TOKENS[:9], *PEM_LINES, *"\"'\\ \n=:@", "password", REDACTED]
)


@given(st.lists(FRAGMENT_STRATEGY | st.text(max_size=4), max_size=8))
def test_redaction_is_idempotent(fragments):
    redacted_text = redact("".join(fragments).replace("<S>", PASSWORDS[0]))
    assert redact(redacted_text) == redacted_text


@pytest.mark.parametrize("template", PASSWORD_TEMPLATES + KEY_TEMPLATES + TOKEN_TEMPLATES)
def test_truncated_summary_is_prefix_of_redacted_text(template):
    secret = TOKENS[0] if template in TOKEN_TEMPLATES else KEYS[1]
    text = template.replace("<S>", secret) + "\n" + "more words " * 30
    for limit in range(1, len(template) + len(secret)):
        assert summarise(text, limit) == redact(text)[:limit]


def test_redact_preserves_lone_surrogates():
    assert redact(f"\ud800 {TOKENS[0]} \udfff") == f"\ud800 {REDACTED} \udfff"
