"""From the user's options to the settings of kafka-python's clients.

One list of `--kafka-option`s serves every client, and each takes the names that it knows. Values
arrive as text and are read by the type of the setting's default, so a password of digits stays
text. No message here repeats a value, since it may be a secret.
"""

import difflib
import os
import ssl
from pathlib import Path
from typing import Any

import kafka

from streamfit.config.kafka import KafkaOptions
from streamfit.errors import StreamfitError, needing_extra
from streamfit.kafka import oauth

_CLIENTS = (kafka.KafkaConsumer, kafka.KafkaProducer, kafka.KafkaAdminClient)
_DEFAULTS = {name: value for client in _CLIENTS for name, value in client.DEFAULT_CONFIG.items()}
_DEFAULTS |= dict.fromkeys([*oauth.SETTINGS, oauth.PREFIX + "method"], "")

_OUR_DEFAULTS = {
    "client_id": "streamfit",
    "bootstrap_timeout_ms": 8_000,
    "reconnect_backoff_max_ms": 1_000,
    "metrics_enabled": False,
}
_FIXED = {
    "bootstrap_servers": "use --brokers",
    "auto_offset_reset": "use --from",
    "enable_auto_commit": "offsets are saved with the model",
    "allow_auto_create_topics": "a topic to read is never created",
    "transactional_id": "use --group",
}
_CHOICES = {
    "security_protocol": ("PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"),
    "sasl_mechanism": (
        *("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"),
        *("OAUTHBEARER", "AWS_MSK_IAM", "GSSAPI"),
    ),
    oauth.PREFIX + "method": ("oidc",),
    "isolation_level": ("read_committed", "read_uncommitted"),
    "compression_type": ("gzip", "snappy", "lz4", "zstd"),
    "client_dns_lookup": ("use_all_dns_ips", "resolve_canonical_bootstrap_servers_only"),
}
_OBJECTS = {"key_serializer", "value_serializer", "key_deserializer", "value_deserializer"}
_OBJECTS |= {"ssl_context", "sasl_oauth_token_provider"}
# What librdkafka and kcat call the same things.
_ALIASES = {
    "sasl_mechanisms": "sasl_mechanism",
    "sasl_username": "sasl_plain_username",
    "sasl_password": "sasl_plain_password",
    "ssl_ca_location": "ssl_cafile",
    "ssl_certificate_location": "ssl_certfile",
    "ssl_key_location": "ssl_keyfile",
    "ssl_key_password": "ssl_password",
}


def client_settings(options: KafkaOptions, client: type, **defaults: Any) -> dict[str, Any]:
    """The settings for one of kafka-python's client classes. The user's win over `defaults`."""
    given = dict(map(_read_setting, options.kafka_option))
    _check_security(given, options.brokers)
    if given.get("security_protocol", "").endswith("SSL"):
        given["ssl_context"] = _tls_context(given)
    if given.get("sasl_mechanism") == "OAUTHBEARER":
        values = (given.get(name, "") for name in oauth.SETTINGS)
        given["sasl_oauth_token_provider"] = oauth.shared_credentials(*values)
    elif given.get("sasl_mechanism") == "AWS_MSK_IAM":
        _check_aws(given["security_protocol"])
    servers = [server.strip() for server in options.brokers.split(",")]
    settings = {**_OUR_DEFAULTS, **defaults, **given, "bootstrap_servers": servers}
    known = client.DEFAULT_CONFIG  # type: ignore[attr-defined]
    return {name: value for name, value in settings.items() if name in known}


def _read_setting(setting: str) -> tuple[str, Any]:
    name, _, text = setting.partition("=")
    name = name.strip().lower().replace(".", "_").replace("-", "_")
    name = _ALIASES.get(name, name)
    if name not in _DEFAULTS:
        nearest = difflib.get_close_matches(name, _DEFAULTS, n=3, cutoff=0.5)
        hint = f"did you mean {' or '.join(nearest)}?" if nearest else "see its documentation"
        raise StreamfitError(f"--kafka-option {name} is no setting of kafka-python: {hint}")
    if name in _FIXED:
        raise StreamfitError(f"--kafka-option {name} cannot be set: {_FIXED[name]}")
    if name in _OBJECTS or not isinstance(_DEFAULTS[name], str | int | float | None):
        raise StreamfitError(f"--kafka-option {name} takes a Python object: leave it out")
    return name, _typed(name, _resolved(name, text))


def _resolved(name: str, text: str) -> str:
    kind, _, place = text.partition(":")
    if kind == "env" and place:
        if place not in os.environ:
            raise StreamfitError(f"--kafka-option {name} names an unset variable: export it")
        return os.environ[place]
    if kind == "file" and place:
        try:
            return Path(place).expanduser().read_text("utf-8-sig").rstrip("\r\n")
        except (OSError, UnicodeError) as error:
            reason = getattr(error, "strerror", "it is not UTF-8")
            message = f"--kafka-option {name} names a file that cannot be read: {reason}"
            raise StreamfitError(message) from None
    return text


def _typed(name: str, text: str) -> Any:
    default, word = _DEFAULTS[name], text.strip().lower()
    choices: dict[str, Any] = {choice.lower(): choice for choice in _CHOICES.get(name, ())}
    if isinstance(default, bool):
        choices = {"true": True, "false": False}
    if choices:
        if word not in choices:
            wanted = ", ".join(_CHOICES.get(name, choices))
            raise StreamfitError(f"--kafka-option {name} must be one of {wanted}")
        return choices[word]
    try:
        if name == "api_version":
            return tuple(int(part) for part in word.strip("()").replace(",", ".").split("."))
        if isinstance(default, int | float) or name.endswith("_bytes"):
            return -1 if (name, word) == ("acks", "all") else int(word)
    except ValueError:
        raise StreamfitError(f"--kafka-option {name} must be a number") from None
    return text


def _check_security(given: dict[str, Any], brokers: str) -> None:
    """Refuse settings that look secure and would silently mean plain text."""
    protocol = given.get("security_protocol", "PLAINTEXT")
    schemes = " ".join(server.rpartition("://")[0] for server in brokers.upper().split(","))
    for layer in ("SSL", "SASL"):
        asked = any(name.startswith(f"{layer.lower()}_") for name in given)
        if (asked or layer in schemes) and layer not in protocol:
            cure = " or ".join(p for p in _CHOICES["security_protocol"] if layer in p)
            raise StreamfitError(
                f"{layer} is asked for, but the protocol is {protocol}:"
                f" add --kafka-option security_protocol={cure}"
            )
    if protocol.startswith("SASL"):
        mechanism = given.get("sasl_mechanism", "PLAIN")
        login = ["sasl_plain_username", "sasl_plain_password"]
        needed = ["sasl_mechanism", *(login if mechanism.startswith(("PLAIN", "SCRAM")) else [])]
        needed += oauth.REQUIRED if mechanism == "OAUTHBEARER" else ()
        if missing := [name for name in needed if name not in given]:
            raise StreamfitError(f"{protocol} also needs --kafka-option {' and '.join(missing)}")


def _check_aws(protocol: str) -> None:
    """kafka-python would find these faults in the background, and only time out."""
    if protocol != "SASL_SSL":
        raise StreamfitError("AWS_MSK_IAM needs --kafka-option security_protocol=SASL_SSL")
    with needing_extra("msk", "AWS_MSK_IAM"):
        from botocore.exceptions import BotoCoreError, ClientError
        from botocore.session import Session
    try:
        if not (session := Session()).get_config_variable("region"):
            raise StreamfitError("AWS_MSK_IAM needs the cluster's region: set AWS_DEFAULT_REGION")
        if not (credentials := session.get_credentials()):
            raise StreamfitError(
                "AWS_MSK_IAM found no credentials: give this process a role, or set AWS_PROFILE"
                " or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
            )
        credentials.get_frozen_credentials()
    except (BotoCoreError, ClientError) as error:
        raise StreamfitError(f"AWS_MSK_IAM cannot get its credentials: {error}") from None


def _tls_context(given: dict[str, Any]) -> ssl.SSLContext:
    """Load the files now, so that a wrong one is named and not retried in the background."""
    loading = "ssl_cafile"
    try:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname = given.get("ssl_check_hostname", True)
        if "ssl_cafile" in given:
            context.load_verify_locations(given["ssl_cafile"])
        else:
            context.load_default_certs()
        if (loading := "ssl_crlfile") in given:
            context.load_verify_locations(given[loading])
            context.verify_flags |= ssl.VERIFY_CRL_CHECK_LEAF
        if (loading := "ssl_ciphers") in given:
            context.set_ciphers(given[loading])
        loading = "ssl_certfile, ssl_keyfile or ssl_password"
        if "ssl_certfile" in given:
            # With no password at all, OpenSSL would prompt for one.
            password = given.get("ssl_password", "")
            context.load_cert_chain(given["ssl_certfile"], given.get("ssl_keyfile"), password)
    except OSError as error:
        raise StreamfitError(
            f"--kafka-option {loading} cannot be used ({error.strerror or error}):"
            " files must be readable and in PEM format"
        ) from None
    return context
