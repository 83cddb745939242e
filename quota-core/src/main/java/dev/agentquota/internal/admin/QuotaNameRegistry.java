package dev.agentquota.internal.admin;

import dev.agentquota.TimeSource;
import dev.agentquota.internal.support.Micros;
import dev.agentquota.store.QuotaStore;
import dev.agentquota.store.SharedEntry;
import java.time.Duration;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;
import java.util.function.UnaryOperator;

/** Records the owner of a dynamically defined quota name in the shared store. */
public record QuotaNameRegistry(QuotaStore store, TimeSource timeSource) {
    public CompletableFuture<Optional<String>> claimName(String quota, String owner, Duration ttl) {
        if (!store.isShared()) {
            return CompletableFuture.completedFuture(Optional.empty());
        }
        long now = timeSource.nowMicros();
        UnaryOperator<Optional<SharedEntry>> claimUpdate =
                previous -> previous.filter(existing -> existing.getExpiryTime() > now
                                && !existing.getLatestValue().equals(owner))
                        .or(() -> Optional.of(new SharedEntry(owner, now + Micros.of(ttl))));
        return store.getSharedEntryStore()
                .updateEntry(quota, "@owner", Optional.empty(), claimUpdate)
                .thenApply(previous -> claimUpdate.apply(previous).map(SharedEntry::getLatestValue));
    }
}
