"""Runs queries in DuckDB, and prints their rows as JSON Lines.

query.py SQL...
"""

import sys

import duckdb


def main(queries: list[str]) -> None:
    database = duckdb.connect(config={"autoinstall_known_extensions": False, "autoload_known_extensions": False})
    database.execute("SET TimeZone = 'UTC'")
    for sql in queries:
        for (line,) in database.sql(f"SELECT to_json(found) FROM ({sql.strip().rstrip(';')}) found").fetchall():
            print(line)


if __name__ == "__main__":
    main(sys.argv[1:])
