"""Classification of variable, key, header and flag names by how strongly they indicate a secret value."""

import re
from enum import IntEnum
from functools import lru_cache

MAX_NAME_LENGTH = 80


class Hint(IntEnum):
    """The strength with which a name indicates that its value is a secret."""

    NONE = 0
    WEAK = 1  # `key`, `sig`: only a long random value is secret
    TOKEN = 2  # lexers have tokens too, so ordinary words are not secret
    SECRET = 3  # `secret`, `api_key`: a quoted word is secret
    PASSWORD = 4  # chosen by people, so any word may be secret


# The stems that the prefilter searches for. Every word that `classify_name` recognizes contains one of them.
STRONG_STEMS = (
    "pass(?:word|wd|phrase|code|wort)?|pwd?|psw|psk|secret|token|credentials?|creds?|auth|bearer|mnemonic"
    "|pin_?code|[_-]pin"
    "|(?:api|access|private|secret|master|signing|encryption|account|shared|licen[cs]e|app|auth)[_. -]?key"
)
WEAK_STEMS = (
    "keys?|tokens|secrets|passwords|sig|signature|session(?:id)?|sessid|sid|salt|pepper|pat|jwt|hmac|seed|csrf|xsrf"
    "|appid"
)


def _split_words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_PASSWORD_SUFFIXES = ("password", "passwd", "passphrase", "passcode", "passwort", "pwd", "mnemonic")
_PASSWORD_WORDS = _split_words(
    "pass pw psw psk pincode requirepass masterauth storepass keypass dbpass sshpass pgpass userpass rootpw bindpw "
    "passin passout srcstorepass deststorepass"
)
_TOKEN_WORDS = _split_words("auth authorization credential credentials cred creds bearer cookie rediscliauth")
_WEAK_WORDS = _split_words(
    "key keys tokens secrets passwords sig signature session sessionid jsessionid phpsessid sid salt pepper pat jwt "
    "hmac seed csrf xsrf apikeys appid"
)
_SECRET_KEY_QUALIFIERS = _split_words(
    "api access private secret master signing encryption account shared license licence app auth subscription "
    "consumer crypto aes hmac jwt admin deploy preshared"
)
_PUBLIC_KEY_QUALIFIERS = _split_words(
    "public pub publishable cache primary foreign sort partition idempotency object row hash range routing storage "
    "s3 file lookup index unique dedup dedupe group host site issue project translation i18n message item record "
    "query lock gpg kms shard trace restore react node entity"
)
_PUBLIC_TOKEN_QUALIFIERS = _split_words(
    "page next continuation pagination cursor sync cancel cancellation eos bos pad unk sep cls mask stop start end "
    "max min num per idempotency key"
)
_NON_PASSWORD_QUALIFIERS = _split_words(
    "first second third last next single multi one two render by must should will test tests all"
)
_NEUTRAL_SUFFIXES = _split_words(
    "value val str string text plain plaintext raw base b64 base64 hex data prod production dev staging test live "
    "old new confirm confirmation hash"
)
_METADATA_SUFFIXES = _split_words(
    "file files path dir url uri endpoint id ids name names type kind length len size count limit ttl expiry "
    "expires at ref arn env var field label header prefix pattern regex policy version sha sha1 sha256 digest "
    "fingerprint checksum address user username host stdin mode method uuid"
)
# Word pairs whose hint differs from that of their last word.
_HINTS_BY_WORD_PAIR = {
    ("secret", "id"): Hint.WEAK,
    **{(owner, "pin"): Hint.PASSWORD for owner in _split_words("user card sim admin security so token")},
    **{(kind, "secret"): Hint.NONE for kind in _split_words("pull existing tls is has")},
    **{(kind, "keys"): Hint.NONE for kind in _PUBLIC_KEY_QUALIFIERS | {"recv", "list"}},
}


def classify_name(name: str) -> Hint:
    """Return the hint for `name`, using its last `MAX_NAME_LENGTH` characters."""
    return _classify_name_cached(name[-MAX_NAME_LENGTH:])


@lru_cache(maxsize=2048)
def _classify_name_cached(name: str) -> Hint:
    words = [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]
    max_hint = Hint.PASSWORD
    while words:
        word = words.pop()
        previous_word = words[-1] if words else ""
        hint = _HINTS_BY_WORD_PAIR.get((previous_word, word))
        if hint is not None or (hint := _classify_word(word, previous_word)):
            return min(hint, max_hint)
        if word in _METADATA_SUFFIXES:
            break
        if word not in _NEUTRAL_SUFFIXES and word != "b":  # "b" is what remains of "b64"
            max_hint = Hint.WEAK
    return Hint.NONE


def _classify_word(word: str, previous_word: str) -> Hint:
    if word.endswith(_PASSWORD_SUFFIXES) or word in _PASSWORD_WORDS:
        if word == "pass" and previous_word in _NON_PASSWORD_QUALIFIERS:
            return Hint.NONE
        return Hint.TOKEN if word == "oldpwd" else Hint.PASSWORD
    if word.endswith("secret"):
        return Hint.SECRET
    if word.endswith("token"):
        return Hint.NONE if previous_word in _PUBLIC_TOKEN_QUALIFIERS else Hint.TOKEN
    if word.endswith("key"):
        qualifier = word[:-3] or previous_word
        if qualifier in _SECRET_KEY_QUALIFIERS or qualifier.endswith(("api", "secret", "access")):
            return Hint.SECRET
        return Hint.NONE if qualifier in _PUBLIC_KEY_QUALIFIERS else Hint.WEAK
    if word in _TOKEN_WORDS:
        return Hint.TOKEN
    return Hint.WEAK if word in _WEAK_WORDS else Hint.NONE
