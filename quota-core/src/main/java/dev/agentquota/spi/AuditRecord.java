package dev.agentquota.spi;

import java.util.Map;

/**
 * A runtime change to a quota.
 *
 * @param type such as {@code QUOTA_OVERRIDE_SET}
 * @param details the quota name first, then the changed values
 */
public record AuditRecord(String type, String author, Map<String, String> details) {}
