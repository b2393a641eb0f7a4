-- Format 3 is format 2 with this table, and with the columns that are declared `since(3)`.

-- What the training has logged. `number` counts from 1 within the run.
CREATE TABLE logs (
    job TEXT NOT NULL,
    run INTEGER NOT NULL,
    number INTEGER NOT NULL,
    epoch INTEGER NOT NULL,
    step INTEGER NOT NULL,
    time_s REAL NOT NULL,
    energy_j REAL,
    name TEXT NOT NULL,
    value REAL,
    PRIMARY KEY (job, run, number)
) STRICT, WITHOUT ROWID;
