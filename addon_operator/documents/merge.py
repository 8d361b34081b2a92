"""How one layer of values lies over another."""

from addon_operator.documents.jsonio import Json


def merge(lower: Json, upper: Json) -> Json:
    """Maps merge key by key. Anything else in `upper` replaces what is below, a list and null too."""
    if not (isinstance(lower, dict) and isinstance(upper, dict) and lower):
        return upper
    if not upper:
        return lower
    return lower | {key: merge(lower.get(key), value) for key, value in upper.items()}
