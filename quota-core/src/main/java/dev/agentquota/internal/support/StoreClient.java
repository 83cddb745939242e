package dev.agentquota.internal.support;

import dev.agentquota.store.AcquireResult;
import dev.agentquota.store.Claim;
import dev.agentquota.store.ClaimItem;
import dev.agentquota.store.Denial;
import dev.agentquota.store.Grant;
import dev.agentquota.store.QuotaStore;
import dev.agentquota.store.UnknownOutcomeException;
import java.util.List;
import java.util.Objects;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionException;

/** Wraps the store for admission. Store exceptions are converted to denials, so that no caller waits forever. */
public final class StoreClient {
    private static final Denial UNAVAILABLE = Denial.of(Denial.Kind.UNAVAILABLE, 0);

    private final QuotaStore store;

    public StoreClient(QuotaStore store) {
        this.store = store;
    }

    public boolean isSynchronous() {
        return store.isSynchronous();
    }

    public boolean mayBlock(Claim claim) {
        return store.mayBlockOnDisk(claim);
    }

    /** Returns the denial that {@code claim} would get now, if the store can determine it. The future never fails. */
    public CompletableFuture<Optional<Denial>> checkClaim(Claim claim) {
        return claim.size() == 0
                ? CompletableFuture.completedFuture(Optional.empty())
                : CompletableFuture.completedFuture(claim)
                        .thenCompose(store::checkClaim)
                        .exceptionally(error -> Optional.empty());
    }

    public double[] peekUsage(ClaimItem item) {
        return store.getCachedUsage(item);
    }

    public AcquireResult tryAcquire(Claim claim) {
        try {
            return claim.size() == 0 ? Grant.NO_OP : store.tryAcquire(claim);
        } catch (RuntimeException e) {
            return toUnavailableResult(e).get(0);
        }
    }

    public CompletableFuture<AcquireResult> acquireAsync(Claim claim) {
        return claim.size() == 0
                ? CompletableFuture.completedFuture(Grant.NO_OP)
                : acquireBatch(List.of(claim)).thenApply(results -> results.get(0));
    }

    /** The future never fails. */
    public CompletableFuture<List<AcquireResult>> acquireBatch(List<Claim> claims) {
        try {
            return store.acquireBatch(claims).exceptionally(StoreClient::toUnavailableResult);
        } catch (RuntimeException | Error e) {
            return CompletableFuture.completedFuture(toUnavailableResult(e));
        }
    }

    private static List<AcquireResult> toUnavailableResult(Throwable error) {
        EngineLog.warn("The quota store failed", error);
        return List.of(UNAVAILABLE);
    }

    /** Blocks until a store write completes. */
    public static <T> T awaitWrite(CompletableFuture<T> write) {
        try {
            return write.join();
        } catch (CompletionException e) {
            if (e.getCause() instanceof UnknownOutcomeException unknown) {
                throw unknown;
            }
            throw new IllegalStateException(
                    "The quota store cannot be reached, so nothing was changed: "
                            + Objects.requireNonNullElse(e.getCause(), e).getMessage(),
                    e);
        }
    }
}
