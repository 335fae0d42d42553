"""Tests of secrets that depend on nearby text, on model-labelled cases. Secrets are generated at run time."""

import base64
import json
import random
import string
from unittest.mock import Mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentobs.redaction import REDACTED, redact, scan, summarise
from agentobs.redaction.cards import has_luhn_checksum

SECRET = "".join(random.Random(1).choices(string.ascii_letters + string.digits, k=22))
ENCODED_SECRET = base64.b64encode(b"green lamp 42").decode()

MULTILINE_TEMPLATES = [
    "containers:\n  - name: MAIL_PASSWORD\n    value: <S>\n  - name: TZ\n    value: UTC\n",
    '{\n  "name": "SERVICE_TOKEN",\n  "value": "<S>"\n}\n',
    "mail:\n  password: >-\n    <S>\n    <S>\n  port: 25\n",
    "<smtpPassword>\n  <S>\n</smtpPassword>\n",
    "<dict>\n<key>ApiKey</key>\n<string><S></string>\n",
    "const clientSecret =\n  '<S>';\n",
    "machine git.example.org\n  login bo\n  password <S>\n",
    "localhost:5432:*:bo:<S>\n",
    "kind: Secret\nmetadata:\n  name: mail\nstringData:\n  relay: <S>\n  note: |\n    <S>\ntype: Opaque\n",
]
LINE_PREFIXES = [
    *("", "+", "-", "> ", "# ", "{:6}\t", "{:6}→", "{}:", "{:05}| ", "deploy/app.yaml:{}:", "deploy/app.yaml-{}-"),
    *("2027-01-02T03:04:{:02}Z INFO ", "web-1  | ", "[worker {}] ", "4f2a9c1d (Bo 2027-01-02 {:3}) ", "host7 says ~ "),
]


@pytest.mark.parametrize("prefix", LINE_PREFIXES)
def test_line_prefix_does_not_hide_secret(prefix):
    for template in MULTILINE_TEMPLATES:
        text = "".join(prefix.format(number) + line for number, line in enumerate(template.splitlines(True), 8))
        for encode_text in (str, json.dumps, lambda text: text.replace("\n", "\r\n")):
            expected_text = encode_text(text.replace("<S>", REDACTED))
            assert redact(encode_text(text.replace("<S>", SECRET))) == expected_text == redact(expected_text)
            assert summarise(encode_text(text.replace("<S>", SECRET)), 1000) == expected_text


@pytest.mark.parametrize(
    ("template", "secret"),
    [
        ("apiVersion: v1\ndata:\n  a: <S>\n  b: <S>\nkind: Secret\n", ENCODED_SECRET),
        ("items:\n- apiVersion: v1\n  data:\n    pin: <S>\n", "MTIzNA=="),
        ('{"apiVersion":"v1","data":{"a":"<S>","b":"<S>"},"kind":"Secret"}', ENCODED_SECRET),
        ("decoded from <S> later", base64.b64encode(f"redis://bo:{SECRET}@cache".encode()).decode()),
        ("blob <S>", base64.b64encode(f"x=1\nDB_PASSWORD={SECRET}".encode()).decode()),
        ("[(b'accept', b'*/*'), (b'x-session-token', b'<S>')]", SECRET),
        ("[(b'authorization', b'Bearer <S>')]", SECRET),
        ("[('subscription-key', '<S>')]", SECRET),
        ("mail.password=<S>\nmail.port=25", "lamp7 green harbor"),
        ("MAIL_PASSWORD=<S>\n", "q7&x=Lm20pZ"),
        ('api_key = "<S>" +\n  "<S>"', SECRET),
        ("if token != '<S>':", SECRET),
        ('api_key <- "<S>"', SECRET),
        ("My wifi password is <S>.", "marmalades"),
        ("tool sync -u bo -p <S> --all", SECRET),
        ("signer /f a.pfx /p <S> a.exe", "Lamp#green7"),
        ("net use Z: host <S> /user:bo", "Lamp#green7"),
        ('pg_connect("db", "bo", "<S>")', SECRET),
        ("Password for the first user:\n  <S>\n", SECRET),
    ],
)
def test_secret_is_redacted_and_context_is_preserved(template, secret):
    assert redact(template.replace("<S>", secret)) == template.replace("<S>", REDACTED)


def test_secret_manifest_is_redacted_as_structure():
    manifest = {"data": {"a": "YQ=="}, "kind": "Secret"}
    assert redact(manifest) == json.loads(summarise(manifest)) == {"data": {"a": REDACTED}, "kind": "Secret"}


@pytest.mark.parametrize(
    "text",
    [
        "def seal(secret: Bytes32, api_key: Ed25519PrivateKey) -> None:",
        "fn open(password: &[u16]) {}",
        'label = passed ? "pass" : "retry"',
        "// Second pass: resolve forward references between modules",
        "Ensure these pass: `npm run lint`",
        "HEAD of fix/auth: 77ab01c",
        "mysql://${USER:-root}:${PASS}@db/app",
        "arn:aws:secretsmanager:eu-west-1:111122223333:secret:shop/db-Qx7Lp2",
        "Parent-Session: 7d1e9a52-3b6c-4f80-a1d4-92c7e5b0f368",
        "agent --session 7d1e9a52-3b6c-4f80-a1d4-92c7e5b0f368",
        "apiVersion: v1\ndata:\n  mode: fast\n  port: '8080'\nkind: ConfigMap\n",
        "The password is incorrect.",
        "PGPASSWORD=[REDACTED] psql shop",
        "docker run -u 1000 -p 127.0.0.1:8080:80/tcp app",
        "msbuild /p:Configuration=Release",
        "inet6 2001:1234:ab:cd:ef01::1",
    ],
)
def test_harmless_text_is_unchanged(text):
    assert redact(text) == text


def append_check_digit(digits):
    return next(digits + digit for digit in string.digits if has_luhn_checksum((digits + digit).encode()))


VISA_NUMBER, AMEX_NUMBER = append_check_digit("453201511283036"), append_check_digit("37828224631000")


def test_luhn_checksum_matches_known_numbers():
    assert (VISA_NUMBER[-1], AMEX_NUMBER[-1]) == ("6", "5")


@given(st.from_regex(r"(?:4[0-9]{3}|5[1-5][0-9]{2}|6011)[0-9]{11}", fullmatch=True), st.sampled_from(["", " ", "-"]))
def test_card_number_is_redacted_only_with_valid_checksum(digits, separator):
    number = append_check_digit(digits)
    for last_digit in string.digits:
        text = separator.join([number[:4], number[4:8], number[8:12], number[12:15] + last_digit])
        assert (
            redact(f"pay with {text}, please") == f"pay with {REDACTED if last_digit == number[-1] else text}, please"
        )


def test_card_number_is_redacted_in_structures():
    value = {"number": int(VISA_NUMBER), "text": f"{AMEX_NUMBER[:4]} {AMEX_NUMBER[4:10]} {AMEX_NUMBER[10:]}"}
    assert redact(value) == json.loads(summarise(value)) == {"number": REDACTED, "text": REDACTED}
    assert json.loads(summarise({"order_id": int(VISA_NUMBER)})) == redact({"order_id": int(VISA_NUMBER)})


@pytest.mark.parametrize("template", ['"trace_id": {}', "0.{}", "{}.5", "a{}", "{}f0", "/runs/{}", "seed={}", "x-{}"])
def test_other_number_with_valid_checksum_is_unchanged(template):
    assert redact(template.format(VISA_NUMBER)) == template.format(VISA_NUMBER)


@pytest.mark.parametrize(
    ("template", "secret"),
    [
        ("password: {}", "SuperSecretKey123"),
        ("password: {}", "TopSecretKey!x9"),
        ("{{password: {}, port: 1}}", "Winter16"),
        ("user: bob pass: {}", "hunter"),
        ('is_test ? "password": "{}"', "hunter2xyz"),
        ("arn:aws:iam::1:user/bob,password:{}", "hunter2xyz"),
        ('private_token:\n    "{}" # production', "q8Zr2LmX9vKp4TnB7wYc"),
        ('connect(password =\n    "{}")', "hunter2xyz"),
        ("auth: |\n  {}", "q8Zr2LmX9vKp4TnB7wYc"),
    ],
)
def test_secret_that_resembles_harmless_syntax_is_redacted(template: str, secret: str) -> None:
    assert redact(template.format(secret)) == template.format("[REDACTED]")


def test_search_count_for_name_value_pairs_does_not_grow_with_line_length(monkeypatch: pytest.MonkeyPatch) -> None:
    pattern = Mock(wraps=scan.compile_re2(scan.blocks.PAIR_TRIGGER))
    monkeypatch.setattr(scan, "compile_re2", lambda _: pattern)
    data = b"secret>\\n" * 2000
    assert scan._find_pair_windows(data) == [(0, len(data))]
    assert 0 < pattern.search.call_count < 100
