"""The guestbook's hooks and its action. A hook may be run again, so each is safe to repeat."""

import os
import signal
import sys
from pathlib import Path

from app import PID_FILE, database, read_title


def migrate() -> None:
    """Applies the files `migrations/NUMBER-NAME.sql` that the database has not had, each whole or not at all."""
    files = {int(path.name.split("-")[0]): path for path in Path("migrations").glob("*.sql")}
    with database() as db:
        (applied,) = db.execute("PRAGMA user_version").fetchone()
        for number in sorted(number for number in files if number > applied):
            db.executescript(f"BEGIN; {files[number].read_text()}; PRAGMA user_version = {number}; COMMIT;")
            print(f"applied {files[number].name}")


def reload() -> None:
    # Bad settings fail the hook here, and the rollout puts the old file back.
    read_title()
    os.kill(int(PID_FILE.read_text()), signal.SIGHUP)


def dump() -> None:
    with database() as db:
        print("\n".join(db.iterdump()))


if __name__ == "__main__":
    {"migrate": migrate, "reload": reload, "dump": dump}[sys.argv[1]]()
