"""Embeddings kept in the user's cache folder, so that `fit` after `run` embeds nothing again."""

import hashlib
import os
import sqlite3
import time
import zlib
from collections.abc import Iterable, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import numpy as np
from platformdirs import user_cache_path

from nusa.preprocessing.embedder import Embedded, Embedder
from nusa.support.arrays import Array
from nusa.support.logger import ProgressLogger

MAX_BYTES = 2**30  # those used longest ago make room
TOGETHER = 256  # items between commits, so that an interrupted run resumes
SCHEMA = """CREATE TABLE IF NOT EXISTS embeddings
    (key BLOB PRIMARY KEY, used REAL, type TEXT, featureless INTEGER, crc INTEGER, x BLOB)"""

Entry = tuple[Array, int]


def cache_file() -> Path:
    folder = os.environ.get("NUSA_CACHE") or user_cache_path("nusa", appauthor=False)
    return Path(folder, "embeddings.sqlite")


def embed_once(
    embedder: Embedder, items: Sequence[Any], logger: ProgressLogger
) -> tuple[Embedded, str]:
    """The embeddings, and a hash of all that they follow from. Equal items get equal rows."""
    identity = embedder.identity().encode()
    keys = [hashlib.sha256(identity + embedder.content(item)).digest() for item in items]
    item_of = dict(zip(keys, items, strict=True))
    found = _recall(item_of)
    missing = [key for key in item_of if key not in found]
    if missing:
        logger.info(f"Embedding {len(missing):,} of {len(item_of):,}; the cache has the rest.")
        progress = logger.progress("Embedding")
    for start in range(0, len(missing), TOGETHER):
        batch = missing[start : start + TOGETHER]
        x, kinds = embedder.embed(
            [item_of[key] for key in batch],
            lambda done, _, start=start: progress(start + done, len(missing)),  # type: ignore[misc]
        )
        new = {key: (row, int(kind)) for key, row, kind in zip(batch, x, kinds, strict=True)}
        _keep(new)
        found |= new
    rows, blank_or_noise = zip(*(found[key] for key in keys), strict=True)
    embedded = Embedded(np.stack(rows), np.array(blank_or_noise, np.uint8))
    return embedded, hashlib.sha256(b"".join(keys)).hexdigest()


def _connect() -> sqlite3.Connection:
    path = cache_file()
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    path.touch(0o600)  # an embedding tells much about its text or photo
    db = sqlite3.connect(path, timeout=30)
    db.execute(SCHEMA)
    db.execute("CREATE INDEX IF NOT EXISTS by_use ON embeddings (used)")
    return db


def _recall(keys: Iterable[bytes]) -> dict[bytes, Entry]:
    """A cache that cannot be read, or an entry that is damaged, only costs time."""
    found, query = {}, "SELECT type, featureless, crc, x FROM embeddings WHERE key = ?"
    with suppress(sqlite3.Error, OSError), closing(_connect()) as db, db:
        for key in keys:
            for dtype, blank_or_noise, crc, x in db.execute(query, [key]):
                if crc == _crc(key, dtype, blank_or_noise, x):
                    found[key] = np.frombuffer(x, dtype), blank_or_noise
        now = time.time()
        db.executemany("UPDATE embeddings SET used = ? WHERE key = ?", ((now, k) for k in found))
    return found


def _keep(entries: dict[bytes, Entry]) -> None:
    rows = [(key, x.dtype.str, kind, x.tobytes()) for key, (x, kind) in entries.items()]
    with suppress(sqlite3.Error, OSError), closing(_connect()) as db, db:
        db.executemany(
            "INSERT OR REPLACE INTO embeddings VALUES (?, ?, ?, ?, ?, ?)",
            ((row[0], time.time(), *row[1:3], _crc(*row), row[3]) for row in rows),
        )
        size = """SELECT (page_count - freelist_count) * page_size
            FROM pragma_page_count, pragma_freelist_count, pragma_page_size"""
        oldest = "SELECT key FROM embeddings ORDER BY used LIMIT 16"
        while db.execute(size).fetchone()[0] > MAX_BYTES:
            if not db.execute(f"DELETE FROM embeddings WHERE key IN ({oldest})").rowcount:
                break


def _crc(*fields: object) -> int:
    return zlib.crc32(b"".join(f if isinstance(f, bytes) else str(f).encode() for f in fields))
