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
        None, metavar="URL", help="The registry of Avro and JSON Schema messages."
    )
    registry_auth_file: str | None = option(
        None,
        metavar="FILE",
        help=f"A file with USER:PASSWORD or a bearer token, in place of {AUTH_VARIABLE}.",
    )
    registry_ca_file: str | None = option(
        None, metavar="FILE", help="The certificates to trust for the registry, in PEM."
    )

    def __post_init__(self) -> None:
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
