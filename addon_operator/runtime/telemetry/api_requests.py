"""Counts what happens between the operator and the API server, and reports trouble without flooding the log."""

import time

from addon_operator import logs
from addon_operator.errors import describe
from addon_operator.kube.transport import ApiError, Observer
from addon_operator.runtime.telemetry.metrics import Metrics

_QUIET_SECONDS = 15

log = logs.logger("kubernetes")


class ApiRequestObserver(Observer):
    def __init__(self, metrics: Metrics, *, log_requests: bool) -> None:
        self.host = ""
        self._metrics, self._log_requests = metrics, log_requests
        self._quiet_until = 0.0
        self._refused: set[str] = set()

    def replied(self, method: str, path: str, status: int) -> None:
        self._metrics.count("kubernetes_client_request_result_total", str(status), method, self.host, "main")
        if self._log_requests:
            log.info(f"{method} {path}: {status}")

    def throttled(self, method: str, seconds: float) -> None:
        self._metrics.observe("kubernetes_client_rate_limiter_latency_seconds", method, self.host, seconds=seconds)

    def retrying(self, error: ApiError) -> None:
        self._complain("The API server is in trouble; trying again", error)

    def watch_failed(self, what: str, kind: str, error: Exception) -> None:
        if kind == "internal":
            resource, _, namespace = what.partition(" in ")
            self._metrics.count("factory_informer_dead_total", resource, namespace)
            log.error(f"The watch of {what} starts again", error=describe(error))
            return
        self._metrics.count("kubernetes_client_watch_errors_total", kind)
        if isinstance(error, ApiError) and error.status in (403, 404, 405):
            if what not in self._refused:
                self._refused.add(what)
                log.warn(f"Cannot watch {what}; polling until that changes", error=str(error))
        elif kind != "expired":
            self._complain(f"The watch of {what} broke; trying again", error)

    def _complain(self, message: str, error: Exception) -> None:
        """An outage breaks every request and watch at once, and one line tells of it as well as a thousand."""
        level = "debug"
        if time.monotonic() >= self._quiet_until:
            level, self._quiet_until = "warn", time.monotonic() + _QUIET_SECONDS
        log.log(level, message, error=describe(error))
