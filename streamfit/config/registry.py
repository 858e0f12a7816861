"""Where schemas come from."""

from dataclasses import dataclass
from urllib.parse import urlsplit

from streamfit.config import option
from streamfit.errors import StreamfitError

AUTH_VARIABLE = "STREAMFIT_REGISTRY_AUTH"


@dataclass(frozen=True)
class RegistryOptions:
    """Schema Registry"""

    schema_registry: str | None = option(
        None, metavar="URL", help="The registry of Avro, Protobuf and JSON Schema messages."
    )
    registry_auth_file: str | None = option(
        None,
        metavar="FILE",
        help=f"A file with USER:PASSWORD or a bearer token, in place of {AUTH_VARIABLE}.",
    )
    registry_ca_file: str | None = option(
        None, metavar="FILE", help="The certificates to trust for the registry, in PEM."
    )
    registry_cluster: str | None = option(
        None, metavar="ID", help="With a token for Confluent Cloud, the registry's id: lsrc-..."
    )
    registry_identity_pool: str | None = option(
        None, metavar="ID", help="With a token for Confluent Cloud, the identity pool: pool-..."
    )

    @property
    def headers(self) -> dict[str, str]:
        named = {
            "target-sr-cluster": self.registry_cluster,
            "Confluent-Identity-Pool-Id": self.registry_identity_pool,
        }
        return {name: value for name, value in named.items() if value}

    def __post_init__(self) -> None:
        if not all(value.isascii() and value.isprintable() for value in self.headers.values()):
            raise StreamfitError(
                "--registry-cluster and --registry-identity-pool must be ids, such as lsrc-a1b2c3"
            )
        if self.schema_registry is None:
            return
        # No message repeats the URL, which may hold a password.
        if "@" in self.schema_registry:
            raise StreamfitError(
                "--schema-registry must not hold a password, which other users could see: "
                f"put USER:PASSWORD in {AUTH_VARIABLE} or in --registry-auth-file"
            )
        try:
            url = urlsplit(self.schema_registry)
            is_valid = url.scheme in ("http", "https") and url.hostname and url.port != 0
        except ValueError:
            is_valid = False
        if not is_valid:
            raise StreamfitError("--schema-registry must be a URL such as http://localhost:8081")
