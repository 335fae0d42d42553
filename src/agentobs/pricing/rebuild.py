"""A maintenance script that regenerates the bundled price table from the installed genai-prices package.

Run it with `python -m agentobs.pricing.rebuild`.
"""

from importlib import import_module

import msgspec

from agentobs._util.files import write_atomic
from agentobs.pricing.catalog import BUNDLED_PATH, Catalog, encode_catalog
from agentobs.pricing.convert import convert_prices
from agentobs.pricing.download import format_current_time


def serialize_installed_prices() -> bytes:
    """Serialize the data of the installed genai-prices package in the JSON format that the project publishes."""

    def to_json_value(value: object) -> object:
        if isinstance(value, list):
            return [to_json_value(item) for item in value]
        if not hasattr(value, "__dict__"):
            return value
        return {key.rstrip("_"): to_json_value(item) for key, item in vars(value).items() if key != "extractors"}

    providers = import_module("genai_prices.data").providers
    return msgspec.json.Encoder(decimal_format="number").encode(to_json_value(providers))


def main() -> None:
    provider_entries = convert_prices(serialize_installed_prices())
    # Unchanged prices keep their date, so that they do not take precedence over a later download.
    if BUNDLED_PATH.exists() and (existing_data := BUNDLED_PATH.read_bytes()) == encode_catalog(
        provider_entries, Catalog(existing_data, "bundled").as_of
    ):
        print(f"{BUNDLED_PATH} is up to date.")
        return
    write_atomic(BUNDLED_PATH, encode_catalog(provider_entries, format_current_time()))
    model_count = sum(len(provider_entry.models) for provider_entry in provider_entries.values())
    print(f"Wrote {model_count} models to {BUNDLED_PATH}.")


if __name__ == "__main__":
    main()
