package dev.agentquota.soak;

import dev.agentquota.soak.SoakLogEntry.EventType;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.stream.Collectors;
import java.util.stream.Stream;

/** Checks budgets, credit, run limits and the ledger against the provider's bill. */
final class BillingChecks {
    /** A tenant that spends less than this fraction of its budget or credit was wrongly refused. */
    private static final double MIN_SPENT_FRACTION = 0.8;

    private final SoakHistory history;

    BillingChecks(SoakHistory history) {
        this.history = history;
    }

    List<CheckResult> runChecks() {
        return List.of(
                checkBudget(),
                checkCredit(),
                checkRunLimits(),
                checkLedger(),
                checkBalances(),
                checkAttribution(),
                checkHolds());
    }

    private CheckResult checkBudget() {
        long billedAmount = sumBilled(getTenantCalls(SoakSettings.TRIAL_TENANT));
        return CheckResult.of(
                "Budget",
                billedAmount <= SoakSettings.TRIAL_BUDGET + SoakSettings.MAX_EXCESS
                        && hasSpentMinimum(SoakSettings.TRIAL_TENANT, SoakSettings.TRIAL_BUDGET),
                "billed %s of %s",
                SoakSettings.formatUsd(billedAmount),
                SoakSettings.formatUsd(SoakSettings.TRIAL_BUDGET));
    }

    /** Checks that the billed total never exceeds the credit added up to that time. */
    private CheckResult checkCredit() {
        List<SoakLogEntry> credits = history.getEntries(EventType.CREDIT);
        long totalCredit =
                credits.stream().mapToLong(SoakLogEntry::getNumericDetail).sum();
        Stream<SoakLogEntry> bills = getTenantCalls(SoakSettings.PREPAID_TENANT).stream()
                .flatMap(call -> call.getEntries(EventType.BILL).stream());
        long overdraft = 0;
        long maxOverdraft = 0;
        for (SoakLogEntry entry : Stream.concat(credits.stream(), bills)
                .sorted(Comparator.comparingLong(SoakLogEntry::timestamp))
                .toList()) {
            overdraft += entry.type() == EventType.BILL ? entry.getNumericDetail() : -entry.getNumericDetail();
            maxOverdraft = Math.max(maxOverdraft, overdraft);
        }
        return CheckResult.of(
                "Credit",
                totalCredit > 0
                        && maxOverdraft <= SoakSettings.MAX_EXCESS
                        && hasSpentMinimum(SoakSettings.PREPAID_TENANT, totalCredit),
                "billed %s of %s, given in %d credits that were each sent twice; overdrawn by %s at most",
                SoakSettings.formatUsd(totalCredit + overdraft),
                SoakSettings.formatUsd(totalCredit),
                credits.size(),
                SoakSettings.formatUsd(maxOverdraft));
    }

    /** Counts the estimate of a call that was charged one, which may exceed its bill. */
    private boolean hasSpentMinimum(String tenant, long availableAmount) {
        return getTenantCalls(tenant).stream()
                        .mapToLong(call -> Math.max(call.getBilledAmount(), call.getRecordedAmount()))
                        .sum()
                >= MIN_SPENT_FRACTION * availableAmount;
    }

    /** Ignores runs that started before the last data loss, which erased their usage. */
    private CheckResult checkRunLimits() {
        SoakHistory.Interval dataLoss = history.getLastDataLoss();
        List<List<CallRecord>> runs = history
                .getCalls(request -> !request.runId().equals(CallRequest.NONE))
                .stream()
                .collect(Collectors.groupingBy(call -> call.getRequest().runId()))
                .values()
                .stream()
                .filter(run -> run.stream().allMatch(call -> call.getTimestamp(EventType.REQUEST) > dataLoss.to()))
                .toList();
        long maxRequestCount = runs.stream()
                .mapToLong(run -> run.stream()
                        .filter(call -> call.findAdmission().isPresent())
                        .count())
                .max()
                .orElse(0);
        long maxBilledAmount =
                runs.stream().mapToLong(BillingChecks::sumBilled).max().orElse(0);
        long stoppedRunCount = runs.stream()
                .filter(run -> run.stream().anyMatch(call -> call.getOutcome().equals("RUN_LIMIT")))
                .count();
        return CheckResult.of(
                "Run limits",
                stoppedRunCount > 0
                        && maxRequestCount <= SoakSettings.RUN_REQUEST_LIMIT
                        && maxBilledAmount <= SoakSettings.RUN_SPEND_LIMIT + SoakSettings.MAX_EXCESS,
                "%d of %d runs were stopped; the largest had %d of %d requests and %s of %s",
                stoppedRunCount,
                runs.size(),
                maxRequestCount,
                SoakSettings.RUN_REQUEST_LIMIT,
                SoakSettings.formatUsd(maxBilledAmount),
                SoakSettings.formatUsd(SoakSettings.RUN_SPEND_LIMIT));
    }

    /** Checks that each call's records match its bill, and that each tenant's total is the sum of those records. */
    private CheckResult checkLedger() {
        Map<String, Long> ledgerTotals = getAmountsBySubject(EventType.LEDGER);
        List<String> mismatches = new ArrayList<>();
        for (String tenant : SoakSettings.TENANTS) {
            List<CallRecord> calls = getTenantCalls(tenant);
            long recordSum = sumRecorded(calls);
            if (recordSum != ledgerTotals.getOrDefault(tenant, 0L)) {
                mismatches.add(tenant + " total=" + ledgerTotals.get(tenant) + " recorded=" + recordSum);
            }
            calls.stream()
                    .filter(call -> !isRecordedCorrectly(call))
                    .forEach(call -> mismatches.add(
                            call.id() + " billed=" + call.getBilledAmount() + " recorded=" + call.getRecordedAmount()));
        }
        return CheckResult.of(
                "Ledger",
                mismatches.isEmpty(),
                "%d exact and %d estimated records; %d mismatches %s",
                history.getEntries(EventType.RECORD).size(),
                history.getEntries(EventType.ESTIMATED_RECORD).size(),
                mismatches.size(),
                mismatches.stream().limit(5).toList());
    }

    /** A call that could not report its cost must have exactly one record, which is marked as an estimate. */
    private boolean isRecordedCorrectly(CallRecord call) {
        long recordedAmount = call.getRecordedAmount();
        if (recordedAmount == call.getBilledAmount()) {
            return true;
        }
        return (call.getOutcome().equals("cancelled") || !call.isSettlementGuaranteed())
                && call.getEntries(EventType.RECORD).isEmpty()
                && call.getEntries(EventType.ESTIMATED_RECORD).size() == 1
                && recordedAmount <= SoakSettings.MAX_HOLD;
    }

    /** Checks that each balance's spend is the sum of its records, and its credit what was paid less what was spent. */
    private CheckResult checkBalances() {
        Map<String, Long> expectedSpend = new TreeMap<>();
        SoakSettings.TENANTS.forEach(tenant -> expectedSpend.put(tenant, sumRecorded(getTenantCalls(tenant))));
        expectedSpend.put(SoakSettings.ALL_TENANTS, sumRecorded(history.calls));
        Map<String, Long> actualSpend = getAmountsBySubject(EventType.SPENT);
        long expectedCredit = history.getEntries(EventType.CREDIT).stream()
                        .mapToLong(SoakLogEntry::getNumericDetail)
                        .sum()
                - sumRecorded(getTenantCalls(SoakSettings.PREPAID_TENANT));
        long actualCredit = getAmountsBySubject(EventType.CREDIT_BALANCE).getOrDefault(SoakSettings.PREPAID_TENANT, 0L);
        return CheckResult.of(
                "Balances",
                actualSpend.equals(expectedSpend) && actualCredit == expectedCredit,
                "%s spent in all, and %s of credit left%s",
                SoakSettings.formatUsd(actualSpend.getOrDefault(SoakSettings.ALL_TENANTS, 0L)),
                SoakSettings.formatUsd(actualCredit),
                actualSpend.equals(expectedSpend) && actualCredit == expectedCredit
                        ? ""
                        : "; spend %s, expected %s and credit %d"
                                .formatted(actualSpend, expectedSpend, expectedCredit));
    }

    /** Checks that each record of a call in an explicit run names that run and its tenant. */
    private CheckResult checkAttribution() {
        List<CallRecord> calls = history.getCalls(request -> !request.runId().equals(CallRequest.NONE));
        long wrongCount = calls.stream()
                .filter(call -> call.getEntries(EventType.RECORD_OWNER).stream()
                        .anyMatch(owner -> !owner.detail()
                                .equals(call.getRequest().key() + " "
                                        + call.getRequest().runId())))
                .count();
        int subAgentCallCount = history.getAdmissions(request -> request.key().equals(SoakSettings.FAN_OUT_TENANT))
                .size();
        int toolCallCount = history.getAdmissions(request -> request.quota().equals(SoakSettings.TOOL_NAME))
                .size();
        return CheckResult.of(
                "Fan-out",
                wrongCount == 0 && toolCallCount > 0,
                "%d calls of sub-agents, %d of them to the tool; %d charged to another tenant or run",
                subAgentCallCount,
                toolCallCount,
                wrongCount);
    }

    private Map<String, Long> getAmountsBySubject(EventType type) {
        return history.getEntries(type).stream()
                .collect(Collectors.toMap(SoakLogEntry::subject, SoakLogEntry::getNumericDetail));
    }

    private static long sumRecorded(List<CallRecord> calls) {
        return calls.stream().mapToLong(CallRecord::getRecordedAmount).sum();
    }

    private CheckResult checkHolds() {
        List<SoakLogEntry> holds = history.getEntries(EventType.HELD);
        return CheckResult.of(
                "No lost hold",
                !holds.isEmpty() && holds.stream().allMatch(hold -> hold.getNumericDetail() == 0),
                "%s held at the end",
                SoakSettings.formatUsd(
                        holds.stream().mapToLong(SoakLogEntry::getNumericDetail).sum()));
    }

    private static long sumBilled(List<CallRecord> calls) {
        return calls.stream().mapToLong(CallRecord::getBilledAmount).sum();
    }

    private List<CallRecord> getTenantCalls(String tenant) {
        return history.getCalls(request -> request.key().equals(tenant));
    }
}
