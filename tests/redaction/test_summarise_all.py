import re

from hypothesis import given
from hypothesis import strategies as st

from agentobs.redaction import scan, summarise, summarise_all

FRAGMENT_STRATEGY = st.sampled_from(
    [
        *("ls -la", "\n", " ", "é✓", '"', "\\", "\0", "\ud83d", "x" * 170, "y" * 1400, "password", "=", ": ", "-"),
        *("Tr0ub4dor&3", "ghp_" + "a1B2" * 9, "db:5432:app:me:s3cretpw", "-----END RSA PRIVATE KEY-----", "QUJD" * 16),
    ]
)
TEXT_STRATEGY = st.lists(FRAGMENT_STRATEGY, max_size=6).map("".join)
KEY_STRATEGY = st.sampled_from(["command", "path", "token", "value", "name"])
VALUE_STRATEGY = TEXT_STRATEGY | st.dictionaries(
    KEY_STRATEGY, TEXT_STRATEGY | st.integers() | st.none() | st.lists(TEXT_STRATEGY, max_size=2), max_size=3
)


@given(st.lists(st.tuples(VALUE_STRATEGY, st.sampled_from([160, 500])), max_size=20))
def test_batched_summaries_equal_individual_summaries(cases):
    values, limits = [value for value, _ in cases], [limit for _, limit in cases]
    assert summarise_all(values, limits) == list(map(summarise, values, limits, strict=True))


def test_base_rules_have_no_anchors_that_batching_would_break():
    for rule in scan._BASE_RULES:
        stripped_pattern = re.sub(r"\\[^zA]|\[(?:\\.|[^\]])*\]", "", rule.pattern)
        assert not re.search(r"\$|\\z|\\A", stripped_pattern), rule.pattern
