"""The column types for users' text: checksummed as they are, or encrypted under a key."""

import zlib
from base64 import b64decode, b64encode
from os import urandom
from typing import Any

from sqlalchemy import Dialect, LargeBinary, Text, TypeDecorator

from teamgraph.state.errors import InvalidInput, SetupError, StorageError, needing_extra

MAX_NAME = 400
MIN_KEY = 32
CORRUPT = "A stored row is corrupt: it fails its integrity check. Steps that do not need it can still be read."

# Checkpoint ids must sort by their bytes, whatever the database's locale.
Key = Text().with_variant(Text(collation="C"), "postgresql")


def check_name(name: Any, what: str) -> str:
    """Refuse a thread, user or key that one of the databases could not hold or index."""
    text = isinstance(name, str) and name and "\0" not in name and name.encode(errors="ignore").decode() == name
    if not text or len(name) > MAX_NAME:
        raise InvalidInput(f"{what} must be text of 1 to {MAX_NAME} characters with no NUL, not {name!r:.80}.")
    return str(name)


def run_key(run_id: object) -> str | None:
    """Any run id as text that both databases can index. It narrows a search; the metadata decides."""
    return str(run_id).encode("unicode_escape").decode()[:MAX_NAME] if run_id else None


class Cipher:
    """AES-SIV. With a nonce it hides all but length; without, equal names stay equal, so they can be looked up."""

    def __init__(self, key: str | bytes) -> None:
        with needing_extra("encryption", "Encryption"):
            from cryptography.hazmat.primitives.ciphers.aead import AESSIV
            from cryptography.hazmat.primitives.hashes import SHA256
            from cryptography.hazmat.primitives.kdf.hkdf import HKDF
        if len(key) < MIN_KEY:
            raise SetupError(f"The key must be {MIN_KEY} or more random characters, as from secrets.token_urlsafe().")
        secret = key.encode() if isinstance(key, str) else key
        self._siv = AESSIV(HKDF(SHA256(), length=64, salt=None, info=b"teamgraph").derive(secret))
        self.digest_key = HKDF(SHA256(), length=32, salt=None, info=b"teamgraph digests").derive(secret)

    def encrypt(self, data: bytes, nonce: bytes = b"") -> bytes:
        return nonce + self._siv.encrypt(data, [nonce] if nonce else None)

    def decrypt(self, data: bytes, nonce_size: int = 0) -> bytes:
        from cryptography.exceptions import InvalidTag

        try:
            return self._siv.decrypt(data[nonce_size:], [data[:nonce_size]] if nonce_size else None)
        except (InvalidTag, ValueError):
            raise StorageError(CORRUPT) from None


class Sealed(TypeDecorator[bytes]):
    """Bytes that come back as they were written, or not at all."""

    impl = LargeBinary
    cache_ok = True

    def __init__(self, cipher: Cipher | None) -> None:
        super().__init__()
        self.cipher = cipher

    def process_bind_param(self, value: bytes | None, dialect: Dialect) -> bytes | None:
        if value is None:
            return None
        return self.cipher.encrypt(value, urandom(12)) if self.cipher else zlib.crc32(value).to_bytes(4) + value

    def process_result_value(self, value: bytes | None, dialect: Dialect) -> bytes | None:
        return None if value is None else self.unseal(value)

    def unseal(self, value: object) -> bytes:
        if not isinstance(value, bytes):
            raise StorageError(CORRUPT)
        if self.cipher:
            return self.cipher.decrypt(value, 12)
        if zlib.crc32(data := value[4:]).to_bytes(4) != value[:4]:
            raise StorageError(CORRUPT)
        return data


class EncryptedName(TypeDecorator[str]):
    """Text that is looked up by equality."""

    impl = Key
    cache_ok = True

    def __init__(self, cipher: Cipher) -> None:
        super().__init__()
        self.cipher = cipher

    def process_bind_param(self, value: str | None, dialect: Dialect) -> str | None:
        return value and b64encode(self.cipher.encrypt(value.encode())).decode()

    def process_result_value(self, value: str | None, dialect: Dialect) -> str | None:
        try:
            return value and self.cipher.decrypt(b64decode(value)).decode()
        except ValueError:
            raise StorageError(CORRUPT) from None
