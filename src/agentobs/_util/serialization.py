"""JSON serialization of agentobs values: camelCase keys, ISO 8601 times and dollars as numbers."""

import functools
from datetime import date, datetime
from decimal import Decimal
from typing import Any

import attrs
import cattrs
from cattrs.gen import make_dict_unstructure_fn, override

SCHEMA_VERSION = 1


def as_json(value: object) -> Any:
    """Convert `value` to JSON-compatible data with the same shape as the CLI's `--json` output."""
    return _get_converter().unstructure(value)


def build_json_document(value: object) -> dict[str, Any]:
    """Convert `value`, a report or a mapping of sections, to a JSON object that includes `schemaVersion`."""
    return {"schemaVersion": SCHEMA_VERSION, **as_json(value)}


def to_camel_case(name: str) -> str:
    first_word, *other_words = name.split("_")
    return first_word + "".join("USD" if word == "usd" else word.capitalize() for word in other_words)


@functools.cache
def _get_converter() -> cattrs.Converter:
    converter = cattrs.Converter(unstruct_collection_overrides={tuple: list, frozenset: sorted})
    converter.register_unstructure_hook(Decimal, float)
    converter.register_unstructure_hook(date, date.isoformat)
    converter.register_unstructure_hook(datetime, lambda timestamp: timestamp.isoformat(timespec="milliseconds"))

    def build_unstructure_hook(cls: type) -> Any:
        overrides: dict[str, Any] = {
            field.name: override(rename=to_camel_case(field.name)) for field in attrs.fields(cls)
        }
        return make_dict_unstructure_fn(cls, converter, **overrides)

    converter.register_unstructure_hook_factory(attrs.has, build_unstructure_hook)
    return converter
