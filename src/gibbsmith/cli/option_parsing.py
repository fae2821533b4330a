"""Parsing of options whose values are lists or mappings."""

from collections.abc import Sequence

from gibbsmith.errors import GibbsmithError


def split_option_values(option_values: Sequence[str]) -> list[str]:
    """Return the items of an option that may be repeated or comma-separated."""
    return [item.strip() for text in option_values for item in text.split(",") if item.strip()]


def parse_numbers[Number: (int, float)](
    option: str, option_values: Sequence[str], number_type: type[Number]
) -> list[Number] | None:
    """Parse the `option_values` of `option` as `number_type`. Return None if there are none."""
    try:
        return (
            [number_type(item) for item in split_option_values(option_values)]
            if option_values
            else None
        )
    except ValueError:
        expected = "integers" if number_type is int else "numbers"
        raise GibbsmithError(f"{option} takes {expected}, not {','.join(option_values)}") from None


def parse_named_numbers(option: str, option_values: Sequence[str]) -> dict[str, float]:
    """Parse the NAME=VALUE items in the `option_values` of `option`."""
    values = {}
    for item in split_option_values(option_values):
        name, _, value = item.rpartition("=")
        try:
            values[name.strip()] = float(value if name else "")
        except ValueError:
            raise GibbsmithError(
                f"{option} takes NAME=VALUE, such as mean=0.3, not {item}"
            ) from None
    return values
