"""Admission and conversion webhooks, which come and go with their modules."""

from addon_operator.runtime.webhooks.registration import spare_own_namespace
from addon_operator.runtime.webhooks.registry import Webhooks

__all__ = ["Webhooks", "spare_own_namespace"]
