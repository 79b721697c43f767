-- Made by tests/journals/freeze.py. Never edit it: users hold journals like it.
CREATE TABLE keeperhub_executions (
    scope text NOT NULL COLLATE pg_catalog."C",
    execution_id text NOT NULL COLLATE pg_catalog."C",
    task_id text NOT NULL
);
CREATE TABLE keeperhub_pins (
    scope text NOT NULL COLLATE pg_catalog."C",
    name text NOT NULL COLLATE pg_catalog."C",
    value text NOT NULL
);
CREATE TABLE keeperhub_tasks (
    scope text NOT NULL COLLATE pg_catalog."C",
    task_id text NOT NULL COLLATE pg_catalog."C",
    state text NOT NULL,
    at double precision NOT NULL,
    chain_id bigint NOT NULL,
    recipient text NOT NULL,
    token text NOT NULL,
    asset text NOT NULL,
    amount text NOT NULL,
    document text NOT NULL
);
CREATE TABLE keeperhub_version (
    version integer NOT NULL
);
INSERT INTO keeperhub_version VALUES (1);
ALTER TABLE ONLY keeperhub_executions
    ADD CONSTRAINT keeperhub_executions_pkey PRIMARY KEY (scope, execution_id);
ALTER TABLE ONLY keeperhub_pins
    ADD CONSTRAINT keeperhub_pins_pkey PRIMARY KEY (scope, name);
ALTER TABLE ONLY keeperhub_tasks
    ADD CONSTRAINT keeperhub_tasks_pkey PRIMARY KEY (scope, task_id);
ALTER TABLE ONLY keeperhub_version
    ADD CONSTRAINT keeperhub_version_pkey PRIMARY KEY (version);
CREATE INDEX keeperhub_tasks_by_state ON keeperhub_tasks USING btree (scope, state, at);
