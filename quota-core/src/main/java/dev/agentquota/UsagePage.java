package dev.agentquota;

import java.util.List;

/**
 * A page of {@linkplain Quotas#listUsage usage records}. It has fewer records than the query's limit only if no further
 * record matches now.
 *
 * @param nextCursor continues {@linkplain UsageQuery#after after} this page. An empty page has one too, for polling.
 */
public record UsagePage(List<UsageRecord> records, String nextCursor) {}
