"""GET lists the guests under a title, and POST adds one. SIGHUP reads the title again."""

import json
import os
import signal
import sqlite3
from contextlib import closing
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

DATA = Path(os.environ["ROLLWRIGHT_SLOT_DIR"])
PID_FILE = DATA / "pid"


def read_title() -> str:
    return json.loads(Path(os.environ["ROLLWRIGHT_CONFIGS_DIR"], "settings.json").read_text())["title"]


def database() -> closing[sqlite3.Connection]:
    return closing(sqlite3.connect(DATA / "guests.db"))


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    title = ""

    def do_GET(self) -> None:
        with database() as db:
            names = [name for (name,) in db.execute("SELECT name FROM guests ORDER BY id")]
        body = "".join(f"{line}\n" for line in [self.title, *names]).encode()
        self.send_response(HTTPStatus.OK)
        self.send_header("Content-Type", "text/plain; charset=utf-8")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def do_POST(self) -> None:
        name = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode(errors="replace")
        with database() as db, db:
            db.execute("INSERT INTO guests (name) VALUES (?)", [name])
        self.do_GET()


def load(*_: object) -> None:
    Handler.title = read_title()


def main() -> None:
    load()
    signal.signal(signal.SIGHUP, load)
    PID_FILE.write_text(str(os.getpid()))
    with ThreadingHTTPServer(("127.0.0.1", int(os.environ["PORT"])), Handler) as server:
        server.serve_forever()


if __name__ == "__main__":
    main()
