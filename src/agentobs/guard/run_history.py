"""What a run or a coding agent's session has done and seen, for `after` rules and data flow."""

import contextlib
import functools
import itertools
import threading
from collections.abc import Callable, Iterable
lazy import base64
lazy import hashlib

lazy from agentobs.policy import data_flow

MAX_TRUSTED_TERMS = 400_000  # The distinct words and word pairs of several megabytes of prose.

_DIGEST_BYTES = 12
_TERMS_PER_CHUNK = 4096
_SHADOW_PERSONALIZATION = b"shadow"  # Separates the digests of text that only the shadow policy trusts.


class RunHistory:
    """The tools that the outermost run `run_key` has called, and the text that it trusts.

    Trusted text is kept only as salted digests of its terms. Text beyond `MAX_TRUSTED_TERMS` stays untrusted.
    `store_chunk` receives each group of new digests, encoded as text for `load_chunks`.

    Attributes:
        tool_names: The tools that were allowed to run. The set is replaced, never modified.
        untrusted_tool: The first tool that returned untrusted text, if any.
    """

    def __init__(self, run_key: str, store_chunk: Callable[[str], None]) -> None:
        self.tool_names: frozenset[str] = frozenset()
        self.untrusted_tool: str | None = None
        self._salt = f"{run_key}\n"
        self._store_chunk = store_chunk
        self._digests: set[bytes] = set()
        self._lock = threading.Lock()

    def add_tool(self, tool: str) -> None:
        """Record that a call of `tool` is about to run."""
        if tool not in self.tool_names:
            with self._lock:
                self.tool_names |= {tool}

    def add_result(self, tool: str, flow: data_flow.ToolFlow | None, arguments: object, result: object) -> None:
        """Trust the parts of `result` that `flow` declares, and note whether `tool` returned any other text.

        `result` may be the exception that the call with `arguments` raised, which is never trusted.
        """
        trusted = flow.trusted if flow and not isinstance(result, BaseException) else False
        if trusted is not True and not (result is None or isinstance(result, int | float)):
            self.untrusted_tool = self.untrusted_tool or tool
        self.trust_result(flow, arguments, result)

    def trust_result(
        self, flow: data_flow.ToolFlow | None, arguments: object, result: object, *, is_shadow: bool = False
    ) -> None:
        """Trust the parts of `result` that `flow` declares, for the shadow policy alone if `is_shadow`."""
        if flow and flow.trusted and not isinstance(result, BaseException):
            with contextlib.suppress(Exception):  # A result that cannot be read stays untrusted.
                self.add_terms(data_flow.extract_result_terms(result, flow.trusted, arguments), is_shadow=is_shadow)

    def add_terms(self, terms: Iterable[str], *, is_shadow: bool = False) -> None:
        """Trust `terms`, which come from `data_flow.extract_terms`, for the shadow policy alone if `is_shadow`."""
        compute_digest = functools.partial(self._compute_digest, is_shadow=True) if is_shadow else self._compute_digest
        for term_batch in itertools.batched(terms, _TERMS_PER_CHUNK, strict=False):
            digests = dict.fromkeys(map(compute_digest, dict.fromkeys(term_batch)))
            with self._lock:
                if (free_count := MAX_TRUSTED_TERMS - len(self._digests)) <= 0:
                    return
                new_digests = [digest for digest in digests if digest not in self._digests][:free_count]
                self._digests.update(new_digests)
            if new_digests:  # Sorting hides the order of the words.
                self._store_chunk(base64.b64encode(b"".join(sorted(new_digests))).decode())

    def load_chunks(self, chunks: Iterable[str]) -> None:
        """Trust the digests in `chunks`, which `store_chunk` received earlier."""
        for chunk in chunks:
            with contextlib.suppress(ValueError):  # A truncated chunk stays untrusted.
                data = base64.b64decode(chunk, validate=True)
                self._digests.update(map(bytes, itertools.batched(data, _DIGEST_BYTES, strict=True)))

    def has_term(self, term: str) -> bool:
        """Return whether `term` occurs in the trusted text."""
        return self._compute_digest(term) in self._digests

    def has_shadow_term(self, term: str) -> bool:
        """Return whether `term` occurs in the trusted text, or in text that only the shadow policy trusts."""
        return self.has_term(term) or self._compute_digest(term, is_shadow=True) in self._digests

    def _compute_digest(self, term: str, *, is_shadow: bool = False) -> bytes:
        data = (self._salt + term).encode(errors="surrogatepass")
        person = _SHADOW_PERSONALIZATION if is_shadow else b""
        return hashlib.blake2b(data, digest_size=_DIGEST_BYTES, person=person).digest()
