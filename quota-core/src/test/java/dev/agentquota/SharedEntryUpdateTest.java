package dev.agentquota;

import static org.assertj.core.api.Assertions.assertThat;

import dev.agentquota.QuotaExceededException.Reason;
import dev.agentquota.internal.call.InternalFieldAccess;
import dev.agentquota.limit.Limit;
import dev.agentquota.store.QuotaStore;
import dev.agentquota.store.SharedEntry;
import dev.agentquota.store.SharedEntryStore;
import dev.agentquota.store.StoreHost;
import dev.agentquota.store.local.LocalStore;
import java.lang.reflect.Proxy;
import java.time.Duration;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import org.junit.jupiter.api.Test;

/** Tests how a node applies the overrides and pauses that it receives from a shared store. */
class SharedEntryUpdateTest extends QuotaTestBase {
    private StoreHost host;
    private Runnable onWrite = () -> {};

    private void configureSharedStore(String... settings) {
        QuotaStore local = new LocalStore();
        QuotaStore store = (QuotaStore) Proxy.newProxyInstance(
                QuotaStore.class.getClassLoader(), new Class<?>[] {QuotaStore.class}, (proxy, method, arguments) -> {
                    if (method.getName().equals("open")) {
                        host = (StoreHost) arguments[0];
                    } else if (method.getReturnType() == SharedEntryStore.class) {
                        return (SharedEntryStore) (quota, name, knownEntry, change) -> {
                            onWrite.run();
                            return CompletableFuture.completedFuture(knownEntry);
                        };
                    }
                    return method.invoke(local, arguments);
                });
        configureQuotas(builder -> builder.store(store), settings);
    }

    private void deliverEntry(String name, SharedEntry entry) {
        host.onSharedEntries(Map.of("q", Map.of(name, entry)));
    }

    private void deliverPause() {
        deliverEntry("@backoff", new SharedEntry("429 10000000 1.0 0.7 0", timeSource.nowMicros() + 30_000_000));
    }

    @Test
    void writeDoesNotOverwriteNewerEntryReceivedDuringIt() {
        configureSharedStore("total.rate=10/min");
        onWrite = () -> {
            deliverEntry("total.rate", new SharedEntry("50/min", Limit.FOREVER));
            deliverEntry("total.rate", new SharedEntry("2/min", Limit.FOREVER));
        };
        quotas.set("q", "total.rate", "50/min");
        assertThat(exhaustLimit(REQUEST)).isEqualTo(2);
    }

    @Test
    void pauseDoesNotInvalidateCachedPlan() {
        configureSharedStore("total.rate=10/s", "backoff=true");
        QuotaRequest request = REQUEST.maxWait(Duration.ZERO);
        assertThat(tryCall(request)).isTrue();
        Object planBeforePause = InternalFieldAccess.getCachedPlan(request);
        deliverPause();
        assertThat(expectRefusal(request).reason()).isEqualTo(Reason.PAUSED);
        assertThat(InternalFieldAccess.getCachedPlan(request)).isSameAs(planBeforePause);
    }

    @Test
    void removingPauseWakesWaiters() {
        configureSharedStore("total.rate=10/s", "backoff=true");
        deliverPause();
        submitCall("waiter", REQUEST);
        assertThat(admittedCalls).isEmpty();
        deliverEntry("@backoff", SharedEntry.TOMBSTONE);
        assertThat(admittedCalls).containsExactly("waiter");
    }
}
