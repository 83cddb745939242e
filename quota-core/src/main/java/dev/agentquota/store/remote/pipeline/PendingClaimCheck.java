package dev.agentquota.store.remote.pipeline;

import dev.agentquota.store.Claim;
import dev.agentquota.store.Denial;
import dev.agentquota.store.StoreHost;
import dev.agentquota.store.remote.protocol.OperationResult;
import dev.agentquota.store.remote.protocol.StoreOperation;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;
import org.jspecify.annotations.Nullable;

/** Checks whether a claim has capacity, without charging it. Reports no denial while the store is unavailable. */
public final class PendingClaimCheck implements PendingWork {
    public final CompletableFuture<Optional<Denial>> result = new CompletableFuture<>();
    private final Claim claim;
    private @Nullable Denial denial;

    public PendingClaimCheck(Claim claim) {
        this.claim = claim;
    }

    @Override
    public void addOperations(PendingBatch batch) {
        batch.addOperation(new StoreOperation.Check(claim));
    }

    @Override
    public void readResults(ReplyReader reply) {
        denial = reply.readNext() instanceof OperationResult.NoCapacity noCapacity
                ? PendingAcquisition.createDenial(claim, noCapacity, 0, reply)
                : null;
    }

    @Override
    public void complete(StoreHost host) {
        result.complete(Optional.ofNullable(denial));
    }
}
