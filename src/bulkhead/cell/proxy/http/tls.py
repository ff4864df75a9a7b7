"""The agent's CA, which makes a certificate for each host that a call connects to.

The CA is made at each start and its key is never on a disk. Only this cell's sandbox trusts it.
"""

import functools
import ipaddress
import ssl
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from bulkhead.common.linux.certificates import load_certificate

_PEM = serialization.Encoding.PEM


class Authority:
    def __init__(self) -> None:
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._leaf_key = ec.generate_private_key(ec.SECP256R1())
        self._name = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, "Bulkhead sandbox CA")])
        self.pem = self._sign(self._name, self._key, ca=True).decode()
        self.context = functools.lru_cache(maxsize=256)(self._context)

    def _context(self, host: str) -> ssl.SSLContext:
        try:
            name: x509.GeneralName = x509.IPAddress(ipaddress.ip_address(host))
        except ValueError:
            name = x509.DNSName(host)
        subject = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, host[:64])])
        purpose = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH])
        certificate = self._sign(subject, self._leaf_key, x509.SubjectAlternativeName([name]), purpose, ca=False)
        key = self._leaf_key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        load_certificate(context, certificate + key)
        context.num_tickets = 0
        # HTTP/2 is agreed to only with a client that offers nothing else, in order to tell it why it is refused.
        context.set_alpn_protocols(["http/1.1", "h2"])
        context.sni_callback = lambda connection, sent, _: setattr(connection, "sent_name", sent)
        return context

    def _sign(self, subject: x509.Name, key: ec.EllipticCurvePrivateKey, *more: x509.ExtensionType, ca: bool) -> bytes:
        """Python 3.13 verifies strictly, which takes key usage and both key identifiers. Clocks differ a little."""
        now = datetime.now(UTC)
        builder = x509.CertificateBuilder(
            self._name,
            subject,
            key.public_key(),
            x509.random_serial_number(),
            now - timedelta(days=1),
            now + timedelta(days=3650),
        )
        usage = x509.KeyUsage(True, False, False, False, False, ca, ca, False, False)
        for critical in (x509.BasicConstraints(ca, 0 if ca else None), usage):
            builder = builder.add_extension(critical, critical=True)
        own = x509.SubjectKeyIdentifier.from_public_key(key.public_key())
        for extension in (own, x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key()), *more):
            builder = builder.add_extension(extension, critical=False)
        return builder.sign(self._key, hashes.SHA256()).public_bytes(_PEM)
