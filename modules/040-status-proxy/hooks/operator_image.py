#!/usr/bin/env python3
"""Finds the image that the operator runs from. It has `wait` and `template`, and the cluster can pull it."""

from os import environ, uname

from addon_operator.sdk import Context, Hook

hook = Hook()

POD = environ.get("ADDON_OPERATOR_POD") or uname().nodename
NAMESPACE = environ.get("ADDON_OPERATOR_NAMESPACE") or "default"
# By name if possible, because an injected sidecar may come first.
IMAGE = """.spec | {
  image: ([.containers[] | select(.name == "addon-operator")] + .containers)[0].image,
  imagePullSecrets: (.imagePullSecrets // [])
}"""


@hook.kubernetes("pod", kind="Pod", api_version="v1", names=[POD], namespaces=[NAMESPACE], jq_filter=IMAGE, group="pod")
def find_image(context: Context) -> None:
    if pods := context.snapshots["pod"]:
        context.section["operator"] = pods[0].filter_result
    elif "toolsImage" not in context.section:
        print(f"There is no pod {POD} in {NAMESPACE} to take the image from. Set statusProxy.toolsImage")


hook.run()
