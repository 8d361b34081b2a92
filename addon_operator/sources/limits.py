"""How large a revision may be, and how long a server may take. docs/sources.md states the same."""

from addon_operator.sources.failures import Reason, SourceFailed

BYTES = 256 * 2**20  # as downloaded, and again as unpacked
ENTRIES = 50_000
DEPTH = 100
OUTLINE_BYTES = 900_000  # it is saved in a Secret
LISTING_BYTES = 16 * 2**20
REQUEST_SECONDS = 30.0
TRANSFER_SECONDS = 300.0


def too_large() -> SourceFailed:
    return SourceFailed(Reason.INVALID_CONTENT, f"it is larger than the limit of {BYTES >> 20} MB")
