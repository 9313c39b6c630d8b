"""Settings from flags, `TAMIS_*` variables and `.env`."""

import difflib
import os
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from dotenv import dotenv_values
from pydantic import BeforeValidator, Field, SecretStr, ValidationError, model_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from tamis import secrets
from tamis.errors import ConfigError

_Upper = BeforeValidator(lambda text: text.upper() if isinstance(text, str) else text)
_Lower = BeforeValidator(lambda text: text.lower() if isinstance(text, str) else text)


class Settings(BaseSettings):
    """Each field is the variable of the same name after `TAMIS_`. The docs' table is made from these."""

    model_config = SettingsConfigDict(
        env_prefix="TAMIS_", env_file=".env", env_ignore_empty=True, extra="ignore"
    )

    brokers: str | None = Field(None, description="Kafka's `host:port` list. Unset: embedded topics")
    embedded: bool = Field(True, description="Whether embedded topics may be used. The image says false")
    dataflow: Path = Field(Path("dataflow.yaml"), description="The dataflow file")
    chain: str | None = Field(None, description="Function names, comma-separated, in place of a dataflow")
    input_topic: str | None = Field(None, description="The chain's source topic")
    output_topic: str | None = Field(None, description="The chain's sink topic")
    group: str | None = Field(None, description="The chain's consumer group. Unset: `tamis.<input>.<output>`")
    operators: Path | None = Field(None, description="Your modules. Unset: `operators/` beside the dataflow")
    data_dir: Path | None = Field(None, description="Local data. Unset: `.tamis/` beside the dataflow")
    delivery: Annotated[Literal["exactly-once", "at-least-once"], _Lower] = Field(
        "exactly-once", description="The guarantee between topics, or `at-least-once`"
    )
    workers: int = Field(1, ge=1, le=256, description="Worker processes")
    create_topics: bool = Field(True, description="Whether missing topics are created")
    replication_factor: int | None = Field(None, ge=1, description="For new topics. Unset: min(3, brokers)")
    state_memory_mb: int = Field(1024, ge=1, description="The most state that one step may hold, in MiB")
    http_host: str = Field("127.0.0.1", description="The address of the HTTP API. The image says 0.0.0.0")
    http_port: int = Field(8000, ge=0, le=65535, description="Its port; 0 takes a free one")
    http_token: SecretStr | None = Field(None, description="The token that `/tap` asks for")
    log_format: Annotated[Literal["text", "json"], _Lower] = Field("text", description="Or `json`")
    schema_registry_url: SecretStr | None = Field(
        None, description="The Schema Registry for Avro, with `user:password@` if it needs them"
    )
    kafka_security_protocol: Annotated[Literal["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"], _Upper] = (
        Field("PLAINTEXT", description="Or `SSL`, `SASL_PLAINTEXT`, `SASL_SSL`")
    )
    kafka_sasl_mechanism: Annotated[
        Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"], _Upper
    ] = Field("PLAIN", description="Or `SCRAM-SHA-256`, `SCRAM-SHA-512`, `OAUTHBEARER`")
    kafka_sasl_username: str | None = Field(None, description="The user for PLAIN and SCRAM")
    kafka_sasl_password: SecretStr | None = Field(None, description="That user's password")
    kafka_ssl_cafile: Path | None = Field(None, description="Trusted authorities (PEM). Unset: the system's")
    kafka_ssl_certfile: Path | None = Field(None, description="The client certificate for mutual TLS (PEM)")
    kafka_ssl_keyfile: Path | None = Field(None, description="Its private key (PEM)")
    kafka_oauth_provider: str | None = Field(
        None, description="`module:function` that returns an OAUTHBEARER token"
    )
    kafka_compression: Annotated[Literal["none", "gzip", "snappy", "lz4", "zstd"], _Lower] = Field(
        "none", description="For what tamis writes: `gzip`, `snappy`, `lz4` or `zstd`"
    )
    kafka_session_timeout_ms: int = Field(
        10_000, ge=1000, description="How long a silent worker keeps its partitions"
    )

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        if self.chain and not (self.input_topic and self.output_topic):
            raise ValueError("TAMIS_CHAIN needs TAMIS_INPUT_TOPIC and TAMIS_OUTPUT_TOPIC")
        if self.group and not self.chain:
            raise ValueError("TAMIS_GROUP goes with TAMIS_CHAIN; in a dataflow, set `group` on the service")
        return self

    @property
    def home(self) -> Path:
        """The folder that relative paths in the dataflow start from."""
        return self.dataflow.parent

    @property
    def operators_folder(self) -> Path:
        return self.operators or self.home / "operators"

    @property
    def data_folder(self) -> Path:
        return self.data_dir or self.home / ".tamis"


def environment() -> dict[str, str]:
    """What `${VAR}` reads: `.env`, overridden by the process's own variables."""
    return {name: value for name, value in dotenv_values(".env").items() if value is not None} | {
        **os.environ
    }


def load_settings(**flags: Any) -> Settings:
    """Load and validate the settings. Flags that are None were not given."""
    variables = environment()
    secrets.remember_named(variables)
    known = [f"TAMIS_{name.upper()}" for name in Settings.model_fields]
    # A misspelt TAMIS_BROKERS would otherwise run, quietly, on embedded topics. Names that are near no
    # setting pass: Kubernetes adds TAMIS_PORT, TAMIS_SERVICE_HOST and more for a Service called tamis.
    problems = [
        f"{name} is not a setting; did you mean {hint}?"
        for name in variables
        if name.startswith("TAMIS_") and name not in known and (hint := _misspelt(name, known))
    ]
    try:
        settings = Settings(**{name: value for name, value in flags.items() if value is not None})
    except ValidationError as error:
        for detail in error.errors(include_input=False):
            name = f"TAMIS_{str(detail['loc'][0]).upper()}: " if detail["loc"] else ""
            problems.append(name + detail["msg"].removeprefix("Value error, "))
        raise ConfigError(*problems) from None
    if problems:
        raise ConfigError(*problems)
    return settings


def _misspelt(name: str, known: list[str]) -> str | None:
    close = difflib.get_close_matches(name[6:], [setting[6:] for setting in known], n=1, cutoff=0.8)
    return f"TAMIS_{close[0]}" if close else None
