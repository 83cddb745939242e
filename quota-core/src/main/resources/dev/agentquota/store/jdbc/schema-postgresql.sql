-- Agent Quota's tables, format 1, for PostgreSQL 12 or later.
-- For another table-prefix, replace the prefix of each name. This script is idempotent.

-- The versions of the storage format and of the shared entries.
CREATE TABLE IF NOT EXISTS agent_quota_meta (
    name VARCHAR(32) NOT NULL,
    version BIGINT NOT NULL,
    PRIMARY KEY (name)
);

-- Limiter state: one row per key in use and per quota total. Times are microseconds since the epoch.
CREATE TABLE IF NOT EXISTS agent_quota_usage (
    id BYTEA NOT NULL,
    quota_id BYTEA NOT NULL,
    quota TEXT COLLATE "C" NOT NULL,
    quota_key TEXT COLLATE "C" NOT NULL,
    tier_id BYTEA,
    tier TEXT COLLATE "C" NOT NULL,
    fresh_at BIGINT NOT NULL,
    keep_until BIGINT NOT NULL,
    state BYTEA NOT NULL,
    waiters BYTEA NOT NULL,
    PRIMARY KEY (id)
) WITH (fillfactor = 70);
CREATE INDEX IF NOT EXISTS agent_quota_usage_by_quota ON agent_quota_usage (quota_id);
CREATE INDEX IF NOT EXISTS agent_quota_usage_by_keep ON agent_quota_usage (keep_until);

-- The number of key rows per tier in the usage table, for max-keys.
CREATE TABLE IF NOT EXISTS agent_quota_tiers (
    id BYTEA NOT NULL,
    key_count BIGINT NOT NULL,
    PRIMARY KEY (id)
);

-- The id of every credit, retained permanently for deduplication.
CREATE TABLE IF NOT EXISTS agent_quota_credits (
    id BYTEA NOT NULL,
    quota TEXT COLLATE "C" NOT NULL,
    credit_id TEXT COLLATE "C" NOT NULL,
    fingerprint TEXT COLLATE "C" NOT NULL,
    written BIGINT NOT NULL,
    PRIMARY KEY (id)
);

-- Daily ledger totals. Day 0 is 1970-01-01.
CREATE TABLE IF NOT EXISTS agent_quota_ledger (
    epoch_day BIGINT NOT NULL,
    quota_id BYTEA NOT NULL,
    id BYTEA NOT NULL,
    key_id BYTEA NOT NULL,
    quota TEXT COLLATE "C" NOT NULL,
    quota_key TEXT COLLATE "C" NOT NULL,
    agent TEXT COLLATE "C" NOT NULL,
    model TEXT COLLATE "C" NOT NULL,
    unit TEXT COLLATE "C" NOT NULL,
    amount DECIMAL(38, 9) NOT NULL,
    PRIMARY KEY (epoch_day, quota_id, id)
) WITH (fillfactor = 90);
CREATE INDEX IF NOT EXISTS agent_quota_ledger_by_key ON agent_quota_ledger (key_id, epoch_day);

-- Shared entries: overrides, pauses and backoffs.
CREATE TABLE IF NOT EXISTS agent_quota_notices (
    id BYTEA NOT NULL,
    quota TEXT COLLATE "C" NOT NULL,
    name TEXT COLLATE "C" NOT NULL,
    written BIGINT NOT NULL,
    keep_until BIGINT NOT NULL,
    entries TEXT COLLATE "C" NOT NULL,
    PRIMARY KEY (id)
);
CREATE INDEX IF NOT EXISTS agent_quota_notices_by_keep ON agent_quota_notices (keep_until);

-- Cluster membership: one row per running node.
CREATE TABLE IF NOT EXISTS agent_quota_nodes (
    id BYTEA NOT NULL,
    node BIGINT NOT NULL,
    keep_until BIGINT NOT NULL,
    PRIMARY KEY (id)
);

-- The sequence number of each node's last batch, so that a batch whose reply was lost is not executed twice.
CREATE TABLE IF NOT EXISTS agent_quota_batches (
    id BYTEA NOT NULL,
    last_batch BIGINT NOT NULL,
    keep_until BIGINT NOT NULL,
    PRIMARY KEY (id)
);

-- Undelivered messages between nodes.
CREATE TABLE IF NOT EXISTS agent_quota_signals (
    id BYTEA NOT NULL,
    node BIGINT NOT NULL,
    kind VARCHAR(32) NOT NULL,
    quota TEXT COLLATE "C" NOT NULL,
    quota_key TEXT COLLATE "C" NOT NULL,
    keep_until BIGINT NOT NULL,
    PRIMARY KEY (id)
);
CREATE INDEX IF NOT EXISTS agent_quota_signals_by_node ON agent_quota_signals (node);
