"""Runs the two queries of docs/archive.md in DuckDB, and prints their rows as JSON Lines.

query_parquet.py records|markers SQL
"""

import json
import sys

import duckdb


def hexed(data: bytes | None) -> str | None:
    return None if data is None else data.hex()


def main(kind: str, sql: str) -> None:
    database = duckdb.connect(config={"autoinstall_known_extensions": False, "autoload_known_extensions": False})
    found = database.sql(sql)
    if kind == "markers":
        print(json.dumps([complete_to for _, complete_to in found.fetchall()]))
        return
    rows = found.project('"partition", "offset", epoch_ms(timestamp), key, value, headers').fetchall()
    for partition, offset, timestamp, key, value, headers in rows:
        record = {"partition": partition, "offset": offset, "timestamp": timestamp, "key": hexed(key)}
        pairs = [[header["key"].encode().hex(), hexed(header["value"])] for header in headers]
        print(json.dumps(record | {"value": hexed(value), "headers": pairs}))


if __name__ == "__main__":
    main(*sys.argv[1:])
