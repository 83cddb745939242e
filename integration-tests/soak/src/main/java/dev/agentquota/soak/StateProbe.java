package dev.agentquota.soak;

import static java.util.Objects.requireNonNull;

import dev.agentquota.Attempt;
import dev.agentquota.Balance;
import dev.agentquota.Caller;
import dev.agentquota.Priority;
import dev.agentquota.QuotaRequest;
import dev.agentquota.Quotas;
import dev.agentquota.SpendBy;
import dev.agentquota.SpendRow;
import dev.agentquota.UsagePage;
import dev.agentquota.UsageQuery;
import dev.agentquota.UsageRecord;
import dev.agentquota.soak.SoakLogEntry.EventType;
import java.lang.management.ManagementFactory;
import java.lang.management.MemoryType;
import java.time.LocalDate;
import java.time.ZoneOffset;
import java.util.Objects;

/** Logs a node's heap, and the state of the store after the load has stopped. */
final class StateProbe {
    private static final int MAX_PROBED_SLOTS = 100;

    private final Quotas quotas;
    private final SoakLog eventLog;

    StateProbe(Quotas quotas, SoakLog eventLog) {
        this.quotas = quotas;
        this.eventLog = eventLog;
    }

    void logLiveHeap() {
        eventLog.writeEntry(EventType.HEAP, measureLiveHeap());
    }

    void logFinalState() {
        quotas.resetAdaptations(SoakSettings.LLM_QUOTA);
        eventLog.writeEntry(EventType.SLOTS, countAvailableSlots(0));
        logLedgerTotals();
        logRecords();
        SoakSettings.TENANTS.forEach(tenant -> logBalance(tenant, quotas.balance("budget", tenant, "usd")));
        logBalance(SoakSettings.ALL_TENANTS, quotas.balance("budget", null, "usd"));
    }

    private void logLedgerTotals() {
        LocalDate today = LocalDate.now(ZoneOffset.UTC);
        for (SpendRow row : quotas.spendReport("budget", today.minusDays(1), today, SpendBy.KEY)) {
            eventLog.writeEntry(EventType.LEDGER, requireNonNull(row.key()), SoakSettings.toNanoUsd(row.amount("usd")));
        }
    }

    private void logRecords() {
        UsageQuery query =
                UsageQuery.all().kind(UsageRecord.Kind.CALL, UsageRecord.Kind.EXPIRED, UsageRecord.Kind.ADJUSTMENT);
        for (UsagePage page = quotas.listUsage("budget", query);
                !page.records().isEmpty();
                page = quotas.listUsage("budget", query.after(page.nextCursor()))) {
            page.records().forEach(this::logRecord);
        }
    }

    private void logRecord(UsageRecord record) {
        String callId = Objects.toString(record.traceId(), CallRequest.NONE);
        eventLog.writeEntry(
                record.estimated() ? EventType.ESTIMATED_RECORD : EventType.RECORD,
                callId,
                SoakSettings.toNanoUsd(record.amount("usd")));
        eventLog.writeEntry(EventType.RECORD_OWNER, callId, record.key() + " " + record.run());
    }

    private void logBalance(String subject, Balance balance) {
        eventLog.writeEntry(EventType.SPENT, subject, SoakSettings.toNanoUsd(balance.spent()));
        eventLog.writeEntry(EventType.HELD, subject, SoakSettings.toNanoUsd(balance.held()));
        eventLog.writeEntry(EventType.CREDIT_BALANCE, subject, SoakSettings.toNanoUsd(balance.credit()));
    }

    /**
     * Acquires slots recursively until one is refused. The requests have zero cost, so only the concurrency limit can
     * refuse them.
     */
    private int countAvailableSlots(int heldCount) {
        QuotaRequest request = QuotaRequest.of("llm")
                .caller(Caller.agent("probe").withPriority(Priority.CRITICAL))
                .cost("requests", 0)
                .cost("tokens", 0);
        try (Attempt attempt = quotas.tryAcquire(request)) {
            return attempt.admitted() && heldCount < MAX_PROBED_SLOTS ? countAvailableSlots(heldCount + 1) : heldCount;
        }
    }

    private static long measureLiveHeap() {
        System.gc();
        return ManagementFactory.getMemoryPoolMXBeans().stream()
                .filter(pool -> pool.getType() == MemoryType.HEAP)
                .mapToLong(pool -> pool.getCollectionUsage().getUsed())
                .sum();
    }
}
