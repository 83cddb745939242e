package dev.agentquota;

import java.util.ArrayDeque;
import java.util.Queue;
import java.util.concurrent.CompletableFuture;
import org.jetbrains.lincheck.datastructures.IntGen;
import org.jetbrains.lincheck.datastructures.ModelCheckingOptions;
import org.jetbrains.lincheck.datastructures.Operation;
import org.jetbrains.lincheck.datastructures.Param;
import org.jetbrains.lincheck.datastructures.Validate;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;

/** Explores the interleavings of admission and release. */
@Tag("integration")
class LinearizabilityTest {
    private static final QuotaRequest REQUEST = QuotaRequest.of("q");

    /** Two keys that share a total. */
    @Param(name = "key", gen = IntGen.class, conf = "0:1")
    public static final class AdmissionOperations {
        private final Quotas quotas = Quotas.builder()
                .timeSource(new ManualTimeSource())
                .quota("q", q -> q.totalRate("4/h").totalConcurrency(2).perKeyRate("3/h"))
                .build();
        private final Queue<Permit> openPermits = new ArrayDeque<>();

        @Operation
        public boolean acquirePermit(@Param(name = "key") int key) {
            return quotas.tryAcquire(REQUEST.key("k" + key)).admitted();
        }

        /** One thread both acquires and releases these permits, so {@code openPermits} needs no lock. */
        @Operation(nonParallelGroup = "holder")
        public boolean acquireReleasablePermit(@Param(name = "key") int key) {
            Attempt attempt = quotas.tryAcquire(REQUEST.key("k" + key));
            return attempt.admitted() && openPermits.add(attempt.permit());
        }

        @Operation(nonParallelGroup = "holder")
        public void releasePermit() {
            if (!openPermits.isEmpty()) {
                openPermits.remove().close();
            }
        }
    }

    @Test
    void admissionAndReleaseAreLinearizable() {
        new ModelCheckingOptions()
                .iterations(6)
                .invocationsPerIteration(60)
                .actorsBefore(1)
                .actorsPerThread(2)
                .actorsAfter(2)
                .check(AdmissionOperations.class);
    }

    /** Builds the quotas outside the operations, where Lincheck would track each of their many objects. */
    public static final class HandoffOperations {
        private final Quotas quotas = Quotas.builder()
                .timeSource(new ManualTimeSource())
                .quota("q", q -> q.totalConcurrency(1))
                .build();
        private final Permit heldPermit = quotas.acquire(REQUEST);
        private CompletableFuture<Permit> waiter;

        @Operation(runOnce = true)
        public void releasePermit() {
            heldPermit.close();
        }

        @Operation(runOnce = true)
        public void submitWaiter() {
            waiter = quotas.acquireAsync(REQUEST);
        }

        @Validate
        public void assertOnlyWaiterGetsSlot() {
            if (!waiter.isDone() || quotas.tryAcquire(REQUEST).admitted()) {
                throw new AssertionError("Expected the released slot to be granted to the waiter only");
            }
        }
    }

    @Test
    void releaseRacingWithEnqueueLosesNoWakeUp() {
        new ModelCheckingOptions()
                .iterations(1)
                .invocationsPerIteration(200)
                .actorsBefore(0)
                .actorsPerThread(1)
                .actorsAfter(0)
                .minimizeFailedScenario(false)
                .check(HandoffOperations.class);
    }
}
