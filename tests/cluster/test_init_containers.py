"""`wait` and `template` in a pod that has only the rights that `--print-rbac` asks for."""

from pathlib import Path

from tests.cluster.namespace import IMAGE, Namespace, eventually, run

OBJECTS = Path(__file__).with_name("init_containers.yaml")


def test_a_pod_waits_for_a_job_and_starts_with_its_files_filled():
    with Namespace("addon-operator-test-app") as namespace:
        run("kubectl", "create", "namespace", namespace.name)
        flags = ["--print-rbac", "--service-account=app", f"--namespace={namespace.name}", "--jobs=migrate"]
        namespace.kubectl("create", "-f", "-", stdin=run("addon-operator", "wait", *flags))
        namespace.kubectl("create", "-f", "-", stdin=OBJECTS.read_text().replace("$IMAGE", IMAGE))
        eventually(lambda: "migrate" in namespace.attempt("logs", "app", "-c", "wait").stdout, "it names the Job")
        assert namespace.get("pod/app")["status"]["phase"] == "Pending"

        namespace.kubectl("create", "job", "migrate", f"--image={IMAGE}", "--", "true")
        namespace.wait("pod/app", "condition=Ready")
        address = namespace.get("pod/app")["status"]["podIP"]
        assert namespace.kubectl("exec", "app", "--", "cat", "/config/app.conf") == f"app {address} example"
