"""A cache of embeddings in the user's cache folder, so that each sample is embedded only once.

The cache is optional: if it cannot be read or written, or an entry is damaged, the samples are
simply embedded again. So is a sample with a problem or a caveat, which an entry could not hold.
"""

import hashlib
import json
import os
import sqlite3
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from platformdirs import user_cache_path

from nusa.preprocessing.embedder import Embedded, Embedder
from nusa.support.arrays import Array
from nusa.support.hashing import crc32_of_fields
from nusa.support.logger import ProgressCallback, ProgressLogger

MAX_BYTES = 2**30  # beyond this, the least recently used entries are evicted
EVICTION_BATCH_SIZE = 16
COMMIT_BATCH_SIZE = 256  # an interrupted run resumes after the last committed batch
LOCK_TIMEOUT_SECONDS = 30

# Existing caches have these column names. `featureless` holds `blank_or_noise`.
CREATE_TABLE = """CREATE TABLE IF NOT EXISTS embeddings
    (key BLOB PRIMARY KEY, used REAL, type TEXT, featureless INTEGER, crc INTEGER, x BLOB)"""
CREATE_INDEX = "CREATE INDEX IF NOT EXISTS by_use ON embeddings (used)"
SELECT_ENTRY = "SELECT type, featureless, crc, x FROM embeddings WHERE key = ?"
INSERT_ENTRY = """INSERT OR REPLACE INTO embeddings
    VALUES (:key, :used, :dtype, :blank_or_noise, :checksum, :x)"""
MARK_USED = "UPDATE embeddings SET used = ? WHERE key = ?"
SELECT_BYTES_IN_USE = """SELECT (page_count - freelist_count) * page_size
    FROM pragma_page_count, pragma_freelist_count, pragma_page_size"""
DELETE_OLDEST = """DELETE FROM embeddings
    WHERE key IN (SELECT key FROM embeddings ORDER BY used LIMIT ?)"""


class _Entry(NamedTuple):
    """The embedding of one sample."""

    x: Array  # its features, followed by those of any layers
    blank_or_noise: int
    problem: str = ""
    caveat: str = ""


def cache_file() -> Path:
    """Return the path of the cache. The environment variable NUSA_CACHE sets its folder."""
    folder = os.environ.get("NUSA_CACHE") or user_cache_path("nusa", appauthor=False)
    return Path(folder, "embeddings.sqlite")


def embed_cached(
    embedder: Embedder, items: Sequence[Any], logger: ProgressLogger
) -> tuple[Embedded, str]:
    """Embed the items that the cache lacks, and return the embeddings of all.

    Returns
    -------
    embedded : Embedded
        A row for each item. Identical items get identical rows.
    content_hash : str
        A hash of the embedder and the items. Unlike the rows, it does not depend on rounding.
    """
    identity = embedder.identity().encode()
    hashes = [hashlib.sha256(identity + embedder.content(item)).digest() for item in items]
    # The header has all of the preprocessing, also what a fingerprint must not depend on.
    header_hash = hashlib.sha256(json.dumps(embedder.header, sort_keys=True).encode()).digest()
    keys = [hashlib.sha256(header_hash + item_hash).digest() for item_hash in hashes]
    item_by_key = dict(zip(keys, items, strict=True))
    entries = _read_entries(item_by_key)
    missing = {key: item for key, item in item_by_key.items() if key not in entries}
    if missing:
        logger.info(f"Embedding {len(missing):,} sample(s); {len(entries):,} are in the cache.")
        entries |= _embed_and_store(embedder, missing, logger.progress("Embedding"))
    rows = [entries[key] for key in keys]
    widths = embedder.header.get("layers", {})
    all_columns = np.stack([entry.x for entry in rows])
    n_features = all_columns.shape[1] - sum(widths.values())
    x, *layers = np.hsplit(all_columns, np.cumsum([n_features, *widths.values()])[:-1])
    embedded = Embedded(
        x=x,
        layers=dict(zip(widths, layers, strict=True)),
        blank_or_noise=np.array([entry.blank_or_noise for entry in rows], np.uint8),
        problems={row: entry.problem for row, entry in enumerate(rows) if entry.problem},
        caveats={row: entry.caveat for row, entry in enumerate(rows) if entry.caveat},
    )
    return embedded, hashlib.sha256(b"".join(hashes)).hexdigest()


def _embed_and_store(
    embedder: Embedder, item_by_key: Mapping[bytes, Any], progress: ProgressCallback
) -> dict[bytes, _Entry]:
    keys = list(item_by_key)
    entries: dict[bytes, _Entry] = {}

    def batch_progress(done_in_batch: int, _batch_size: int | None) -> None:
        progress(len(entries) + done_in_batch, len(keys))

    for start in range(0, len(keys), COMMIT_BATCH_SIZE):
        batch_keys = keys[start : start + COMMIT_BATCH_SIZE]
        embedded = embedder.embed([item_by_key[key] for key in batch_keys], batch_progress)
        batch = {key: _entry_of(embedded, row) for row, key in enumerate(batch_keys)}
        _write_entries(
            {key: entry for key, entry in batch.items() if not (entry.problem or entry.caveat)}
        )
        entries |= batch
    return entries


def _entry_of(embedded: Embedded, row: int) -> _Entry:
    return _Entry(
        x=np.concatenate([matrix[row] for matrix in (embedded.x, *embedded.layers.values())]),
        blank_or_noise=int(embedded.blank_or_noise[row]),
        problem=embedded.problems.get(row, ""),
        caveat=embedded.caveats.get(row, ""),
    )


def _connect() -> sqlite3.Connection:
    path = cache_file()
    # Only the owner may read it: an embedding reveals much about its text or image.
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    path.touch(mode=0o600)
    db = sqlite3.connect(path, timeout=LOCK_TIMEOUT_SECONDS)
    db.execute(CREATE_TABLE)
    db.execute(CREATE_INDEX)
    return db


def _read_entries(keys: Iterable[bytes]) -> dict[bytes, _Entry]:
    """Return the intact entries for these keys, and mark them as recently used."""
    entries = {}
    with suppress(sqlite3.Error, OSError), closing(_connect()) as db, db:
        for key in keys:
            for dtype, flag, checksum, x in db.execute(SELECT_ENTRY, [key]):
                if checksum == crc32_of_fields([key, dtype, flag, x]):
                    entries[key] = _Entry(x=np.frombuffer(x, dtype), blank_or_noise=flag)
        now = time.time()
        db.executemany(MARK_USED, ((now, key) for key in entries))
    return entries


def _write_entries(entries: Mapping[bytes, _Entry]) -> None:
    with suppress(sqlite3.Error, OSError), closing(_connect()) as db, db:
        db.executemany(INSERT_ENTRY, (_as_record(key, entry) for key, entry in entries.items()))
        _evict_oldest(db)


def _as_record(key: bytes, entry: _Entry) -> dict[str, object]:
    dtype = entry.x.dtype.str
    x = entry.x.tobytes()
    return {
        "key": key,
        "used": time.time(),
        "dtype": dtype,
        "blank_or_noise": entry.blank_or_noise,
        "checksum": crc32_of_fields([key, dtype, entry.blank_or_noise, x]),
        "x": x,
    }


def _evict_oldest(db: sqlite3.Connection) -> None:
    """Delete the least recently used entries until the cache fits into `MAX_BYTES`."""
    while db.execute(SELECT_BYTES_IN_USE).fetchone()[0] > MAX_BYTES:
        n_deleted = db.execute(DELETE_OLDEST, [EVICTION_BATCH_SIZE]).rowcount
        if n_deleted == 0:
            break
