"""Brings the schema up to date. Add a step at the end, and `up` runs it before the web app changes."""

import json
import os
from typing import Any
from urllib.request import urlopen

STORE_URL = "http://" + os.environ["ROLLWRIGHT_ADDRESS_STORE"]

# Each is safe to run twice, in case the job dies before it has recorded the step.
STEPS = [
    "CREATE TABLE IF NOT EXISTS orders (id INTEGER PRIMARY KEY, item TEXT, state TEXT DEFAULT 'new')",
    "CREATE INDEX IF NOT EXISTS orders_by_state ON orders (state)",
]


def query(sql: str, *values: object) -> list[dict[str, Any]]:
    request = json.dumps({"sql": sql, "values": values}).encode()
    with urlopen(STORE_URL, request, timeout=30) as answer:
        return list(json.load(answer))


def main() -> None:
    done = query("PRAGMA user_version")[0]["user_version"]
    for number, step in enumerate(STEPS[done:], start=done + 1):
        query(step)
        query(f"PRAGMA user_version = {number}")
        print(f"applied step {number}")
    print("the schema is up to date")


if __name__ == "__main__":
    main()
