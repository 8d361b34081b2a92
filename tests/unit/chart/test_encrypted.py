import base64

import pytest

from addon_operator.chart.encrypted import encryption_of, may_be_encrypted
from addon_operator.documents import yamlio
from tests.harness.objects import config_map, custom, deployment, manifest, secret

CIPHERTEXT = "ENC[AES256_GCM,data:Zm9v,iv:YmFy,tag:YmF6,type:str]"
BLOCK = {"sops": {"mac": CIPHERTEXT}}


@pytest.mark.parametrize(
    ("item", "said"),
    [
        (secret(password=CIPHERTEXT) | BLOCK, "Secret login has a sops block"),
        (manifest(CIPHERTEXT, CIPHERTEXT, CIPHERTEXT) | BLOCK, "an object is encrypted"),
        (secret(password=CIPHERTEXT), "at stringData.password"),
        (manifest("v1", "Secret", "a", data={"key": base64.b64encode(CIPHERTEXT.encode()).decode()}), "at data.key"),
        (deployment(env=[{"name": "A", "value": CIPHERTEXT}]), "containers[0].env[0].value"),
    ],
)
def test_ciphertext_is_named(item, said):
    assert may_be_encrypted(yamlio.dump(item)) and said in encryption_of(item)


@pytest.mark.parametrize(
    "item",
    [custom("SopsSecret", "a") | BLOCK, config_map("file", file=f"key: {CIPHERTEXT}\nsops: {{}}"), secret(sops="x")],
)
def test_what_something_in_the_cluster_may_decrypt_passes(item):
    assert not encryption_of(item)
