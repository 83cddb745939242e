-- Agent Quota's tables, format 2, for MariaDB 10.6 or MySQL 8.0, or later.
-- For another table-prefix, replace the prefix of each name. This script only adds what is missing,
-- so it is also the upgrade from format 1.

-- The versions of the storage format and of the shared entries.
CREATE TABLE IF NOT EXISTS agent_quota_meta (
    name VARCHAR(32) NOT NULL,
    version BIGINT NOT NULL,
    PRIMARY KEY (name)
) ENGINE = InnoDB DEFAULT CHARACTER SET ascii COLLATE ascii_bin;

-- Limiter state: one row per key in use and per quota total. Times are microseconds since the epoch.
CREATE TABLE IF NOT EXISTS agent_quota_usage (
    id BINARY(16) NOT NULL,
    quota_id BINARY(16) NOT NULL,
    quota MEDIUMTEXT NOT NULL,
    quota_key MEDIUMTEXT NOT NULL,
    tier_id BINARY(16),
    tier MEDIUMTEXT NOT NULL,
    fresh_at BIGINT NOT NULL,
    keep_until BIGINT NOT NULL,
    state LONGBLOB NOT NULL,
    waiters LONGBLOB NOT NULL,
    PRIMARY KEY (id),
    INDEX by_quota (quota_id),
    INDEX by_keep (keep_until)
) ENGINE = InnoDB DEFAULT CHARACTER SET ascii COLLATE ascii_bin;

-- The number of key rows per tier in the usage table, for max-keys.
CREATE TABLE IF NOT EXISTS agent_quota_tiers (
    id BINARY(16) NOT NULL,
    key_count BIGINT NOT NULL,
    PRIMARY KEY (id)
) ENGINE = InnoDB DEFAULT CHARACTER SET ascii COLLATE ascii_bin;

-- Hashes of the id and content of every credit and correction, retained permanently for deduplication.
CREATE TABLE IF NOT EXISTS agent_quota_idempotency (
    id BINARY(16) NOT NULL,
    quota_id BINARY(16) NOT NULL,
    id_hash VARCHAR(32) NOT NULL,
    content_hash VARCHAR(32) NOT NULL,
    PRIMARY KEY (id)
) ENGINE = InnoDB DEFAULT CHARACTER SET ascii COLLATE ascii_bin;

-- The open reservations, and the tombstones of expired ones. An owner of -1 is none.
CREATE TABLE IF NOT EXISTS agent_quota_reservations (
    id BINARY(16) NOT NULL,
    is_open BIGINT NOT NULL,
    owner BIGINT NOT NULL,
    deadline BIGINT NOT NULL,
    response_id BINARY(16),
    body LONGBLOB NOT NULL,
    PRIMARY KEY (id),
    INDEX by_deadline (is_open, deadline),
    INDEX by_response (response_id)
) ENGINE = InnoDB DEFAULT CHARACTER SET ascii COLLATE ascii_bin;

-- The head of each quota's record log. Writers lock it, so that positions follow commit order.
CREATE TABLE IF NOT EXISTS agent_quota_logs (
    id BINARY(16) NOT NULL,
    quota MEDIUMTEXT NOT NULL,
    last_position BIGINT NOT NULL,
    trimmed_position BIGINT NOT NULL,
    record_count BIGINT NOT NULL,
    PRIMARY KEY (id)
) ENGINE = InnoDB DEFAULT CHARACTER SET ascii COLLATE ascii_bin;

-- Usage records.
CREATE TABLE IF NOT EXISTS agent_quota_records (
    quota_id BINARY(16) NOT NULL,
    log_position BIGINT NOT NULL,
    key_id BINARY(16) NOT NULL,
    quota_key MEDIUMTEXT NOT NULL,
    kind VARCHAR(32) NOT NULL,
    record_time BIGINT NOT NULL,
    body LONGBLOB NOT NULL,
    PRIMARY KEY (quota_id, log_position),
    INDEX by_key (key_id, log_position)
) ENGINE = InnoDB DEFAULT CHARACTER SET ascii COLLATE ascii_bin;

-- Daily totals, and monthly ones under their month's first day. Day 0 is 1970-01-01.
CREATE TABLE IF NOT EXISTS agent_quota_totals (
    quota_id BINARY(16) NOT NULL,
    monthly BIGINT NOT NULL,
    epoch_day BIGINT NOT NULL,
    id BINARY(16) NOT NULL,
    key_id BINARY(16) NOT NULL,
    quota_key MEDIUMTEXT NOT NULL,
    user_name MEDIUMTEXT NOT NULL,
    agent MEDIUMTEXT NOT NULL,
    model MEDIUMTEXT NOT NULL,
    tool MEDIUMTEXT NOT NULL,
    unit MEDIUMTEXT NOT NULL,
    amount DECIMAL(38, 9) NOT NULL,
    credit_paid DECIMAL(38, 9) NOT NULL,
    PRIMARY KEY (quota_id, monthly, epoch_day, id),
    INDEX by_key (key_id, monthly, epoch_day)
) ENGINE = InnoDB DEFAULT CHARACTER SET ascii COLLATE ascii_bin;

-- Increments of the daily totals, one row per batch and quota, until they are added to the table above.
CREATE TABLE IF NOT EXISTS agent_quota_pending_totals (
    quota_id BINARY(16) NOT NULL,
    log_position BIGINT NOT NULL,
    body LONGBLOB NOT NULL,
    PRIMARY KEY (quota_id, log_position)
) ENGINE = InnoDB DEFAULT CHARACTER SET ascii COLLATE ascii_bin;

-- Alerts that await delivery.
CREATE TABLE IF NOT EXISTS agent_quota_alerts (
    id BINARY(16) NOT NULL,
    leased_until BIGINT NOT NULL,
    keep_until BIGINT NOT NULL,
    body LONGBLOB NOT NULL,
    PRIMARY KEY (id),
    INDEX by_keep (keep_until)
) ENGINE = InnoDB DEFAULT CHARACTER SET ascii COLLATE ascii_bin;

-- Shared entries: overrides, pauses and backoffs.
CREATE TABLE IF NOT EXISTS agent_quota_notices (
    id BINARY(16) NOT NULL,
    quota MEDIUMTEXT NOT NULL,
    name MEDIUMTEXT NOT NULL,
    written BIGINT NOT NULL,
    keep_until BIGINT NOT NULL,
    entries MEDIUMTEXT NOT NULL,
    PRIMARY KEY (id),
    INDEX by_keep (keep_until)
) ENGINE = InnoDB DEFAULT CHARACTER SET ascii COLLATE ascii_bin;

-- Cluster membership: one row per running node.
CREATE TABLE IF NOT EXISTS agent_quota_nodes (
    id BINARY(16) NOT NULL,
    node BIGINT NOT NULL,
    keep_until BIGINT NOT NULL,
    PRIMARY KEY (id)
) ENGINE = InnoDB DEFAULT CHARACTER SET ascii COLLATE ascii_bin;

-- The sequence number of each node's last batch, so that a batch whose reply was lost is not executed twice.
CREATE TABLE IF NOT EXISTS agent_quota_batches (
    id BINARY(16) NOT NULL,
    last_batch BIGINT NOT NULL,
    keep_until BIGINT NOT NULL,
    PRIMARY KEY (id)
) ENGINE = InnoDB DEFAULT CHARACTER SET ascii COLLATE ascii_bin;

-- Undelivered messages between nodes.
CREATE TABLE IF NOT EXISTS agent_quota_signals (
    id BINARY(16) NOT NULL,
    node BIGINT NOT NULL,
    kind VARCHAR(32) NOT NULL,
    quota MEDIUMTEXT NOT NULL,
    quota_key MEDIUMTEXT NOT NULL,
    keep_until BIGINT NOT NULL,
    PRIMARY KEY (id),
    INDEX by_node (node)
) ENGINE = InnoDB DEFAULT CHARACTER SET ascii COLLATE ascii_bin;
