"""The passwords that a chart generates: telling which values of its Secrets they are, and keeping them. Pure."""

import base64
import hashlib
import json
import re
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from itertools import permutations
from typing import TypeVar
from urllib.parse import quote_plus

import bcrypt

from addon_operator.chart.manifests import Manifest, is_secret, ref_of
from addon_operator.chart.random_text import shared_ends
from addon_operator.documents import yamlio
from addon_operator.documents.jsonio import Json
from addon_operator.errors import InvalidInput

M = TypeVar("M", bound=Manifest)
SecretKey = tuple[str, str, str]  # a Secret's namespace and name, and one of its keys
SecretValues = Mapping[SecretKey, bytes]

_SHARED_RUN = 8  # two random values have no run of so many characters in common
_BCRYPT = re.compile(rb"\$2[aby]\$\d\d\$[./A-Za-z0-9]{53}")
_BCRYPT_READS = 72  # bytes of a password
_SHA, _DIGEST = ("sha1", "sha256", "sha512"), re.compile(rb"[0-9a-f]{40,128}")
_GO_ESCAPES = {ord(character): f"\\u{ord(character):04x}" for character in "<>&"}
_STEADY_START = re.compile(rb".{2,}[^A-Za-z0-9]", re.DOTALL)  # too long to be the same by chance
_BASE64 = re.compile(rb"[A-Za-z0-9+/]{4,}={0,2}")


def secret_values(objects: Iterable[Json], namespace: str) -> dict[SecretKey, bytes]:
    """The values of the Secrets among these objects, decoded."""
    found = {}
    for secret in filter(is_secret, objects):
        ref = ref_of(secret, namespace)
        for part in ("data", "stringData"):
            for key, text in secret[part].items() if isinstance(secret.get(part), dict) else ():
                with suppress(AttributeError, TypeError, ValueError):  # the API server says what is wrong with it
                    found[ref.namespace, ref.name, key] = base64.b64decode(text) if part == "data" else text.encode()
    return found


def generated_keys(
    first: SecretValues, again: SecretValues, given: Collection[str] = (), *, may_encrypt: bool = False
) -> set[SecretKey]:
    """The keys whose values are random from end to end in two renders, and are no certificate, key or hash.

    `given` are the texts in the chart's values, of which it may make salted hashes.
    """
    random = [key for key, value in first.items() if key in again and _is_random(value, again[key])]
    random = [key for key in random if not (may_encrypt and _is_ciphertext(first[key]))]

    def own_part(values: SecretValues, key: SecretKey) -> bytes:
        """The value without what it repeats of the others."""
        value = values[key]
        for other in sorted({values[other] for other in random} - {value}, key=len, reverse=True):
            value = _replaced(value, _replacements(other, b"", given if _DIGEST.fullmatch(value) else ()))
        return value

    return {key for key in random if _is_random(own_part(first, key), own_part(again, key))}


def with_new_ends(kept: bytes, first: bytes, again: bytes) -> bytes:
    """A kept value, with the short text that two renders now have before or after its random part, as in `user:…`."""
    head, tail = shared_ends(first, again)
    start, end = _STEADY_START.match(head), _STEADY_START.match(tail[::-1])
    before, after = start[0] if start else b"", end[0][::-1] if end else b""
    size = len(first) - len(before) - len(after)
    if kept.endswith(after) and not kept.startswith(before):
        return before + kept[max(len(kept) - len(after) - size, 0) :]
    if kept.startswith(before) and not kept.endswith(after):
        return kept[: len(before) + size] + after
    return kept


def _is_random(first: bytes, second: bytes) -> bool:
    if not first or first == second or b"-----BEGIN " in first or _BCRYPT.search(first):
        return False
    return not any(first[at : at + _SHARED_RUN] in second for at in range(len(first) - _SHARED_RUN + 1))


def _is_ciphertext(value: bytes) -> bool:
    """Whether `encryptAES` may have made it, from a value that the user gives."""
    with suppress(ValueError):
        size = len(base64.b64decode(value, validate=True))
        return size >= 32 and size % 16 == 0
    return False


def with_kept_values(
    manifest: M, kept: SecretValues, live: SecretValues, namespace: str, given: Collection[str] = ()
) -> M:
    """The manifest with `kept` at these keys, and wherever it repeats or hashes the values that it had there."""
    own = secret_values((*manifest.objects, *manifest.hooks), namespace)
    kept = {key: value for key, value in kept.items() if own.get(key)}
    given = given if any(map(_DIGEST.fullmatch, own.values())) else ()
    replacements: dict[bytes, bytes] = {}
    for key, value in sorted(kept.items()):
        replacements = _replacements(own[key], value, given) | _hashes(own, live, own[key], value) | replacements
    if not (replacements := {old: new for old, new in replacements.items() if old != new}):
        return manifest

    def edit(object: Json) -> Json:
        object, ref = replace_in(object, replacements), ref_of(object, namespace)
        for (*secret, key), value in kept.items():  # two keys that began with one value may differ by now
            if is_secret(object) and secret == [ref.namespace, ref.name]:
                object = _with_value(object, key, value)
        return object

    return manifest.edited(edit)


def _with_value(secret: Json, key: str, value: bytes) -> Json:
    texts = {name: text for name, text in (secret.get("stringData") or {}).items() if name != key}
    data = (secret.get("data") or {}) | {key: base64.b64encode(value).decode()}
    return {name: part for name, part in (secret | {"data": data, "stringData": texts}).items() if part != {}}


def _replacements(old: bytes, new: bytes, given: Collection[str] = ()) -> dict[bytes, bytes]:
    """By each form in which a template can repeat a value, the same form of the new one."""

    def forms(value: bytes) -> list[bytes]:
        salted = [
            between.join(pair)
            for text in given
            for pair in permutations((value, text.encode()))
            for between in (b"", b":")
        ]
        digests = [hashlib.new(name, data).hexdigest().encode() for data in (value, *salted) for name in _SHA]
        text = value.decode(errors="replace")
        quoted = json.dumps(text, ensure_ascii=False)
        as_json, as_yaml = quoted.translate(_GO_ESCAPES), "'" + text.replace("'", "''") + "'"
        in_yaml = f": {text if _is_plain_yaml(text) else as_yaml}\n"
        spellings = [as_json[1:-1], quoted[1:-1], as_json, quoted, as_yaml, in_yaml, quote_plus(value)]
        return [*digests, *map(str.encode, spellings), value]  # where two forms are the same, the last wins

    return dict(zip(forms(old), forms(new), strict=True))


def _is_plain_yaml(text: str) -> bool:
    with suppress(InvalidInput):
        return text.isalnum() or bool(yamlio.load(f"key: {text}", "") == {"key": text})
    return False


def _hashes(own: SecretValues, live: SecretValues, old: bytes, new: bytes) -> dict[bytes, bytes]:
    """By each bcrypt hash of `old` in a Secret, one of `new`: the live one, if that fits."""

    def hashes_of(password: bytes, value: bytes) -> list[bytes]:
        return [hashed for hashed in _BCRYPT.findall(value) if bcrypt.checkpw(password[:_BCRYPT_READS], hashed)]

    found = {}
    for key, value in own.items():
        for hashed in hashes_of(old, value):
            fitting = hashes_of(new, live.get(key, b"")) or [bcrypt.hashpw(new[:_BCRYPT_READS], hashed[:29])]
            found[hashed] = fitting[0]
    return found


def replace_in(value: Json, replacements: Mapping[bytes, bytes]) -> Json:
    """Replaces in every string at any depth, as it is or inside base64."""
    if isinstance(value, dict):
        return {key: replace_in(item, replacements) for key, item in value.items()}
    if isinstance(value, list):
        return [replace_in(item, replacements) for item in value]
    return _replaced(value.encode(), replacements).decode(errors="replace") if isinstance(value, str) else value


def _replaced(text: bytes, replacements: Mapping[bytes, bytes]) -> bytes:
    def inside(found: re.Match[bytes]) -> bytes:
        if len(found[0]) % 4 or len(found[0]) < shortest:
            return found[0]
        decoded = base64.b64decode(found[0])
        return found[0] if (new := _replaced(decoded, replacements)) == decoded else base64.b64encode(new)

    if len(text) < (shortest := min(map(len, replacements))):
        return text
    patterns = []
    for old in sorted((old for old in replacements if old in text), key=len, reverse=True):
        # A short value may stand in a longer word by chance.
        pattern = re.escape(old) if len(old) >= _SHARED_RUN else rb"(?<![\w+/])" + re.escape(old) + rb"(?![\w+/])"
        patterns.append(pattern)
    if patterns:  # in one pass, so that nothing is replaced twice
        text = re.sub(b"|".join(patterns), lambda found: replacements[found[0]], text)
    return _BASE64.sub(inside, text)
