"""Makes FFmpeg trust what Python does. PyAV's wheels look for a trust store where only some systems keep one."""

import re
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

PRIVATE_CA_HINT = "to trust a private authority, name its certificate in SSL_CERT_FILE"

_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----.+?-----END CERTIFICATE-----", re.DOTALL)
_HASHED_NAME = "[0-9a-f]" * 8 + ".[0-9]"


@contextmanager
def verifying_options() -> Iterator[dict[str, str]]:
    """FFmpeg takes one file, where OpenSSL trusts a file and a folder, so the two are joined for as long as needed."""
    paths = ssl.get_default_verify_paths()
    files = [Path(paths.cafile)] if paths.cafile else []
    files += Path(paths.capath).glob(_HASHED_NAME) if paths.capath else []
    certificates = {found for file in files if file.is_file() for found in _CERTIFICATE.findall(file.read_bytes())}
    with TemporaryDirectory(prefix="earwitness-") as folder:
        (bundle := Path(folder) / "trusted.pem").write_bytes(b"\n".join([*sorted(certificates), b""]))
        yield {"tls_verify": "1", "ca_file": str(bundle)}
