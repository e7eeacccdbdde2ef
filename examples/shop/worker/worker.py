"""Ships new orders. It has no port, so it is updated stop-first and two never run at once."""

import json
import os
import time
from typing import Any
from urllib.request import urlopen

STORE_URL = "http://" + os.environ["ROLLWRIGHT_ADDRESS_STORE"]


def query(sql: str, *values: object) -> list[dict[str, Any]]:
    request = json.dumps({"sql": sql, "values": values}).encode()
    with urlopen(STORE_URL, request, timeout=30) as answer:
        return list(json.load(answer))


def main() -> None:
    print("looking for orders")
    while True:
        try:
            for order in query("SELECT id, item FROM orders WHERE state = 'new'"):
                query("UPDATE orders SET state = 'shipped' WHERE id = ?", order["id"])
                print(f"shipped order {order['id']}: {order['item']}")
        except OSError as error:
            print(f"the store did not answer: {error}")
        time.sleep(0.5)


if __name__ == "__main__":
    main()
