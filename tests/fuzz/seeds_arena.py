"""Seeds for the catalog's log, which SQLite writes."""

import contextlib
import sqlite3
import tempfile
from pathlib import Path


def seeds_log():
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.closing(sqlite3.connect(f"{folder}/db", isolation_level=None)) as db,
    ):
        db.executescript("PRAGMA page_size = 2048; PRAGMA journal_mode = WAL; CREATE TABLE t (x)")
        for size in 1, 3000, 10:
            db.execute("INSERT INTO t VALUES (zeroblob(?))", (size,))
            yield Path(folder, "db-wal").read_bytes()
        # The log starts again, and the frames of its first round stay behind the new one.
        db.executescript("PRAGMA wal_checkpoint; INSERT INTO t VALUES (1)")
        yield Path(folder, "db-wal").read_bytes()
