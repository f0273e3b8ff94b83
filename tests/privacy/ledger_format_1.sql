-- A ledger in format 1. Every release must open it, so this file never changes.
PRAGMA application_id = 1296843856;
PRAGMA user_version = 1;
CREATE TABLE accounts (
    id TEXT PRIMARY KEY, parent TEXT REFERENCES accounts, name TEXT,
    total_epsilon TEXT NOT NULL, total_delta TEXT NOT NULL,
    left_epsilon TEXT NOT NULL, left_delta TEXT NOT NULL,
    spent_epsilon TEXT NOT NULL, spent_delta TEXT NOT NULL,
    UNIQUE (parent, name));
CREATE TABLE spends (
    account TEXT NOT NULL REFERENCES accounts, label TEXT NOT NULL,
    epsilon TEXT NOT NULL, delta TEXT NOT NULL,
    time TEXT NOT NULL DEFAULT CURRENT_TIMESTAMP);
INSERT INTO accounts VALUES
    ('root', NULL, NULL, '2', '1/1000000', '2/5', '1/4000000', '2/5', '0'),
    ('share', 'root', 'final', '3/2', '3/4000000', '6/5', '3/4000000', '3/10', '0');
INSERT INTO spends (account, label, epsilon, delta) VALUES
    ('root', 'DPMean', '1/10', '0'),
    ('share', 'DPScaler', '3/10', '0');
