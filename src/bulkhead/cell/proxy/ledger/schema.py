"""The schema of the proxy's database: approvals, the audit log, and whether the agent is paused."""

MIGRATIONS = (
    """
    CREATE TABLE approvals (
        id TEXT PRIMARY KEY, kind TEXT NOT NULL, state TEXT NOT NULL, scope TEXT NOT NULL, digest TEXT NOT NULL,
        created REAL NOT NULL, expires REAL NOT NULL, details TEXT NOT NULL, body BLOB, shown TEXT,
        decided_by TEXT, outcome TEXT, status INTEGER
    );
    CREATE INDEX approvals_by_state ON approvals (state, expires);
    CREATE INDEX approvals_by_request ON approvals (scope, digest);
    CREATE TABLE audit (seq INTEGER PRIMARY KEY, entry TEXT NOT NULL, hash TEXT NOT NULL);
    CREATE TABLE flags (name TEXT PRIMARY KEY)
    """,
    # Bodies get a table of their own, so that a change of state does not rewrite them. The queries that use the
    # indexes are in audit_queries.py, and must spell each expression as it is spelled here.
    """
    CREATE TABLE bodies (approval TEXT PRIMARY KEY, body BLOB, shown TEXT);
    INSERT INTO bodies SELECT id, body, shown FROM approvals WHERE body IS NOT NULL;
    ALTER TABLE approvals DROP COLUMN body;
    ALTER TABLE approvals DROP COLUMN shown;
    CREATE INDEX audit_by_event ON audit (entry ->> 'event');
    CREATE INDEX audit_by_person ON audit (entry ->> 'person', entry ->> 'event');
    CREATE INDEX audit_by_decider ON audit (entry ->> 'by', entry ->> 'event') WHERE entry ->> 'by' IS NOT NULL;
    CREATE INDEX audit_by_thread ON audit (entry ->> 'thread', entry ->> 'event', entry ->> 'person')
        WHERE entry ->> 'thread' IS NOT NULL;
    CREATE INDEX audit_of_unasked_writes ON audit (entry ->> 'thread')
        WHERE entry ->> 'decision' = 'pass' AND entry ->> 'effect' != 'read'
    """,
    # Approvals get steps. An earlier approval has one, whose only key is its digest.
    """
    ALTER TABLE approvals ADD COLUMN decided TEXT;
    ALTER TABLE approvals ADD COLUMN ended TEXT;
    ALTER TABLE approvals ADD COLUMN stopped TEXT;
    ALTER TABLE approvals ADD COLUMN ended_by TEXT;
    CREATE INDEX approvals_by_undone ON approvals (details ->> 'undoes') WHERE details ->> 'undoes' IS NOT NULL;
    CREATE TABLE steps (
        approval TEXT NOT NULL, number INTEGER NOT NULL, details TEXT NOT NULL, state TEXT NOT NULL DEFAULT 'waiting',
        outcome TEXT, status INTEGER, sent TEXT, sent_as TEXT, PRIMARY KEY (approval, number)
    );
    CREATE TABLE step_keys (
        key TEXT NOT NULL, approval TEXT NOT NULL, number INTEGER NOT NULL, PRIMARY KEY (approval, number, key)
    );
    CREATE INDEX step_keys_by_key ON step_keys (key, approval);
    CREATE TABLE reversals (approval TEXT NOT NULL, step INTEGER NOT NULL, until REAL NOT NULL, requests TEXT NOT NULL);
    CREATE INDEX reversals_by_approval ON reversals (approval);
    CREATE INDEX reversals_by_age ON reversals (until);
    CREATE TRIGGER steps_go_with_their_approval AFTER DELETE ON approvals BEGIN
        DELETE FROM steps WHERE approval = old.id;
        DELETE FROM step_keys WHERE approval = old.id;
        DELETE FROM reversals WHERE approval = old.id;
    END;
    ALTER TABLE bodies RENAME TO old_bodies;
    CREATE TABLE bodies (
        approval TEXT NOT NULL, body BLOB, shown TEXT, step INTEGER NOT NULL, facts TEXT NOT NULL,
        PRIMARY KEY (approval, step)
    );
    INSERT INTO bodies SELECT approval, body, shown, 1, 'null' FROM old_bodies;
    DROP TABLE old_bodies;
    INSERT INTO step_keys SELECT digest, id, 1 FROM approvals;
    INSERT INTO steps (approval, number, details, state, outcome, status)
    SELECT
        id,
        1,
        json_set(
            json_remove(details, '$.person', '$.thread', '$.call', '$.turn', '$.command', '$.reason', '$.trace'),
            '$.no_undo',
            'An earlier version of Bulkhead asked for it, and kept no former values.'
        ),
        CASE
            WHEN state IN ('pending', 'approved') THEN 'waiting'
            WHEN state IN ('denied', 'expired', 'cancelled') OR (state = 'failed' AND status IS NULL) THEN 'skipped'
            ELSE state
        END,
        iif(status IS NOT NULL OR state = 'unknown', outcome, NULL),
        status
    FROM approvals
    """,
    "CREATE INDEX audit_by_approval ON audit (entry ->> 'approval') WHERE entry ->> 'approval' IS NOT NULL",
    # Each row has entries of the audit log that are not in its chain yet, one to a line.
    "CREATE TABLE audit_ahead (entries TEXT NOT NULL)",
)
