"""The cluster as a user sees it, through kubectl, helm and the addon-operator command."""

import json
import os
import subprocess

from tests.harness import COMMAND, until

IMAGE = os.environ.get("IMAGE") or "localhost/addons:1"
OPERATOR = "app.kubernetes.io/name=addon-operator"


def attempt(*command, stdin=None):
    program = COMMAND if command[0] == "addon-operator" else command[:1]
    return subprocess.run([*program, *command[1:]], input=stdin, capture_output=True, text=True, timeout=360)


def run(*command, stdin=None):
    done = attempt(*command, stdin=stdin)
    assert done.returncode == 0, f"{' '.join(command)} failed: {done.stderr}"
    return done.stdout


def eventually(check, what):
    return until(check, what, timeout=180, every=1)


class Namespace:
    """Leaving it removes the namespace, and whatever an operator in it has made elsewhere."""

    def __init__(self, name):
        self.name = name

    def __enter__(self):
        return self

    def __exit__(self, *_):
        # The operator goes first, or it would restore the rest.
        self.kubectl("delete", "deployment/addon-operator", "--cascade=foreground", "--ignore-not-found")
        for release in run("helm", "list", "-n", self.name, "--short").split():
            run("helm", "uninstall", "-n", self.name, release)
        webhooks = f"webhookconfiguration/addon-operator-{self.name}"
        binding = f"clusterrolebinding/addon-operator:{self.name}"
        run("kubectl", "delete", f"validating{webhooks}", f"mutating{webhooks}", binding, "--ignore-not-found")
        run("kubectl", "delete", "namespace", self.name, "--ignore-not-found", "--timeout=3m")

    def kubectl(self, *args, stdin=None):
        return run("kubectl", "-n", self.name, *args, stdin=stdin)

    def attempt(self, *args, stdin=None):
        return attempt("kubectl", "-n", self.name, *args, stdin=stdin)

    def get(self, *args):
        return json.loads(self.kubectl("get", *args, "-o", "json"))

    def pods(self, selector):
        """The names of those that run and are not being deleted."""
        found = self.get("pods", "-l", selector, "--field-selector=status.phase=Running")["items"]
        return {pod["metadata"]["name"] for pod in found if "deletionTimestamp" not in pod["metadata"]}

    def wait(self, object, condition):
        self.kubectl("wait", object, f"--for={condition}", "--timeout=3m")

    def describe(self):
        """For the report of a failed test."""
        for command in ("get pods", "get moduleconfigs", f"logs -l {OPERATOR} --prefix --tail=40"):
            print(self.attempt(*command.split()).stdout)
