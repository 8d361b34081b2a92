"""Why a source gave no modules."""

from enum import StrEnum

from addon_operator.errors import OperatorError


class Reason(StrEnum):
    INVALID_SPEC = "InvalidSpec"
    INVALID_SECRET = "InvalidSecret"
    FETCH_FAILED = "FetchFailed"
    VERIFICATION_FAILED = "VerificationFailed"
    INVALID_CONTENT = "InvalidContent"
    SAVE_FAILED = "SaveFailed"


class SourceFailed(OperatorError):
    def __init__(self, reason: Reason, problem: str, source: str | None = None) -> None:
        super().__init__(f"ModuleSource {source}: {problem}" if source else problem)
        self.reason, self.problem = reason, problem
