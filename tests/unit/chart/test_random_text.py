import base64
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from addon_operator.chart.random_text import differences, with_other_times
from tests.harness.objects import config_map, having, helm_hook, job, secret

A, B, C = "Qx7LmZp2Vw9k", "r4TnB8yHc1Js", "dF6uK0gWe3Ni"


def verdict(*values, place=lambda value: config_map("a", key=value)):
    found = differences(*([place(value)] for value in values), "ns")
    return "changed" if found.certain else "unsure" if found.possible else "same"


@pytest.mark.parametrize(
    ("first", "again", "other", "expected"),
    [
        ("x", "x", "x", "same"),
        ("x", "x", "z", "changed"),
        (1, 1, True, "changed"),
        (A, B, C, "same"),
        (A, B, C + "longer", "unsure"),
        ([A, 1], [B, 1], [C, 1], "same"),
        ([A, 1], [B, 1], [C, 2], "changed"),
        ([A, 1], [B, 1], [C], "changed"),
        ({"a": A}, {"a": B}, {"a": C, "b": ""}, "changed"),
        # The text around it counts.
        (f"key: {A}\nhost: new", f"key: {B}\nhost: new", f"key: {C}\nhost: old", "changed"),
        (f"key: {A}\nhost: new", f"key: {B}\nhost: new", f"key: {C}", "changed"),
        (f"db://{A}@new.example.com", f"db://{B}@new.example.com", f"db://{C}@old.example.org", "changed"),
        (f"db://{A}@a", f"db://{B}@a", f"db://{C}@b", "unsure"),
        (f"a{A}", f"a{B}", f"b{C}", "unsure"),
        (f"{A}-prod-{B}", f"{B}-prod-{C}", f"{C}-test-{A}", "unsure"),
        ("2030-01-02", with_other_times("2030-01-02"), "2029-12-31", "unsure"),
        # A salted hash may be of another password, and a time shares its first digits by chance.
        (f"$2a$10${A}", f"$2a$10${B}", f"$2a$10${C}", "unsure"),
        ("a1" * 32, "b2" * 32, "c3" * 32, "unsure"),
        ("2030-01-02 10:00:01.5", "2030-01-02 10:00:02.25", "2029-12-31 23:59:59.125", "unsure"),
    ],
)
def test_only_what_differs_between_two_renders_is_left_aside(first, again, other, expected):
    assert verdict(first, again, other) == expected


def test_a_checksum_in_an_annotation_is_random_text():
    assert (
        verdict("a1" * 32, "b2" * 32, "c3" * 32, place=lambda text: having(secret(), annotations={"a": text})) == "same"
    )


def certificate(host):
    key, name, now = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=ca"), datetime.now(UTC)
    made = x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number(), now, now + timedelta(9))
    signed = made.add_extension(x509.SubjectAlternativeName([x509.DNSName(host)]), False).sign(key, hashes.SHA256())
    return base64.b64encode(signed.public_bytes(serialization.Encoding.PEM)).decode()


def test_a_certificate_has_changed_only_if_it_says_something_else():
    assert verdict(*map(certificate, "aaa")) == "same"
    assert verdict(*map(certificate, "aab")) == "changed"


@pytest.mark.parametrize(
    ("other", "certain"),
    [
        ([config_map("z")], []),
        ([], ["x"]),
        ([secret("z")], ["x", "z"]),
        ([config_map("w"), config_map("z")], ["w", "x", "z"]),
    ],
)
def test_an_object_with_a_random_name_stands_for_any_one_of_its_kind(other, certain):
    found = differences([config_map("x")], [config_map("y")], other, "ns")
    assert [ref.name for ref in found.certain] == certain and bool(found.possible) != bool(certain)


def test_hooks_of_one_name_for_different_events_are_each_compared():
    def hooks(image):
        return [helm_hook(job("migrate", image), "pre-install"), helm_hook(job("migrate"), "pre-upgrade")]

    assert [ref.name for ref in differences(hooks("new"), hooks("new"), hooks("old"), "ns").certain] == ["migrate"]
    assert differences(hooks("old"), hooks("old"), hooks("old")[::-1], "ns") == ([], [])
