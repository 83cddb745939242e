package dev.agentquota.store.remote.protocol;

import dev.agentquota.store.Claim;
import dev.agentquota.store.usage.KeyId;
import java.util.HashSet;
import java.util.Set;
import java.util.function.Supplier;
import java.util.stream.IntStream;

/**
 * Determines which acquisitions in a batch are skipped. A denial terminates its sequence, so that no claim overtakes
 * another. The exception is a waiting claim denied by a per-key limit, which blocks only the claims for that key.
 */
public final class AcquireSequence {
    private final Set<KeyId> blockedKeys = new HashSet<>();
    private boolean isTerminated;

    /** Evaluates the batch's next acquisition, or returns {@link OperationResult#NOTHING} if it is skipped. */
    public OperationResult evaluateNext(StoreOperation.Acquire acquire, Supplier<OperationResult> evaluator) {
        Claim claim = acquire.claim();
        if (!acquire.continuesSequence()) {
            isTerminated = false;
            blockedKeys.clear();
        } else if (isTerminated
                || IntStream.range(0, claim.size()).anyMatch(i -> blockedKeys.contains(KeyId.of(claim.getItem(i))))) {
            return OperationResult.NOTHING;
        }
        OperationResult result = evaluator.get();
        if (result instanceof OperationResult.NoCapacity noCapacity
                && claim.getWaitingSince() != Claim.NOT_WAITING
                && claim.getItem(noCapacity.itemIndex()).key() != null) {
            blockedKeys.add(KeyId.of(claim.getItem(noCapacity.itemIndex())));
        } else {
            isTerminated = !(result instanceof OperationResult.Granted);
        }
        return result;
    }
}
