package dev.agentquota.everystore.ledger;

import dev.agentquota.Quotas;
import dev.agentquota.QuotasBuilder;
import dev.agentquota.store.file.FileStore;
import dev.agentquota.store.file.FileStoreCrash;
import java.nio.file.Path;
import java.time.Duration;
import java.time.Instant;
import java.util.UUID;

/** The local store or the file store. The node's clock is the store's. */
final class SingleNodeCluster extends SimulatedCluster {
    /** Null for the local store. */
    private final Path root;

    private Path directory;
    private FileStore store;
    private SimulatedTime.NodeClock clock;
    private Quotas node;
    private Duration storeClockError = Duration.ZERO;

    SingleNodeCluster(Path root) {
        this.root = root;
        directory = root == null ? null : root.resolve(UUID.randomUUID().toString());
        startNode();
    }

    private void startNode() {
        clock = time.createNodeClock(storeClockError);
        QuotasBuilder builder = Quotas.builder().timeSource(clock);
        if (isDurable()) {
            store = FileStore.in(directory);
            builder.store(store);
        }
        node = buildQuotas(builder, "deny");
    }

    @Override
    int getNodeCount() {
        return 1;
    }

    @Override
    Quotas getNode(int nodeIndex) {
        return node;
    }

    @Override
    Instant getStoreTime() {
        return time.getInstant().plus(storeClockError);
    }

    @Override
    boolean isDurable() {
        return root != null;
    }

    @Override
    void restartNode(int nodeIndex, boolean isKilled) {
        if (isKilled) {
            directory = FileStoreCrash.copyFiles(store, directory, root);
        }
        node.close();
        clock.shutDown();
        startNode();
    }

    /** The error lasts for three seconds, because a lasting one would be the store's time. */
    @Override
    void stepNodeClock(int nodeIndex, Duration error) {
        clock.wallClockError = storeClockError.plus(error);
        for (int second = 0; second < 3; second++) {
            advanceTime(Duration.ofSeconds(1));
            node.balance("q", null, "usd");
        }
        stepStoreClock(Duration.ZERO);
    }

    /** A backward step is corrected after a second. */
    @Override
    void stepStoreClock(Duration step) {
        clock.wallClockError = storeClockError.plus(step);
        advanceTime(Duration.ofSeconds(1));
        node.balance("q", null, "usd");
        storeClockError = step.isNegative() ? storeClockError : clock.wallClockError;
        clock.wallClockError = storeClockError;
        advanceTime(Duration.ofSeconds(1));
    }

    @Override
    void awaitQuiescence() {
        while (time.runDueTask()) {
            Thread.onSpinWait();
        }
    }

    @Override
    public void close() {
        node.close();
        super.close();
    }
}
