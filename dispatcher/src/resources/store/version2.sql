-- Version 2.

-- 1 if the record was made for a client that sees only such records, and only its workspace's.
ALTER TABLE record ADD COLUMN fenced INTEGER NOT NULL DEFAULT 0;

-- The last progress that a running task reported.
ALTER TABLE job_task ADD COLUMN doing TEXT;

-- The machine that a task runs on, if that is another.
ALTER TABLE job_task ADD COLUMN host TEXT;
