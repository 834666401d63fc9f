"""Makes libav verify a camera's certificate before it sends anything, and says why one was refused.

FFmpeg 8 verifies nothing unless it is told to. FFmpeg 9 does, but PyAV's wheels look for the trusted
authorities where their build machine had them. Neither gives a reason, so Python's `ssl` shakes hands apart
from libav to learn it. That handshake carries no password, and never decides whether a camera is trusted.
"""

import os
import re
import socket
import ssl
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

_PORTS = {"rtsps": 322, "https": 443, "rtmps": 443, "tls": None}
_HANDSHAKE_S = 5
_PEM = re.compile("-----BEGIN CERTIFICATE-----.*?-----END CERTIFICATE-----", re.DOTALL)


def tls_options(url: str, given: Mapping[str, str]) -> dict[str, str]:
    """For any URL, as a plain one may redirect to TLS. The user's options, `given`, outrank these."""
    own = own_file(given)
    options = {"tls_verify": "1", "ca_file": own or _authorities()}
    if own and (name := _name_of_saved_certificate(url, own)):
        options["verifyhost"] = name
    return options


def certificate_fault(url: str, given: Mapping[str, str], source: str) -> str | None:
    """Why the server's certificate is not trusted, and what to do. None if the trouble lies elsewhere."""
    if not is_verified(given) or not (address := _address_of(url)):
        return None
    own = own_file(given)
    try:
        name = (tls_options(url, given) | dict(given)).get("verifyhost")
        _shake_hands(address, context_for(own, name))
    except ssl.SSLCertVerificationError as error:
        cause = error.verify_message.rstrip(".")
        if "expired" in cause or "not yet valid" in cause:
            advice = "Check this machine's clock, or make a new certificate on the camera"
        else:
            host = f"[{address[0]}]" if ":" in address[0] else address[0]
            advice = (
                f"To trust the camera's own, save it with `openssl s_client -connect {host}:{address[1]} "
                f"</dev/null | openssl x509 >camera.pem`, and set {source}.certificate=camera.pem"
            )
        by = f" by {own}" if own else ""
        return f"its certificate is not trusted{by} ({cause}), so no password was sent. {advice}"
    except (OSError, ValueError):
        pass
    return None


def fault_in_file(file: str) -> str | None:
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(file)
    except ssl.SSLError:
        return (
            f"{file} holds no certificate in PEM form. For a binary one, use "
            "`openssl x509 -inform der -in FILE -out camera.pem`."
        )
    except OSError as error:
        return f"cannot read {file}: {error.strerror}. Give a PEM file with the camera's certificate."
    return None


def _certificates_in(file: str) -> list[bytes]:
    return [ssl.PEM_cert_to_DER_cert(one) for one in _PEM.findall(Path(file).read_text("latin-1"))]


def is_verified(given: Mapping[str, str]) -> bool:
    return given.get("tls_verify", "1").lower() not in ("0", "false")


def own_file(given: Mapping[str, str]) -> str | None:
    return given.get("ca_file") or given.get("cafile")


def _authorities() -> str:
    import certifi

    system = ssl.get_default_verify_paths().cafile  # which follows SSL_CERT_FILE
    debian = "/etc/ssl/certs/ca-certificates.crt"
    return system or (debian if os.path.exists(debian) else certifi.where())


def _address_of(url: str) -> tuple[str, int] | None:
    parts = urlsplit(url)
    port = parts.scheme in _PORTS and (parts.port or _PORTS[parts.scheme])
    return (parts.hostname, port) if parts.hostname and port else None


def _name_of_saved_certificate(url: str, file: str) -> str | None:
    """The name on the server's certificate, if the user has saved that very certificate.

    A camera makes its certificate before it knows its address, so the two seldom agree. A certificate that
    only an authority in the file has signed must still name the address.
    """
    if not (address := _address_of(url)):
        return None
    try:
        context = context_for(file, None)
        context.check_hostname = False
        certificate, fields = _shake_hands(address, context)
        if certificate not in _certificates_in(file):
            return None
    except (OSError, ValueError):
        return None
    names = [name for kind, name in fields.get("subjectAltName", ()) if kind in ("DNS", "IP Address")]
    names += [name for part in fields.get("subject", ()) for kind, name in part if kind == "commonName"]
    return next(iter(names), None)


class _Context(ssl.SSLContext):
    name: str | None = None  # what the certificate must name, in place of the address

    def wrap_socket(self, *arguments: Any, **keywords: Any) -> ssl.SSLSocket:
        keywords["server_hostname"] = self.name or keywords["server_hostname"]
        return super().wrap_socket(*arguments, **keywords)


def context_for(file: str | None, name: str | None) -> ssl.SSLContext:
    """Trusts what libav does with these as its `ca_file` and `verifyhost`."""
    context = _Context(ssl.PROTOCOL_TLS_CLIENT)
    context.name = name
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    context.set_ciphers("DEFAULT:@SECLEVEL=1")  # libav takes the shorter keys of older cameras too.
    context.load_verify_locations(file or _authorities())
    return context


def _shake_hands(address: tuple[str, int], context: ssl.SSLContext) -> tuple[bytes | None, Any]:
    """The server's certificate, and its fields."""
    with (
        socket.create_connection(address, _HANDSHAKE_S) as link,
        context.wrap_socket(link, server_hostname=address[0]) as secured,
    ):
        return secured.getpeercert(binary_form=True), secured.getpeercert()
