"""The settings, the sockets' folder and the optional extras."""

import os
from dataclasses import asdict
from importlib import metadata

from agentdb.config import Config, load_config
from agentdb.core.errors import AgentdbError, how_to_install
from agentdb.doctor.finding import Finding
from agentdb.protocol.address import attach_is_off, sockets_folder
from agentdb.sql.library import Library

# Each extra, what needs it, and the distributions that it brings.
EXTRAS = {
    "mcp": ("`agentdb mcp`", "mcp"),
    "otlp": ("importing OTLP protobuf", "opentelemetry-proto"),
    "postgres": ("sharing through Postgres", "psycopg"),
    "remote": ("object storage", "fsspec"),
    "spark": ("a query on Spark", "pyspark-client", "sqlglot"),
    "serve": ("`agentdb serve`", "aiohttp", "googleapis-common-protos", "opentelemetry-proto"),
}
_LONGEST_SOCKET = 103  # bytes of a path, on the strictest system


def version_of(distribution: str) -> str | None:
    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return None


def settings() -> Finding:
    try:
        config = load_config()
    except AgentdbError as error:
        return Finding.of_error("project", error)
    if faults := Library(config).read_all()[1]:
        return Finding.of_error("project", faults[0])
    defaults = asdict(Config(config.root))
    given = [name for name, value in asdict(config).items() if value != defaults[name]]
    text = f"{config.root}, which sets {', '.join(given) or 'nothing'}"
    return Finding("project", "ok", text, facts={"root": str(config.root), "set": given})


def attaching() -> Finding:
    if attach_is_off():
        return Finding("sockets", "note", "off, as AGENTDB_NO_ATTACH is set")
    try:
        folder = sockets_folder(create=False)
    except AgentdbError as error:
        return Finding.of_error("sockets", error)
    facts = {"folder": str(folder)}
    if len(os.fsencode(folder / "4194304.sock")) > _LONGEST_SOCKET:
        text = f"{folder} is too long a path for a socket."
        return Finding("sockets", "problem", text, "Name a shorter one in AGENTDB_SOCKETS.", facts)
    return Finding("sockets", "ok", str(folder), facts=facts)


def extras() -> list[Finding]:
    return [_extra(name, *about) for name, about in EXTRAS.items()]


def _extra(name: str, use: str, *distributions: str) -> Finding:
    versions = {each: version_of(each) for each in distributions}
    if missing := [each for each, version in versions.items() if not version]:
        text = f"lacks {', '.join(missing)}, which only {use} needs"
        advice = how_to_install(name)
        return Finding(name, "note", text, advice, {"versions": versions})
    text = ", ".join(f"{each} {version}" for each, version in versions.items())
    return Finding(name, "ok", text, facts={"versions": versions})
