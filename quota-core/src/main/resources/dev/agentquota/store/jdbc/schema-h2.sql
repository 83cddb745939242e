-- Agent Quota's tables, format 1, for H2 2.2 or later.
-- For another table-prefix, replace the prefix of each name. This script is idempotent.

-- The versions of the storage format and of the shared entries.
CREATE TABLE IF NOT EXISTS agent_quota_meta (
    name VARCHAR(32) NOT NULL,
    version BIGINT NOT NULL,
    PRIMARY KEY (name)
);

-- Limiter state: one row per key in use and per quota total. Times are microseconds since the epoch.
CREATE TABLE IF NOT EXISTS agent_quota_usage (
    id BINARY(16) NOT NULL,
    quota_id BINARY(16) NOT NULL,
    quota VARCHAR_CASESENSITIVE NOT NULL,
    quota_key VARCHAR_CASESENSITIVE NOT NULL,
    tier_id BINARY(16),
    tier VARCHAR_CASESENSITIVE NOT NULL,
    fresh_at BIGINT NOT NULL,
    keep_until BIGINT NOT NULL,
    state VARBINARY NOT NULL,
    waiters VARBINARY NOT NULL,
    PRIMARY KEY (id)
);
CREATE INDEX IF NOT EXISTS agent_quota_usage_by_quota ON agent_quota_usage (quota_id);
CREATE INDEX IF NOT EXISTS agent_quota_usage_by_keep ON agent_quota_usage (keep_until);

-- The number of key rows per tier in the usage table, for max-keys.
CREATE TABLE IF NOT EXISTS agent_quota_tiers (
    id BINARY(16) NOT NULL,
    key_count BIGINT NOT NULL,
    PRIMARY KEY (id)
);

-- The id of every credit, retained permanently for deduplication.
CREATE TABLE IF NOT EXISTS agent_quota_credits (
    id BINARY(16) NOT NULL,
    quota VARCHAR_CASESENSITIVE NOT NULL,
    credit_id VARCHAR_CASESENSITIVE NOT NULL,
    fingerprint VARCHAR_CASESENSITIVE NOT NULL,
    written BIGINT NOT NULL,
    PRIMARY KEY (id)
);

-- Daily ledger totals. Day 0 is 1970-01-01.
CREATE TABLE IF NOT EXISTS agent_quota_ledger (
    epoch_day BIGINT NOT NULL,
    quota_id BINARY(16) NOT NULL,
    id BINARY(16) NOT NULL,
    key_id BINARY(16) NOT NULL,
    quota VARCHAR_CASESENSITIVE NOT NULL,
    quota_key VARCHAR_CASESENSITIVE NOT NULL,
    agent VARCHAR_CASESENSITIVE NOT NULL,
    model VARCHAR_CASESENSITIVE NOT NULL,
    unit VARCHAR_CASESENSITIVE NOT NULL,
    amount DECIMAL(38, 9) NOT NULL,
    PRIMARY KEY (epoch_day, quota_id, id)
);
CREATE INDEX IF NOT EXISTS agent_quota_ledger_by_key ON agent_quota_ledger (key_id, epoch_day);

-- Shared entries: overrides, pauses and backoffs.
CREATE TABLE IF NOT EXISTS agent_quota_notices (
    id BINARY(16) NOT NULL,
    quota VARCHAR_CASESENSITIVE NOT NULL,
    name VARCHAR_CASESENSITIVE NOT NULL,
    written BIGINT NOT NULL,
    keep_until BIGINT NOT NULL,
    entries VARCHAR_CASESENSITIVE NOT NULL,
    PRIMARY KEY (id)
);
CREATE INDEX IF NOT EXISTS agent_quota_notices_by_keep ON agent_quota_notices (keep_until);

-- Cluster membership: one row per running node.
CREATE TABLE IF NOT EXISTS agent_quota_nodes (
    id BINARY(16) NOT NULL,
    node BIGINT NOT NULL,
    keep_until BIGINT NOT NULL,
    PRIMARY KEY (id)
);

-- The sequence number of each node's last batch, so that a batch whose reply was lost is not executed twice.
CREATE TABLE IF NOT EXISTS agent_quota_batches (
    id BINARY(16) NOT NULL,
    last_batch BIGINT NOT NULL,
    keep_until BIGINT NOT NULL,
    PRIMARY KEY (id)
);

-- Undelivered messages between nodes.
CREATE TABLE IF NOT EXISTS agent_quota_signals (
    id BINARY(16) NOT NULL,
    node BIGINT NOT NULL,
    kind VARCHAR(32) NOT NULL,
    quota VARCHAR_CASESENSITIVE NOT NULL,
    quota_key VARCHAR_CASESENSITIVE NOT NULL,
    keep_until BIGINT NOT NULL,
    PRIMARY KEY (id)
);
CREATE INDEX IF NOT EXISTS agent_quota_signals_by_node ON agent_quota_signals (node);
