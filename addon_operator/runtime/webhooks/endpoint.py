"""What the API server needs to reach the webhook server: a certificate, and a Service that selects this pod."""

from os import PathLike
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from addon_operator import logs
from addon_operator.errors import InvalidInput
from addon_operator.kube.api import Api, ApiError, Query
from addon_operator.kube.discovery import PODS
from addon_operator.runtime.webhooks.registration import certificate_secret
from addon_operator.settings import Settings

LEADER_LABEL = "addon-operator.io/leader"  # the webhooks' Service selects it

log = logs.logger("webhooks")


class Certificate(NamedTuple):
    file: Path
    key: Path
    ca_bundle: bytes


async def current_certificate(api: Api, settings: Settings, scratch: PathLike[str]) -> Certificate:
    """The one in the certificates directory, or else our own, which is renewed if it is due."""
    if settings.admission_certs_dir:
        folder = Path(settings.admission_certs_dir)
        authority = folder / ("ca.crt" if (folder / "ca.crt").exists() else "tls.crt")
        try:
            return Certificate(folder / "tls.crt", folder / "tls.key", authority.read_bytes())
        except OSError as error:
            raise InvalidInput(authority, f"cannot be read: {error.strerror}") from None
    from addon_operator.runtime.webhooks import certificates

    hosts = [urlsplit(settings.admission_url).hostname or f"{settings.admission_service}.{settings.namespace}.svc"]
    secret = certificate_secret(settings)
    try:
        files = await certificates.kept_current(api, settings.namespace, secret, hosts)
    except ApiError as error:
        if error.is_transient:
            raise
        raise InvalidInput(f"Secret {secret}", f"cannot hold the webhooks' certificate: {error}") from None
    folder = Path(scratch)
    for name in ("tls.crt", "tls.key"):
        (folder / name).write_bytes(files[name])
    return Certificate(folder / "tls.crt", folder / "tls.key", files["ca.crt"])


async def label_this_pod(api: Api, settings: Settings) -> None:
    if not settings.pod or settings.admission_url:
        return
    try:
        await api.patch(PODS, settings.namespace, settings.pod, {"metadata": {"labels": {LEADER_LABEL: "true"}}})
        for pod in await api.list(Query(PODS, settings.namespace, LEADER_LABEL, metadata_only=True)):
            if (name := pod["metadata"]["name"]) != settings.pod:
                await api.patch(PODS, settings.namespace, name, {"metadata": {"labels": {LEADER_LABEL: None}}})
    except ApiError as error:
        if error.is_transient:
            raise
        log.warn(f"The label {LEADER_LABEL} cannot be moved to this pod, so webhooks may fail", error=str(error))
