package dev.agentquota.soak;

import dev.agentquota.soak.SoakLogEntry.EventType;
import java.util.List;
import java.util.Optional;
import java.util.stream.Stream;

/**
 * The log entries of one call, in timestamp order. {@code killedAt} and {@code terminatedAt} are when its node got
 * SIGKILL and SIGTERM, or {@link #NEVER}.
 */
record CallRecord(String id, List<SoakLogEntry> entries, long killedAt, long terminatedAt) {
    static final long NEVER = Long.MAX_VALUE;

    /** The assumed maximum delay between an admission and its log entry. */
    static final long MAX_LOG_DELAY_MILLIS = 500;

    /** Twice the store's timeout, to allow for a heavily loaded machine. */
    static final long WAIT_TOLERANCE_MILLIS = 2000;

    /** The maximum execution time of a method body, including class loading on a new node. */
    static final long MAX_EXECUTION_MILLIS = 30_000;

    List<SoakLogEntry> getEntries(EventType kind) {
        return entries.stream().filter(entry -> entry.type() == kind).toList();
    }

    long getTimestamp(EventType kind) {
        return findFirstEntry(kind).map(SoakLogEntry::timestamp).orElse(NEVER);
    }

    private Optional<SoakLogEntry> findFirstEntry(EventType kind) {
        return getEntries(kind).stream().findFirst();
    }

    CallRequest getRequest() {
        return CallRequest.parse(findFirstEntry(EventType.REQUEST).orElseThrow().detail());
    }

    /** Returns the amount that the provider billed for this call. */
    long getBilledAmount() {
        return getEntries(EventType.BILL).stream()
                .mapToLong(SoakLogEntry::getNumericDetail)
                .sum();
    }

    /** Returns the sum of the call's usage records. */
    long getRecordedAmount() {
        return Stream.of(EventType.RECORD, EventType.ESTIMATED_RECORD)
                .flatMap(type -> getEntries(type).stream())
                .mapToLong(SoakLogEntry::getNumericDetail)
                .sum();
    }

    /** Returns the time of the call's outcome or of its node's kill, whichever is earlier. */
    long getEndTime() {
        return Math.min(getTimestamp(EventType.OUTCOME), killedAt);
    }

    /** Returns whether the node stayed up long enough after the call's outcome to settle it. */
    boolean isSettlementGuaranteed() {
        return !getOutcome().isEmpty() && killedAt - getTimestamp(EventType.OUTCOME) > WAIT_TOLERANCE_MILLIS;
    }

    String getOutcome() {
        return findFirstEntry(EventType.OUTCOME).map(SoakLogEntry::detail).orElse("");
    }

    /** Returns by how much the wait exceeded {@code maxWaitMillis}. Killing the node also ends the wait. */
    long getWaitOverrunMillis() {
        return Math.min(getTimestamp(EventType.ADMIT), getEndTime())
                - getTimestamp(EventType.REQUEST)
                - getRequest().maxWaitMillis();
    }

    /**
     * Returns whether the call ended once, within its time limits, with an outcome consistent with whether its body
     * ran.
     */
    boolean hasValidOutcome() {
        int executionCount = getEntries(EventType.ADMIT).size();
        boolean isConsistent = switch (getOutcome()) {
            case "" -> killedAt != NEVER;
            case "done", "provider-429" -> executionCount == 1;
            case "cancelled" -> true;
            case "LIMIT", "TIMEOUT", "TOO_LARGE", "RUN_LIMIT", "PAUSED", "STORE_UNAVAILABLE" -> executionCount == 0;
            case "SHUTDOWN" -> executionCount == 0 && terminatedAt <= getTimestamp(EventType.OUTCOME);
            default -> false;
        };
        return isConsistent
                && executionCount <= 1
                && getEntries(EventType.OUTCOME).size() <= 1
                && getWaitOverrunMillis() <= WAIT_TOLERANCE_MILLIS
                && (executionCount == 0 || getEndTime() - getTimestamp(EventType.ADMIT) <= MAX_EXECUTION_MILLIS);
    }

    Optional<AdmittedCall> findAdmission() {
        return findFirstEntry(EventType.ADMIT)
                .map(admitEntry -> new AdmittedCall(
                        Math.max(getTimestamp(EventType.REQUEST), admitEntry.timestamp() - MAX_LOG_DELAY_MILLIS),
                        admitEntry.timestamp(),
                        Math.min(getTimestamp(EventType.RELEASE), killedAt),
                        findFirstEntry(EventType.RELEASE)
                                .filter(releaseEntry -> isSettlementGuaranteed())
                                .map(SoakLogEntry::getNumericDetail)
                                .orElse(0L)));
    }

    /**
     * A call that was admitted between {@code earliestDecisionAt} and {@code startedAt}, and held its slot at least
     * until {@code endedAt}.
     */
    record AdmittedCall(long earliestDecisionAt, long startedAt, long endedAt, long tokens) {}
}
