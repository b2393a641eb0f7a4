-- Format 1, which never changes. A NULL figure is unknown. Names end in their unit: seconds, joules or watts.
-- PostgreSQL gets the same tables, with its own names for the types.

-- One random id, so that records that wait on disk are delivered to the history that they are for.
CREATE TABLE identity (
    id TEXT PRIMARY KEY
) STRICT, WITHOUT ROWID;

CREATE TABLE runs (
    job TEXT NOT NULL,
    run INTEGER NOT NULL,
    id TEXT NOT NULL UNIQUE, -- random, so that a run delivered twice is stored once
    hardware TEXT NOT NULL,
    target TEXT NOT NULL,
    recurrence INTEGER NOT NULL,
    is_probe INTEGER NOT NULL,
    batch_size INTEGER NOT NULL,
    start_batch_size INTEGER NOT NULL,
    candidates TEXT NOT NULL, -- a JSON array
    seed INTEGER NOT NULL,
    max_epochs INTEGER NOT NULL,
    reason TEXT NOT NULL,
    started_at TEXT NOT NULL,
    eta REAL NOT NULL,
    max_slowdown REAL,
    top_power_w REAL,
    energy_source TEXT NOT NULL,
    outcome TEXT, -- NULL while it runs
    power_limit_w REAL,
    epochs INTEGER NOT NULL,
    time_s REAL NOT NULL,
    energy_j REAL,
    cost REAL,
    start_up_time_s REAL,
    start_up_energy_j REAL,
    epoch_time_s REAL,
    epoch_energy_j REAL,
    untuned_epoch_time_s REAL,
    untuned_epoch_energy_j REAL,
    samples INTEGER,
    is_sound INTEGER NOT NULL,
    found_limit_w REAL,
    warnings TEXT NOT NULL, -- their kinds, with spaces between
    PRIMARY KEY (job, run)
) STRICT, WITHOUT ROWID;

CREATE TABLE epochs (
    job TEXT NOT NULL,
    run INTEGER NOT NULL,
    epoch INTEGER NOT NULL,
    steps INTEGER NOT NULL,
    time_s REAL NOT NULL,
    energy_j REAL,
    steps_time_s REAL NOT NULL,
    steps_energy_j REAL,
    metric REAL,
    power_limit_w REAL,
    energy_source TEXT NOT NULL,
    device_energy_j TEXT NOT NULL, -- a JSON array
    data_wait_s REAL,
    PRIMARY KEY (job, run, epoch)
) STRICT, WITHOUT ROWID;

CREATE TABLE profiles (
    job TEXT NOT NULL,
    hardware TEXT NOT NULL,
    batch_size INTEGER NOT NULL,
    found_limit_w REAL NOT NULL, -- 0 where there is no limit
    generation INTEGER NOT NULL,
    pace_limit_w REAL,
    pace_sample_time_s REAL,
    pace_sample_energy_j REAL,
    PRIMARY KEY (job, hardware, batch_size, found_limit_w)
) STRICT, WITHOUT ROWID;

CREATE TABLE windows (
    job TEXT NOT NULL,
    run INTEGER NOT NULL,
    epoch INTEGER NOT NULL,
    first_step INTEGER NOT NULL,
    warmup_steps INTEGER NOT NULL,
    profile_steps INTEGER NOT NULL,
    power_limit_w REAL,
    time_s REAL NOT NULL,
    energy_j REAL,
    batch_size INTEGER NOT NULL,
    samples INTEGER NOT NULL,
    weight REAL NOT NULL,
    disturbance TEXT,
    energy_source TEXT NOT NULL,
    start_s REAL,
    generation INTEGER NOT NULL,
    PRIMARY KEY (job, run, epoch, first_step)
) STRICT, WITHOUT ROWID;

-- What each job last ran with, on each hardware and to each target.
CREATE TABLE settings (
    job TEXT NOT NULL,
    hardware TEXT NOT NULL,
    target TEXT NOT NULL,
    batch_sizes TEXT NOT NULL, -- a JSON array, or null for the default
    start INTEGER NOT NULL,
    samples INTEGER,
    max_epochs INTEGER NOT NULL,
    eta REAL NOT NULL,
    beta REAL NOT NULL,
    policy TEXT NOT NULL,
    seed INTEGER NOT NULL,
    has_prober INTEGER NOT NULL,
    PRIMARY KEY (job, hardware, target)
) STRICT, WITHOUT ROWID;
