-- Made by freeze.py. Never edit it: users hold journals like it.
CREATE FUNCTION keeperhub_update_totals() RETURNS trigger
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $_$ BEGIN
        PERFORM set_config('search_path', quote_ident(TG_TABLE_SCHEMA) || ', pg_temp', true);
        CASE TG_OP
            WHEN 'INSERT' THEN INSERT INTO keeperhub_totals SELECT scope, width, CASE width WHEN 0 THEN 0 ELSE start / width END AS bucket,
                chain_id, token, asset, sum(tasks), sum(corrupt), sum(part_0)
            FROM (SELECT scope, state, floor(at / 8)::bigint * 8 AS start, chain_id, token, asset, sum(sign * 1) AS tasks, sum(sign * CASE WHEN amount ~ '^[0-9]+([.][0-9]{1,36}){0,1}$' THEN 0 ELSE 1 END) AS corrupt, sum(sign * CASE WHEN amount ~ '^[0-9]+([.][0-9]{1,36}){0,1}$' THEN trunc(amount::numeric * 1e36) ELSE 0 END) AS part_0
            FROM (SELECT 1 AS sign, scope, state, at, chain_id, token, asset, amount FROM new_rows) AS changes
            GROUP BY scope, state, start, chain_id, token, asset) AS narrowest, (SELECT 0 AS width UNION ALL SELECT 8 AS width UNION ALL SELECT 256 AS width UNION ALL SELECT 8192 AS width UNION ALL SELECT 262144 AS width) AS widths
            WHERE state = CASE width WHEN 0 THEN 'unresolved' ELSE 'paid' END
            GROUP BY scope, width, bucket, chain_id, token, asset HAVING sum(tasks) <> 0 OR sum(corrupt) <> 0 OR sum(part_0) <> 0 ORDER BY scope, width, bucket, chain_id, token, asset
            ON CONFLICT (scope, width, bucket, chain_id, token, asset) DO UPDATE SET tasks = keeperhub_totals.tasks + excluded.tasks, corrupt = keeperhub_totals.corrupt + excluded.corrupt, part_0 = keeperhub_totals.part_0 + excluded.part_0;
            WHEN 'UPDATE' THEN INSERT INTO keeperhub_totals SELECT scope, width, CASE width WHEN 0 THEN 0 ELSE start / width END AS bucket,
                chain_id, token, asset, sum(tasks), sum(corrupt), sum(part_0)
            FROM (SELECT scope, state, floor(at / 8)::bigint * 8 AS start, chain_id, token, asset, sum(sign * 1) AS tasks, sum(sign * CASE WHEN amount ~ '^[0-9]+([.][0-9]{1,36}){0,1}$' THEN 0 ELSE 1 END) AS corrupt, sum(sign * CASE WHEN amount ~ '^[0-9]+([.][0-9]{1,36}){0,1}$' THEN trunc(amount::numeric * 1e36) ELSE 0 END) AS part_0
            FROM (SELECT -1 AS sign, scope, state, at, chain_id, token, asset, amount FROM old_rows UNION ALL SELECT 1 AS sign, scope, state, at, chain_id, token, asset, amount FROM new_rows) AS changes
            GROUP BY scope, state, start, chain_id, token, asset) AS narrowest, (SELECT 0 AS width UNION ALL SELECT 8 AS width UNION ALL SELECT 256 AS width UNION ALL SELECT 8192 AS width UNION ALL SELECT 262144 AS width) AS widths
            WHERE state = CASE width WHEN 0 THEN 'unresolved' ELSE 'paid' END
            GROUP BY scope, width, bucket, chain_id, token, asset HAVING sum(tasks) <> 0 OR sum(corrupt) <> 0 OR sum(part_0) <> 0 ORDER BY scope, width, bucket, chain_id, token, asset
            ON CONFLICT (scope, width, bucket, chain_id, token, asset) DO UPDATE SET tasks = keeperhub_totals.tasks + excluded.tasks, corrupt = keeperhub_totals.corrupt + excluded.corrupt, part_0 = keeperhub_totals.part_0 + excluded.part_0;
            WHEN 'DELETE' THEN INSERT INTO keeperhub_totals SELECT scope, width, CASE width WHEN 0 THEN 0 ELSE start / width END AS bucket,
                chain_id, token, asset, sum(tasks), sum(corrupt), sum(part_0)
            FROM (SELECT scope, state, floor(at / 8)::bigint * 8 AS start, chain_id, token, asset, sum(sign * 1) AS tasks, sum(sign * CASE WHEN amount ~ '^[0-9]+([.][0-9]{1,36}){0,1}$' THEN 0 ELSE 1 END) AS corrupt, sum(sign * CASE WHEN amount ~ '^[0-9]+([.][0-9]{1,36}){0,1}$' THEN trunc(amount::numeric * 1e36) ELSE 0 END) AS part_0
            FROM (SELECT -1 AS sign, scope, state, at, chain_id, token, asset, amount FROM old_rows) AS changes
            GROUP BY scope, state, start, chain_id, token, asset) AS narrowest, (SELECT 0 AS width UNION ALL SELECT 8 AS width UNION ALL SELECT 256 AS width UNION ALL SELECT 8192 AS width UNION ALL SELECT 262144 AS width) AS widths
            WHERE state = CASE width WHEN 0 THEN 'unresolved' ELSE 'paid' END
            GROUP BY scope, width, bucket, chain_id, token, asset HAVING sum(tasks) <> 0 OR sum(corrupt) <> 0 OR sum(part_0) <> 0 ORDER BY scope, width, bucket, chain_id, token, asset
            ON CONFLICT (scope, width, bucket, chain_id, token, asset) DO UPDATE SET tasks = keeperhub_totals.tasks + excluded.tasks, corrupt = keeperhub_totals.corrupt + excluded.corrupt, part_0 = keeperhub_totals.part_0 + excluded.part_0;
        END CASE;
        RETURN NULL;
    END $_$;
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
CREATE TABLE keeperhub_totals (
    scope text NOT NULL,
    width integer NOT NULL,
    bucket bigint NOT NULL,
    chain_id bigint NOT NULL,
    token text NOT NULL,
    asset text NOT NULL,
    tasks numeric NOT NULL,
    corrupt numeric NOT NULL,
    part_0 numeric NOT NULL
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
ALTER TABLE ONLY keeperhub_totals
    ADD CONSTRAINT keeperhub_totals_pkey PRIMARY KEY (scope, width, bucket, chain_id, token, asset);
ALTER TABLE ONLY keeperhub_version
    ADD CONSTRAINT keeperhub_version_pkey PRIMARY KEY (version);
CREATE INDEX keeperhub_tasks_by_payment ON keeperhub_tasks USING btree (scope, recipient, amount, state, at);
CREATE INDEX keeperhub_tasks_by_recipient ON keeperhub_tasks USING btree (scope, recipient, state, at);
CREATE INDEX keeperhub_tasks_by_state ON keeperhub_tasks USING btree (scope, state, at);
CREATE TRIGGER keeperhub_totals_delete AFTER DELETE ON keeperhub_tasks REFERENCING OLD TABLE AS old_rows FOR EACH STATEMENT EXECUTE FUNCTION keeperhub_update_totals();
CREATE TRIGGER keeperhub_totals_insert AFTER INSERT ON keeperhub_tasks REFERENCING NEW TABLE AS new_rows FOR EACH STATEMENT EXECUTE FUNCTION keeperhub_update_totals();
CREATE TRIGGER keeperhub_totals_update AFTER UPDATE ON keeperhub_tasks REFERENCING OLD TABLE AS old_rows NEW TABLE AS new_rows FOR EACH STATEMENT EXECUTE FUNCTION keeperhub_update_totals();
