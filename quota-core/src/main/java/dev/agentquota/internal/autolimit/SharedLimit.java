package dev.agentquota.internal.autolimit;

import dev.agentquota.internal.support.EngineLog;
import dev.agentquota.internal.support.MessageText;
import dev.agentquota.store.QuotaStore;
import dev.agentquota.store.SharedEntry;
import java.util.Map;
import java.util.UUID;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicBoolean;
import org.jspecify.annotations.Nullable;

/** Exchanges the controller's state with other nodes through a shared entry. The latest write wins. */
final class SharedLimit {
    private static final String ENTRY_NAME = "@auto";
    private static final long TTL_MICROS = TimeUnit.HOURS.toMicros(1);

    record Decision(String unit, LimitController.State state) {}

    private final String quota;
    private final QuotaStore store;
    private final String writerId = UUID.randomUUID().toString();
    private final AtomicBoolean isWriting = new AtomicBoolean();
    private volatile boolean hasWarned;
    private String lastReceivedValue = "";

    SharedLimit(String quota, QuotaStore store) {
        this.quota = quota;
        this.store = store;
    }

    /** Skips the write while another is in flight, so that none pile up in an outage. The next decision replaces it. */
    @SuppressWarnings("FutureReturnValueIgnored") // both outcomes are handled
    void publishDecision(Decision decision, long now) {
        if (!store.isShared() || !isWriting.compareAndSet(false, true)) {
            return;
        }
        LimitController.State state = decision.state;
        String value = String.join(
                " ",
                writerId,
                decision.unit,
                Double.toString(state.limit()),
                Long.toString(state.baselineMicros()),
                Boolean.toString(state.isSlowStart()));
        store.getSharedEntryStore()
                .putEntry(quota, ENTRY_NAME, new SharedEntry(value, now + TTL_MICROS))
                .whenComplete((_, failure) -> {
                    if (failure != null && !hasWarned) {
                        EngineLog.warn(
                                "The adaptive limit of quota " + MessageText.quote(quota)
                                        + " could not be published and applies to this node only",
                                failure);
                    }
                    hasWarned = failure != null;
                    isWriting.set(false);
                });
    }

    static boolean hasEntry(Map<String, SharedEntry> entries) {
        return entries.containsKey(ENTRY_NAME);
    }

    /** Returns another node's decision the first time that it is in {@code entries}, and otherwise null. */
    synchronized @Nullable Decision readNewDecision(Map<String, SharedEntry> entries) {
        SharedEntry entry = entries.get(ENTRY_NAME);
        if (entry == null || entry.getLatestValue().equals(lastReceivedValue)) {
            return null;
        }
        lastReceivedValue = entry.getLatestValue();
        String[] fields = lastReceivedValue.split(" ", -1);
        return fields[0].equals(writerId)
                ? null
                : new Decision(
                        fields[1],
                        new LimitController.State(
                                Double.parseDouble(fields[2]),
                                Long.parseLong(fields[3]),
                                Boolean.parseBoolean(fields[4])));
    }
}
