"""The SQLite file behind a budget. Amounts are stored as the text of exact fractions."""

import sqlite3
import uuid
from collections.abc import Iterator
from contextlib import closing, contextmanager
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple

APPLICATION_ID = 0x4D4C4450  # "MLDP"
# Every later release must open every earlier format.
FORMAT_VERSION = 1
LOCK_TIMEOUT_SECONDS = 60

# An account is a budget or a share of one. `left` is what it may still spend or set aside, and
# `spent` is what it and its shares have spent.
SCHEMA = (
    """CREATE TABLE accounts (
        id TEXT PRIMARY KEY, parent TEXT REFERENCES accounts, name TEXT,
        total_epsilon TEXT NOT NULL, total_delta TEXT NOT NULL,
        left_epsilon TEXT NOT NULL, left_delta TEXT NOT NULL,
        spent_epsilon TEXT NOT NULL, spent_delta TEXT NOT NULL,
        UNIQUE (parent, name))""",
    """CREATE TABLE spends (
        account TEXT NOT NULL REFERENCES accounts, label TEXT NOT NULL,
        epsilon TEXT NOT NULL, delta TEXT NOT NULL,
        time TEXT NOT NULL DEFAULT CURRENT_TIMESTAMP)""",
    f"PRAGMA application_id = {APPLICATION_ID}",
    f"PRAGMA user_version = {FORMAT_VERSION}",
)


class Amount(NamedTuple):
    epsilon: Fraction
    delta: Fraction

    def plus(self, other: "Amount", sign: int = 1) -> "Amount":
        return Amount(self.epsilon + sign * other.epsilon, self.delta + sign * other.delta)

    def __str__(self) -> str:
        return f"epsilon={float(self.epsilon)}, delta={float(self.delta)}"


NOTHING = Amount(Fraction(0), Fraction(0))


class Account(NamedTuple):
    id: str
    parent: str | None
    total: Amount
    left: Amount
    spent: Amount


class Ledger:
    """A ledger inside one transaction."""

    def __init__(self, connection: sqlite3.Connection, path: str) -> None:
        self._execute = connection.execute
        self._path = path

    def check_format(self, create: bool) -> None:
        (application,) = self._execute("PRAGMA application_id").fetchone()
        (version,) = self._execute("PRAGMA user_version").fetchone()
        if (
            create
            and not application
            and not self._execute("SELECT 1 FROM sqlite_master").fetchall()
        ):
            for statement in SCHEMA:
                self._execute(statement)
        elif application != APPLICATION_ID:
            raise OSError(f"{self._path} is not a privacy ledger.")
        elif version > FORMAT_VERSION:
            raise OSError(
                f"The privacy ledger {self._path} has format {version}, and this release of "
                f"sklearn_ml480 reads formats up to {FORMAT_VERSION}. Upgrade sklearn_ml480."
            )

    def account(self, account_id: str) -> Account:
        account = self._select("id = ?", account_id)
        if account is None:
            raise OSError(f"The privacy ledger {self._path} has been replaced by another one.")
        return account

    def root(self) -> Account | None:
        return self._select("parent IS NULL")

    def share(self, parent: str, name: str | None) -> Account | None:
        """Return the share of that name. No share is ever found under None."""
        return self._select("parent = ? AND name = ?", parent, name)

    def open_account(self, total: Amount, parent: str | None, name: str | None) -> Account:
        account = Account(uuid.uuid4().hex, parent, total, total, NOTHING)
        self._execute(
            "INSERT INTO accounts VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
            (account.id, parent, name, *map(str, (*total, *total, *NOTHING))),
        )
        return account

    def set_left(self, account_id: str, left: Amount) -> None:
        self._execute(
            "UPDATE accounts SET left_epsilon = ?, left_delta = ? WHERE id = ?",
            (*map(str, left), account_id),
        )

    def record(self, account_id: str, amount: Amount, label: str) -> None:
        """Log a spend, and add it to what the account and those above it have spent."""
        self._execute(
            "INSERT INTO spends (account, label, epsilon, delta) VALUES (?, ?, ?, ?)",
            (account_id, label, *map(str, amount)),
        )
        current: str | None = account_id
        while current is not None:
            account = self.account(current)
            self._execute(
                "UPDATE accounts SET spent_epsilon = ?, spent_delta = ? WHERE id = ?",
                (*map(str, account.spent.plus(amount)), current),
            )
            current = account.parent

    def _select(self, condition: str, *values: str | None) -> Account | None:
        row = self._execute(f"SELECT * FROM accounts WHERE {condition}", values).fetchone()
        if row is None:
            return None
        amounts = (Amount(Fraction(row[at]), Fraction(row[at + 1])) for at in (3, 5, 7))
        return Account(row[0], row[1], *amounts)


@contextmanager
def transaction(path: str, *, create: bool = False) -> Iterator[Ledger]:
    """Hold the ledger's write lock. What is done is on disk at the end, or not done at all.

    Each transaction has its own connection, so none is shared between threads or processes.
    """
    uri = f"{Path(path).absolute().as_uri()}?mode={'rwc' if create else 'rw'}"
    try:
        with closing(
            sqlite3.connect(uri, uri=True, timeout=LOCK_TIMEOUT_SECONDS, isolation_level=None)
        ) as connection:
            connection.execute("PRAGMA synchronous = EXTRA")
            connection.execute("BEGIN IMMEDIATE")
            ledger = Ledger(connection, path)
            ledger.check_format(create)
            yield ledger
            connection.execute("COMMIT")
    except sqlite3.Error as error:
        raise OSError(
            f"Cannot reach the privacy ledger {path}: {error}. Nothing is released without it. "
            "A budget made with no path lasts only as long as the original object; give "
            "PrivacyBudget a path in an existing folder to keep it."
        ) from error
