"""A certificate authority for one effect. Its key never leaves this function."""

import ipaddress
from collections.abc import Iterable
from datetime import timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from cryptography.x509.oid import ExtendedKeyUsageOID

from melra.contract.times import now
from melra_executors.destinations import Destination

# A job can stay for long.
_LIFETIME = timedelta(days=365)
_SIGNS_CERTIFICATES = x509.KeyUsage(False, False, False, False, False, True, True, False, False)


def mint(destinations: Iterable[Destination]) -> tuple[str, str]:
    """The authority's certificate, for the effect to trust, and the proxy's key with its certificate."""
    authority_key, key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    issuer = x509.Name.from_rfc4514_string("CN=MELRA authority for one effect")

    def certificate(
        subject: x509.Name, owner: ec.EllipticCurvePrivateKey, *extensions: x509.ExtensionType
    ) -> str:
        builder = x509.CertificateBuilder(
            issuer,
            subject,
            owner.public_key(),
            x509.random_serial_number(),
            now() - timedelta(days=1),
            now() + _LIFETIME,
        )
        identifiers = (
            x509.SubjectKeyIdentifier.from_public_key(owner.public_key()),
            x509.AuthorityKeyIdentifier.from_issuer_public_key(authority_key.public_key()),
        )
        for each in (*extensions, *identifiers):
            builder = builder.add_extension(
                each, critical=isinstance(each, x509.BasicConstraints | x509.KeyUsage)
            )
        return builder.sign(authority_key, hashes.SHA256()).public_bytes(Encoding.PEM).decode()

    names = {
        x509.IPAddress(ipaddress.ip_address(each.host)) if each.address else x509.DNSName(each.host)
        for each in destinations
    }
    serves = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH])
    leaf = certificate(
        x509.Name.from_rfc4514_string("CN=MELRA proxy"), key, x509.SubjectAlternativeName(names), serves
    )
    private = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()).decode()
    return certificate(
        issuer, authority_key, x509.BasicConstraints(True, 0), _SIGNS_CERTIFICATES
    ), private + leaf
