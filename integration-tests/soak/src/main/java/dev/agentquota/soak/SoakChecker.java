package dev.agentquota.soak;

import static java.util.Objects.requireNonNull;

import dev.agentquota.soak.SoakLogEntry.EventType;
import java.io.IOException;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.function.Predicate;
import java.util.function.ToDoubleFunction;
import java.util.function.ToIntFunction;
import java.util.stream.Collectors;

/** Verifies a soak run using only its logs. */
final class SoakChecker {

    private static final double MIN_MEAN_UTILIZATION = 0.4;
    private static final double MIN_OVERLOAD_FACTOR = 1.5;
    private static final long MAX_HEAP_GROWTH_KB = 512;
    private static final long MAX_STORE_GROWTH_KB = 256;

    /** What the store may keep for a call on the budget: its record, and the entries of its indexes. */
    private static final long MAX_RECORD_SIZE_KB = 1;

    private final SoakHistory history;
    private final List<CallRecord> calls;
    private final List<CallRecord.AdmittedCall> admissions;
    private final List<CheckResult> results = new ArrayList<>();

    private SoakChecker(SoakHistory history) {
        this.history = history;
        this.calls = history.getCalls(request -> request.quota().equals(SoakSettings.LLM_QUOTA));
        this.admissions = history.getAdmissions(request -> request.quota().equals(SoakSettings.LLM_QUOTA));
    }

    /** Prints the results for the run directory in {@code arguments[0]}, and exits with 1 if a check fails. */
    public static void main(String[] arguments) throws IOException {
        List<CheckResult> results = runChecks(SoakLog.readEntries(Path.of(arguments[0])));
        System.out.println("| Check | Result | Seen |\n|---|---|---|");
        results.forEach(result -> System.out.printf(
                "| %s | %s | %s |%n", result.checkName(), result.passed() ? "pass" : "**FAIL**", result.details()));
        System.exit(results.stream().allMatch(CheckResult::passed) ? 0 : 1);
    }

    static List<CheckResult> runChecks(List<SoakLogEntry> entries) {
        SoakChecker checker = new SoakChecker(new SoakHistory(entries));
        checker.checkTotalLimits();
        checker.results.addAll(new PerKeyChecks(checker.history).runChecks());
        checker.results.addAll(new BillingChecks(checker.history).runChecks());
        checker.checkSlotLeaks();
        checker.checkCallOutcomes();
        checker.checkDeploys();
        checker.checkMemoryGrowth("Heap", EventType.HEAP, MAX_HEAP_GROWTH_KB, 0);
        checker.checkMemoryGrowth("Store size", EventType.STORE_SIZE, MAX_STORE_GROWTH_KB, MAX_RECORD_SIZE_KB);
        checker.checkLoad();
        checker.checkFaultsInjected();
        return checker.results;
    }

    private void checkTotalLimits() {
        LimitUtilization requests = measureRate(call -> 1, TotalLimits::requestsPerSecond, TotalLimits.REQUEST_BURST);
        LimitUtilization tokens =
                measureRate(CallRecord.AdmittedCall::tokens, TotalLimits::tokensPerSecond, TotalLimits.TOKEN_BURST);
        LimitUtilization slots = LimitUtilization.ofSlots(
                history,
                admissions,
                call -> history.limitSelector(TotalLimits::slots, call.earliestDecisionAt(), call.startedAt()));
        results.addAll(
                List.of(requests.toResult("Requests"), tokens.toResult("Tokens"), slots.toResult("Concurrency")));
        addResult(
                "Limits reached",
                requests.isLimitReached() && tokens.isLimitReached() && slots.peak >= 1,
                "at the peak %.0f%% of the requests, %.0f%% of the tokens, %.0f%% of the slots",
                100 * requests.peak,
                100 * tokens.peak,
                100 * slots.peak);
    }

    private LimitUtilization measureRate(
            ToDoubleFunction<CallRecord.AdmittedCall> cost, ToIntFunction<TotalLimits> ratePerSecond, int burst) {
        return LimitUtilization.ofRate(
                history, admissions, cost, timestamp -> history.computeAllowance(ratePerSecond, timestamp), burst);
    }

    private void checkSlotLeaks() {
        SoakLogEntry probe = history.getEntries(EventType.SLOTS).get(0);
        int limit = history.limitSelector(TotalLimits::slots, probe.timestamp(), probe.timestamp());
        addResult(
                "No lost slot",
                probe.getNumericDetail() == limit,
                "%d of %d taken at the end",
                probe.getNumericDetail(),
                limit);
    }

    private void checkCallOutcomes() {
        List<CallRecord> invalidCalls =
                history.calls.stream().filter(call -> !call.hasValidOutcome()).toList();
        addResult(
                "No stuck caller",
                invalidCalls.isEmpty(),
                "%d of %d calls ended wrongly or late%s; no wait ran over by more than %d ms",
                invalidCalls.size(),
                history.calls.size(),
                invalidCalls.isEmpty() ? "" : ", first " + invalidCalls.get(0).id(),
                history.calls.stream()
                        .mapToLong(CallRecord::getWaitOverrunMillis)
                        .max()
                        .orElse(0));
    }

    /** Checks that a node that got SIGTERM refused no call of a run that had started on it. */
    private void checkDeploys() {
        List<CallRecord> subAgentCalls =
                history.getCalls(request -> request.key().equals(SoakSettings.FAN_OUT_TENANT));
        Map<String, Long> startTimeByRun = subAgentCalls.stream()
                .collect(Collectors.toMap(
                        call -> call.getRequest().runId(), call -> call.getTimestamp(EventType.ADMIT), Math::min));
        long interruptedCount = subAgentCalls.stream()
                .filter(call -> call.getOutcome().equals("SHUTDOWN")
                        && requireNonNull(startTimeByRun.get(call.getRequest().runId())) < call.terminatedAt())
                .count();
        int deployCount = history.getEntries(EventType.TERMINATE).size();
        addResult(
                "Deploys",
                deployCount > 0 && interruptedCount == 0,
                "%d nodes got SIGTERM and admitted %d calls afterwards; %d calls of started runs were refused",
                deployCount,
                history.calls.stream()
                        .filter(call -> call.findAdmission().isPresent()
                                && call.getTimestamp(EventType.ADMIT) > call.terminatedAt())
                        .count(),
                interruptedCount);
    }

    /** Compares the medians of the first and last quarters of the samples. */
    private void checkMemoryGrowth(String checkName, EventType kind, long maxGrowthKb, long recordSizeKb) {
        List<SoakLogEntry> samples = history.getEntries(kind);
        int quarterSize = samples.size() / 4;
        if (quarterSize == 0) {
            addResult(checkName, false, "only %d samples", samples.size());
            return;
        }
        long initialKb = computeMedianKb(samples.subList(0, quarterSize));
        long finalKb = computeMedianKb(samples.subList(samples.size() - quarterSize, samples.size()));
        long from = samples.get(quarterSize / 2).timestamp();
        long to = samples.get(samples.size() - quarterSize + quarterSize / 2).timestamp();
        long recordCount = history.getEntries(EventType.BILL).stream()
                .filter(bill -> from <= bill.timestamp() && bill.timestamp() <= to)
                .count();
        addResult(
                checkName,
                finalKb - initialKb <= maxGrowthKb + recordCount * recordSizeKb,
                "%,d KB, then %,d KB after %,d more records",
                initialKb,
                finalKb,
                recordCount);
    }

    private static long computeMedianKb(List<SoakLogEntry> samples) {
        return samples.stream()
                        .mapToLong(SoakLogEntry::getNumericDetail)
                        .sorted()
                        .toArray()[samples.size() / 2]
                / 1024;
    }

    private void checkLoad() {
        long start = history.getTimestamp(EventType.START);
        long end = history.getTimestamp(EventType.END);
        double seconds = (end - start) / 1000.0;
        double allowedCount = history.computeAllowance(TotalLimits::requestsPerSecond, end)
                - history.computeAllowance(TotalLimits::requestsPerSecond, start);
        int offeredCount = calls.size();
        int admittedCount = admissions.size();
        addResult(
                "Load",
                offeredCount >= MIN_OVERLOAD_FACTOR * allowedCount
                        && admittedCount >= MIN_MEAN_UTILIZATION * allowedCount,
                "%.1f calls/s offered and %.1f admitted, for %.0f s",
                offeredCount / seconds,
                admittedCount / seconds,
                seconds);

        long cancelledWaitingCount = countCalls(call ->
                call.getOutcome().equals("cancelled") && call.findAdmission().isEmpty());
        long cancelledRunningCount = countCalls(call ->
                call.getOutcome().equals("cancelled") && call.findAdmission().isPresent());
        long timeoutCount = countCalls(call -> call.getOutcome().equals("TIMEOUT"));
        addResult(
                "Cancels and timeouts",
                cancelledWaitingCount > 0 && cancelledRunningCount > 0 && timeoutCount > 0,
                "%d cancelled while waiting, %d while running, %d timed out; %d got the provider's 429",
                cancelledWaitingCount,
                cancelledRunningCount,
                timeoutCount,
                countCalls(call -> call.getOutcome().equals("provider-429")));
    }

    private void checkFaultsInjected() {
        int reconfigurationCount =
                history.getEntries(EventType.RECONFIGURE).size() - 1; // The first entry is the initial configuration.
        int killCount = history.getEntries(EventType.KILL).size();
        int restartCount = history.getEntries(EventType.STORE_RESTARTED).size();
        addResult(
                "Injected faults",
                reconfigurationCount > 0 && killCount > 0 && restartCount > 0,
                "reconfigurations: %d, node kills: %d, store restarts: %d",
                reconfigurationCount,
                killCount,
                restartCount);
    }

    private long countCalls(Predicate<CallRecord> filter) {
        return calls.stream().filter(filter).count();
    }

    private void addResult(String checkName, boolean passed, String format, Object... formatArguments) {
        results.add(CheckResult.of(checkName, passed, format, formatArguments));
    }
}
