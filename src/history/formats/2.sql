-- Format 2 is format 1 with these indexes, and with the columns that are declared `since(2)`.
-- They let a run start without reading the job's whole history.

CREATE INDEX runs_in_progress ON runs (job, run) WHERE outcome IS NULL;
CREATE INDEX runs_by_recurrence ON runs (job, recurrence);
CREATE INDEX windows_by_profile ON windows (job, batch_size, generation, run);
