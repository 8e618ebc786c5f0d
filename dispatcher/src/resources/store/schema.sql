-- Version 1. A later version adds a file of changes; this one never changes.
-- Times are seconds since 1970. An outcome is its line of JSON.

-- One row for each log, job and resumable batch. Retention deletes these, and the rest follows.
CREATE TABLE record (
    key        INTEGER PRIMARY KEY AUTOINCREMENT,
    kind       INTEGER NOT NULL,  -- 0 log, 1 job, 2 resumable batch: the order of eviction
    name       TEXT    NOT NULL,
    workspace  TEXT    NOT NULL,  -- the working directory of the dispatcher that made it
    created_at INTEGER NOT NULL,
    touched_at INTEGER NOT NULL,  -- when it was last written or fetched
    fetched    INTEGER NOT NULL DEFAULT 0,
    UNIQUE (kind, name)
);
CREATE INDEX eviction_order ON record (fetched DESC, kind, touched_at);

CREATE TABLE log (
    record INTEGER PRIMARY KEY REFERENCES record ON DELETE CASCADE,
    stdout TEXT NOT NULL,
    stderr TEXT NOT NULL,
    result TEXT  -- one that was larger than max_result
);

CREATE TABLE job (
    record    INTEGER PRIMARY KEY REFERENCES record ON DELETE CASCADE,
    view      TEXT NOT NULL,  -- JSON: how its command asked for the outcomes to be printed
    ending    TEXT,           -- 'done' or 'cancelled'; NULL while it runs, and if its owner died
    exit_code INTEGER,
    error     TEXT            -- what its command would have said on stderr
);

CREATE TABLE job_task (
    record     INTEGER NOT NULL REFERENCES record ON DELETE CASCADE,
    position   INTEGER NOT NULL,
    id         TEXT    NOT NULL,
    changed_at INTEGER,  -- when it started, and then when it ended; NULL before
    outcome    TEXT,
    UNIQUE (record, position)
);

CREATE TABLE resume_task (
    record     INTEGER NOT NULL REFERENCES record ON DELETE CASCADE,
    digest     BLOB    NOT NULL,  -- of the task's name and content
    id         TEXT    NOT NULL,
    changed_at INTEGER NOT NULL,
    outcome    TEXT,              -- NULL from its start until it is known to have ended
    UNIQUE (record, digest)
);

PRAGMA application_id = 0x64737074;  -- "dspt"
