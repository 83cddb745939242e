package dev.agentquota.internal.config;

import dev.agentquota.internal.support.StoreClient;
import dev.agentquota.limit.Limit;
import dev.agentquota.store.SharedEntry;
import dev.agentquota.store.SharedEntryStore;
import java.util.Map;
import java.util.Optional;

/**
 * The shared entry that exists from the first write of an import until after its last. While it does, every node refuses
 * what would read or change spend, so the next import can delete whatever an interrupted one has left.
 */
public record ImportMarker(QuotaCatalog catalog, SharedEntryStore entryStore) {

    /** The cause that a refusal or an error gives. */
    public static final String MESSAGE =
            "importState is running or was interrupted; if it was interrupted, run it again";

    /** The marker belongs to no quota, so it has a namespace of its own. */
    private static final String NAMESPACE = "@import";

    private static final String ENTRY_NAME = "@incomplete";

    /** Returns whether the marker is set, if it is among the changed entries. */
    static Optional<Boolean> findChange(Map<String, Map<String, SharedEntry>> entriesByQuota) {
        return Optional.ofNullable(
                        entriesByQuota.getOrDefault(NAMESPACE, Map.of()).get(ENTRY_NAME))
                .map(entry -> entry.getExpiryTime() >= Limit.FOREVER);
    }

    /** This node refuses calls first, because a write that fails may still be applied. */
    public void setMarker() {
        catalog.setImportIncomplete(true);
        StoreClient.awaitWrite(entryStore.putEntry(NAMESPACE, ENTRY_NAME, new SharedEntry("true", Limit.FOREVER)));
    }

    public void clearMarker() {
        StoreClient.awaitWrite(entryStore.putEntry(NAMESPACE, ENTRY_NAME, null));
        catalog.setImportIncomplete(false);
    }
}
