-- Made by tests/journals/freeze.py. Never edit it: users hold journals like it.
PRAGMA journal_mode = wal;
PRAGMA application_id = 1263028785;
PRAGMA user_version = 1;
CREATE TABLE keeperhub_executions (
        scope TEXT NOT NULL, execution_id TEXT NOT NULL, task_id TEXT NOT NULL,
        PRIMARY KEY (scope, execution_id)) WITHOUT ROWID;
CREATE TABLE keeperhub_pins (
        scope TEXT NOT NULL, name TEXT NOT NULL, value TEXT NOT NULL,
        PRIMARY KEY (scope, name)) WITHOUT ROWID;
CREATE TABLE keeperhub_tasks (
        scope TEXT NOT NULL, task_id TEXT NOT NULL, state TEXT NOT NULL,
        at DOUBLE PRECISION NOT NULL, chain_id BIGINT NOT NULL, recipient TEXT NOT NULL,
        token TEXT NOT NULL, asset TEXT NOT NULL, amount TEXT NOT NULL, document TEXT NOT NULL,
        PRIMARY KEY (scope, task_id));
CREATE INDEX keeperhub_tasks_by_state ON keeperhub_tasks (scope, state, at);
