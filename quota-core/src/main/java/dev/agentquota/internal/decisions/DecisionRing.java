package dev.agentquota.internal.decisions;

import dev.agentquota.spi.LoggedDecision;
import java.util.ArrayDeque;
import java.util.Deque;
import java.util.List;

/** One key's latest decisions. */
final class DecisionRing {
    private static final int CAPACITY = 20;

    /** The order of the latest write among all keys. */
    record Recency(long epoch, long timeMicros) {}

    private final Deque<LoggedDecision> decisions = new ArrayDeque<>(1);
    private long epoch;

    DecisionRing(LoggedDecision decision, long epoch) {
        decisions.addFirst(decision);
        this.epoch = epoch;
    }

    synchronized void addDecision(LoggedDecision decision, long currentEpoch) {
        if (decisions.size() == CAPACITY) {
            decisions.removeLast();
        }
        decisions.addFirst(decision);
        epoch = currentEpoch;
    }

    synchronized Recency getRecency() {
        return new Recency(epoch, decisions.getFirst().timeMicros());
    }

    synchronized List<LoggedDecision> toList() {
        return List.copyOf(decisions);
    }
}
