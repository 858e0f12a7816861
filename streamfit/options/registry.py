"""Where schemas come from."""

from dataclasses import dataclass

from streamfit.options import option


@dataclass(frozen=True)
class RegistryOptions:
    """Schema Registry"""

    schema_registry: str | None = option(
        None, metavar="URL", help="The registry of Avro and JSON Schema messages."
    )
