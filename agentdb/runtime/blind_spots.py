"""Libraries that act from compiled code, where the fence cannot see them."""

from __future__ import annotations

# Top-level package name: what it can do unseen.
BLIND_SPOTS: dict[str, str] = {
    "confluent_kafka": "sends messages",
    "curl_cffi": "makes requests",
    "deltalake": "writes tables",
    "grpc": "makes calls",
    "h5py": "writes files",
    "lancedb": "writes tables",
    "lmdb": "writes databases",
    "netCDF4": "writes files",
    "plyvel": "writes databases",
    "polars": "writes files",
    "primp": "makes requests",
    "pyarrow": "writes files",
    "pycurl": "makes requests",
    "pyodbc": "writes databases",
    "rocksdict": "writes databases",
    "tables": "writes files",
    "uvloop": "opens connections and starts processes",
    "zmq": "sends messages",
}
