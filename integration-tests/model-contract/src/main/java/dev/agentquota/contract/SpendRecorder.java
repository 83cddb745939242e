package dev.agentquota.contract;

import static org.awaitility.Awaitility.await;

import dev.agentquota.Caller;
import dev.agentquota.SpendEvent;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.TimeUnit;
import java.util.function.Consumer;

/** Records who was charged for the requests that the mock provider received, in tests of two concurrent tenants. */
public final class SpendRecorder implements Consumer<SpendEvent> {
    public static final List<String> TENANTS = List.of("acme", "beta");

    private final List<SpendEvent> events = new CopyOnWriteArrayList<>();
    private final MockProvider provider;

    public SpendRecorder(MockProvider provider) {
        this.provider = provider;
    }

    /** Runs {@code task} for both tenants at once, each in its scope on a platform thread. */
    public static void runForBothTenants(Runnable task) {
        CompletableFuture.allOf(TENANTS.stream()
                        .map(tenant -> CompletableFuture.runAsync(
                                Caller.tenant(tenant).wrapTask(task), ClientContract::runOnNewThread))
                        .toArray(CompletableFuture<?>[]::new))
                .orTimeout(ClientContract.TIMEOUT.toSeconds(), TimeUnit.SECONDS)
                .join();
    }

    @Override
    public void accept(SpendEvent event) {
        events.add(event);
    }

    /** Waits until every request has its event, then returns those of {@code tenant}. */
    public List<SpendEvent> awaitEvents(String tenant) {
        await().atMost(ClientContract.TIMEOUT)
                .pollInterval(Duration.ofMillis(5))
                .until(() -> events.size() == provider.getRequests().size());
        return events.stream().filter(event -> tenant.equals(event.tenant())).toList();
    }

    public void resetState() {
        provider.resetState();
        events.clear();
    }
}
