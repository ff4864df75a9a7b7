"""People and their API tokens. Only a token's digest is kept."""

import hashlib
import secrets

from bulkhead.store.database import Database
from bulkhead.wire.errors import BulkheadError
from bulkhead.wire.words import Json, Role, covers, new_id, timestamp

OWNER = "owner"

MIGRATIONS = (
    f"""
    CREATE TABLE people (name TEXT PRIMARY KEY, role TEXT NOT NULL, created TEXT NOT NULL);
    CREATE TABLE tokens (
        id TEXT PRIMARY KEY, digest TEXT NOT NULL UNIQUE, person TEXT NOT NULL, created TEXT NOT NULL
    );
    INSERT INTO people VALUES ('{OWNER}', 'admin', strftime('%Y-%m-%dT%H:%M:%fZ'))
    """,
)


def _digest(token: str) -> str:
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()


class People:
    def __init__(self, db: Database, local_token: str) -> None:
        """`local_token` is what the supervisor gives the owner's CLI. It lives as long as the supervisor."""
        self._db = db
        self._local = _digest(local_token)

    def new_token(self, person: str = OWNER) -> str:
        token = f"bh_{secrets.token_urlsafe(32)}"
        with self._db.transaction():
            self._db.execute("INSERT INTO tokens VALUES (?, ?, ?, ?)", new_id("k"), _digest(token), person, timestamp())
        return token

    def authorize(self, token: str, role: Role) -> Json:
        """Who holds `token`, provided that they have at least `role`."""
        if (digest := _digest(token)) == self._local:
            return {"name": OWNER, "role": "admin"}
        rows = self._db.execute("SELECT name, role FROM tokens JOIN people ON name = person WHERE digest = ?", digest)
        if not rows:
            raise BulkheadError("This API token is not known here. `bulkhead token` prints one.", "unauthenticated")
        if not covers(rows[0]["role"], role):
            raise BulkheadError(
                f"This needs the role {role}, and {rows[0]['name']} has {rows[0]['role']}.", "forbidden"
            )
        return dict(rows[0])
