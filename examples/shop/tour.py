#!/usr/bin/env python3
"""Write to the shop behind Tidewall's back, and watch a join of four tables stay fresh. It sends no DEL.

    mariadb -e 'CREATE DATABASE shop' && mariadb shop < examples/shop/schema.sql
    SHOP_URL=mysql://root@127.0.0.1/shop tidewall serve examples/shop/tidewall.toml &
    python3 examples/shop/tour.py mariadb shop

    createdb shop && psql -q shop -f examples/shop/schema.sql -f examples/shop/postgres.sql
    SHOP_URL=postgres://postgres@127.0.0.1/shop tidewall serve examples/shop/tidewall.toml &
    python3 examples/shop/tour.py psql shop

The database's change log must be on: `tidewall check examples/shop/tidewall.toml` says how.
"""

import argparse
import json
import subprocess

import redis

KEYS = [f"purchases:{customer}" for customer in range(1, 101)]
WRITES = [
    "UPDATE products SET name = 'Teapot' WHERE id = 8",
    "UPDATE categories SET name = 'Kitchen' WHERE id = 8",
    "INSERT INTO order_lines VALUES (301, 1, 50)",
    "UPDATE products SET stock = stock - 1",
]
UNDO = """UPDATE products SET name = 'Product 8' WHERE id = 8; UPDATE categories SET name = 'Category 8' WHERE id = 8;
          DELETE FROM order_lines WHERE id = 301; UPDATE products SET stock = 20"""


def write(cache: redis.Redis, sql_client: list[str], sql: str) -> None:
    subprocess.run(sql_client, input=sql, text=True, stdout=subprocess.DEVNULL, check=True)
    # Following takes a few milliseconds. This waits for that, and invalidates nothing itself.
    cache.execute_command("TW.SYNC")


def show(cache: redis.Redis) -> None:
    """Print the first customer's purchases, and leave every key cached."""
    rows = json.loads(cache.mget(KEYS)[0])
    print(f"  {KEYS[0]} is " + ", ".join(f"{row['product']} ({row['category']})" for row in rows))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--port", type=int, default=6379, help="Tidewall's port")
    parser.add_argument("sql_client", nargs=argparse.REMAINDER, help="a command that runs the SQL on its input")
    arguments = parser.parse_args()
    if not arguments.sql_client:
        parser.error("name the database's client, as in `mariadb shop` or `psql shop`")
    cache = redis.Redis(port=arguments.port)

    print("At first")
    show(cache)
    for sql in WRITES:
        print(sql)
        write(cache, arguments.sql_client, sql)
        print(f"  {cache.exists(*KEYS)} of {len(KEYS)} keys stayed cached")
        show(cache)
    write(cache, arguments.sql_client, UNDO)


if __name__ == "__main__":
    main()
