package dev.agentquota.store;

import java.util.List;

/**
 * A page of records. It has fewer than the query's limit only if no further record matches now.
 *
 * @param nextCursor continues after the last record that was examined. An empty page has one too, for polling.
 */
public record RecordPage(List<StoredRecord> records, String nextCursor) {}
