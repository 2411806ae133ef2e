-- The one data directory that holds this catalog's locks and staged files.
CREATE TABLE data_directory (
    singleton   INTEGER PRIMARY KEY CHECK (singleton = 1),
    id          TEXT NOT NULL,
    open_count  BIGINT NOT NULL,
    fingerprint TEXT NOT NULL,
    path        TEXT NOT NULL
);

-- A catalog that is already in use has a data directory, whose ID is not known yet.
INSERT INTO data_directory SELECT 1, '', 0, '', '' WHERE EXISTS (SELECT 1 FROM databases);
