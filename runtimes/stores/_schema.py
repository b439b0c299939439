"""The tables of a SQL store.

The format is a promise. A change to it is one more step in `VERSIONS`, and a new store takes all.
"""

# Times are microseconds since 1970. States are spelled as in A2A 1.0, and bytes are UTF-8 JSON.
# A `worker` of '' is nobody. Entry and Webhook describe the other columns.
_VERSION_1 = """
CREATE TABLE a2a_schema (version INTEGER NOT NULL);
CREATE TABLE a2a_workers (id {text} PRIMARY KEY, expires BIGINT NOT NULL);
CREATE TABLE a2a_tasks (
    id {text} PRIMARY KEY,
    owner {text} NOT NULL,
    context_id {text} NOT NULL,
    state {text} NOT NULL,
    updated BIGINT NOT NULL,
    last_event BIGINT NOT NULL,
    worker {text} NOT NULL,
    has_webhooks BOOLEAN NOT NULL
);
CREATE INDEX a2a_tasks_by_owner ON a2a_tasks (owner, updated, id);
CREATE INDEX a2a_tasks_by_context ON a2a_tasks (owner, context_id, updated, id);
CREATE INDEX a2a_tasks_by_age ON a2a_tasks (updated);
CREATE INDEX a2a_tasks_running ON a2a_tasks (worker) WHERE worker <> '';
CREATE TABLE a2a_events (
    task_id {text} NOT NULL,
    number BIGINT NOT NULL,
    state {text},
    data {bytes} NOT NULL,
    message {bytes},
    PRIMARY KEY (task_id, number)
);
CREATE TABLE a2a_messages (message_key {text} PRIMARY KEY, task_id {text} NOT NULL);
CREATE INDEX a2a_messages_by_task ON a2a_messages (task_id);
CREATE TABLE a2a_webhooks (
    task_id {text} NOT NULL,
    id {text} NOT NULL,
    version {text} NOT NULL,
    config {bytes} NOT NULL,
    delivered BIGINT NOT NULL,
    target BIGINT NOT NULL,
    worker {text} NOT NULL,
    PRIMARY KEY (task_id, id)
);
CREATE INDEX a2a_webhooks_due ON a2a_webhooks (worker) WHERE delivered < target;
INSERT INTO a2a_schema VALUES (1)
"""
# It adds the agent's name, and claims to contexts that have no task yet. No row is rewritten.
_VERSION_2 = """
ALTER TABLE a2a_schema ADD COLUMN agent {bytes};
CREATE TABLE a2a_claims (
    context_id {text} PRIMARY KEY,
    owner {text} NOT NULL,
    made BIGINT NOT NULL
);
CREATE INDEX a2a_claims_by_age ON a2a_claims (made);
CREATE INDEX a2a_tasks_in_context ON a2a_tasks (context_id, updated);
UPDATE a2a_schema SET version = 2
"""
VERSIONS = (_VERSION_1, _VERSION_2)
