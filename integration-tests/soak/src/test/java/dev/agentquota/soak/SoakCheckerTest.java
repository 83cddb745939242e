package dev.agentquota.soak;

import static org.assertj.core.api.Assertions.assertThat;

import dev.agentquota.soak.SoakLogEntry.EventType;
import java.io.IOException;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.function.Function;
import java.util.function.Predicate;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

/** Injects one defect at a time into the log of a valid run that fully uses its limits. */
class SoakCheckerTest {
    private static final long STORE_STOPPED_AT = 20_000;
    private static final long STORE_RESTARTED_AT = 21_000;
    private static final long RECOVERY_MILLIS = 4250;
    private static final long LOAD_END_AT = 40_000;
    private static final long BILLING_START_AT = 100_000;

    private final List<SoakLogEntry> entries = new ArrayList<>();
    private final Map<String, Long> ledgerTotals = new HashMap<>();
    private final Map<String, Long> balanceErrors = new HashMap<>();
    private long creditError;
    private int callCount;
    private long lastSpendAt = BILLING_START_AT;

    @BeforeEach
    void createValidLog() {
        addReconfiguration(0, new TotalLimits(10, 2000, 2));
        addReconfiguration(10_000, new TotalLimits(10, 2000, 2));
        addEntry(0, EventType.START, "-", "-");
        for (long timestamp = 0; timestamp < LOAD_END_AT; timestamp += 100) {
            addCompletedCall(timestamp, 200, 200);
            addEntry(
                    timestamp + 300,
                    EventType.OUTCOME,
                    addRequest("a", timestamp),
                    timestamp % 1000 == 0 ? "cancelled" : "TIMEOUT");
        }
        setOutcome("a/0", "cancelled");
        addEntry(STORE_STOPPED_AT, EventType.STORE_STOP, "-", "empty");
        addEntry(STORE_RESTARTED_AT, EventType.STORE_RESTARTED, "-", RECOVERY_MILLIS);
        addEntry(5000, EventType.KILL, "killed", "-");
        addEntry(5000, EventType.TERMINATE, "terminated", "-");
        for (long timestamp = 0; timestamp < LOAD_END_AT; timestamp += 5000) {
            addEntry(timestamp, EventType.HEAP, "-", 40_000_000);
            addEntry(timestamp, EventType.STORE_SIZE, "-", 1_000_000);
        }
        addValidKeyCalls();
        addValidBilling();
        addEntry(LOAD_END_AT, EventType.END, "-", "-");
        addEntry(LOAD_END_AT + 16_000, EventType.SLOTS, "-", 2);
    }

    private void addValidKeyCalls() {
        for (long timestamp = 0; timestamp < LOAD_END_AT; timestamp += 1000) {
            for (int i = 0; i < SoakSettings.KEY_REQUESTS_PER_SECOND; i++) {
                addKeyedCall(SoakSettings.REQUEST_LIMITED_KEY, timestamp, 0, 0);
            }
            addKeyedCall(SoakSettings.SLOT_LIMITED_KEY, timestamp, 1500, 0);
            addKeyedCall(SoakSettings.TOKEN_LIMITED_KEY, timestamp, 100, SoakSettings.ACTUAL_TOKENS);
            for (SoakSettings.WeightedKey share : SoakSettings.WEIGHTED_KEYS) {
                for (int i = 0; i < share.weight(); i++) {
                    addSharedCall(share.key(), timestamp);
                }
            }
        }
    }

    /** After the load, spends exactly the trial budget, one credit and one run limit. */
    private void addValidBilling() {
        addEntry(BILLING_START_AT, EventType.HELD, SoakSettings.TRIAL_TENANT, 0);
        addEntry(BILLING_START_AT, EventType.CREDIT, "-", SoakSettings.CREDIT_AMOUNT);
        addBilledCall(SoakSettings.TRIAL_TENANT, CallRequest.NONE, SoakSettings.TRIAL_BUDGET);
        addBilledCall(SoakSettings.PREPAID_TENANT, CallRequest.NONE, SoakSettings.CREDIT_AMOUNT);
        addBilledCall(SoakSettings.RUN_LIMITED_TENANT, "run", SoakSettings.RUN_SPEND_LIMIT);
        addCompletedCall(
                addRequest("a", BILLING_START_AT, SoakSettings.TOOL_NAME, SoakSettings.FAN_OUT_TENANT, "plan"),
                BILLING_START_AT,
                0,
                0);
        addEntry(
                BILLING_START_AT,
                EventType.OUTCOME,
                addRequest("a", BILLING_START_AT, SoakSettings.LLM_QUOTA, SoakSettings.RUN_LIMITED_TENANT, "run"),
                "RUN_LIMIT");
    }

    @ParameterizedTest
    @CsvSource({
        "hasty, 3, 0, 0, ''",
        "hasty, 4, 0, 0, A key's requests",
        "slow, 2, 10, 0, ''",
        "slow, 3, 10, 0, A key's concurrency",
        "debtor, 2, 0, 300, ''",
        "debtor, 3, 0, 300, Debt"
    })
    void detectsExceededPerKeyLimit(String key, int count, long durationMillis, int tokens, String expectedFailures) {
        for (int i = 0; i < count; i++) {
            addKeyedCall(key, LOAD_END_AT + 10_000, durationMillis, tokens);
        }
        assertThat(String.join(",", getFailedChecks())).isEqualTo(expectedFailures);
    }

    @ParameterizedTest
    @CsvSource({"hasty", "slow", "debtor"})
    void detectsStarvedKey(String key) {
        replaceDetails(
                entry -> entry.type() == EventType.REQUEST,
                entry -> entry.detail().replace(key, "other"));
        assertThat(getFailedChecks()).containsExactly("Keys' limits reached");
    }

    @ParameterizedTest
    @CsvSource({"4, ''", "6, Fair shares"})
    void toleratesTenPercentShareDeviation(int extraAdmissions, String expectedFailures) {
        for (int i = 0; i < extraAdmissions; i++) {
            addSharedCall("flood", 1000);
        }
        assertThat(String.join(",", getFailedChecks())).isEqualTo(expectedFailures);
    }

    @ParameterizedTest
    @CsvSource({"initech, -, Budget", "prepaid, -, Credit", "globex, run, Run limits"})
    void toleratesOverspendUpToMaxExcess(String tenant, String runId, String expectedFailures) {
        addBilledCall(tenant, runId, SoakSettings.MAX_EXCESS);
        assertThat(getFailedChecks()).isEmpty();
        addBilledCall(tenant, runId, 1);
        assertThat(getFailedChecks()).containsExactly(expectedFailures);
    }

    @Test
    void detectsCreditSpentBeforeItIsAdded() {
        addBilledCall(SoakSettings.PREPAID_TENANT, CallRequest.NONE, SoakSettings.CREDIT_AMOUNT);
        addEntry(BILLING_START_AT + 60_000, EventType.CREDIT, "-", SoakSettings.CREDIT_AMOUNT);
        assertThat(getFailedChecks()).containsExactly("Credit");
    }

    @Test
    void detectsLostCredit() {
        addEntry(BILLING_START_AT, EventType.CREDIT, "-", SoakSettings.CREDIT_AMOUNT);
        assertThat(getFailedChecks()).containsExactly("Credit");
    }

    @Test
    void detectsUnderspentBudget() {
        replaceDetails(
                entry -> entry.detail().equals("" + SoakSettings.TRIAL_BUDGET) && entry.type() != EventType.STORE_SIZE,
                entry -> SoakSettings.TRIAL_BUDGET / 2);
        ledgerTotals.put(SoakSettings.TRIAL_TENANT, SoakSettings.TRIAL_BUDGET / 2);
        assertThat(getFailedChecks()).containsExactly("Budget");
    }

    @Test
    void detectsExceededRunRequestLimit() {
        for (int i = 1; i < SoakSettings.RUN_REQUEST_LIMIT; i++) {
            addBilledCall(SoakSettings.RUN_LIMITED_TENANT, "run", 0);
        }
        assertThat(getFailedChecks()).isEmpty();
        addBilledCall(SoakSettings.RUN_LIMITED_TENANT, "run", 0);
        assertThat(getFailedChecks()).containsExactly("Run limits");
    }

    @Test
    void failsWhenNoRunLimitIsReached() {
        replaceDetails(entry -> entry.detail().equals("RUN_LIMIT"), entry -> "LIMIT");
        assertThat(getFailedChecks()).containsExactly("Run limits");
    }

    @ParameterizedTest
    @CsvSource({"1", "-1"})
    void detectsLedgerErrorOfOneNanoUsd(long error) {
        ledgerTotals.merge(SoakSettings.TRIAL_TENANT, error, Long::sum);
        assertThat(getFailedChecks()).containsExactly("Ledger");
    }

    @ParameterizedTest
    @CsvSource({
        "cancelled, ESTIMATED_RECORD, 1, ''",
        "cancelled, ESTIMATED_RECORD, 2, Ledger",
        "cancelled, ESTIMATED_RECORD, 0, Ledger",
        "cancelled, RECORD, 1, Ledger",
        "done, ESTIMATED_RECORD, 1, Ledger"
    })
    void allowsOneEstimateOnlyForInterruptedCall(
            String outcome, EventType recordType, int recordCount, String expectedFailures) {
        String callId = addBilledCall(SoakSettings.CANCELLING_TENANT, CallRequest.NONE, 7);
        setOutcome(callId, outcome);
        entries.removeIf(
                entry -> entry.type() == EventType.RECORD && entry.subject().equals(callId));
        for (int i = 0; i < recordCount; i++) {
            addEntry(lastSpendAt, recordType, callId, 100);
        }
        ledgerTotals.put(SoakSettings.CANCELLING_TENANT, 100L * recordCount);
        assertThat(String.join(",", getFailedChecks())).isEqualTo(expectedFailures);
    }

    @ParameterizedTest
    @CsvSource({"killed", "a"})
    void detectsRecordMissingAfterDataLoss(String node) {
        String callId = addRequest(node, 100, SoakSettings.LLM_QUOTA, SoakSettings.CANCELLING_TENANT, CallRequest.NONE);
        addEntry(200, EventType.OUTCOME, callId, "cancelled");
        addEntry(200, EventType.BILL, callId, 500);
        assertThat(getFailedChecks()).containsExactly("Ledger");
    }

    @ParameterizedTest
    @CsvSource({"initech, 1", "acme, -1", "total, 1"})
    void detectsBalanceErrorOfOneNanoUsd(String subject, long error) {
        balanceErrors.put(subject, error);
        assertThat(getFailedChecks()).containsExactly("Balances");
    }

    @Test
    void detectsCreditErrorOfOneNanoUsd() {
        creditError = 1;
        assertThat(getFailedChecks()).containsExactly("Balances");
    }

    @ParameterizedTest
    @CsvSource({"ops plan, ''", "ops other, Fan-out", "acme plan, Fan-out"})
    void detectsRecordOfAnotherTenantOrRun(String owner, String expectedFailures) {
        addEntry(
                BILLING_START_AT, EventType.RECORD_OWNER, addBilledCall(SoakSettings.FAN_OUT_TENANT, "plan", 5), owner);
        assertThat(String.join(",", getFailedChecks())).isEqualTo(expectedFailures);
    }

    @ParameterizedTest
    @CsvSource({"terminated, new, ''", "terminated, started, Deploys", "a, new, 'No stuck caller'"})
    void allowsShutdownRefusalOnlyOutsideStartedRun(String node, String runId, String expectedFailures) {
        addCompletedCall(
                addRequest("terminated", 4000, SoakSettings.TOOL_NAME, SoakSettings.FAN_OUT_TENANT, "started"),
                4000,
                0,
                0);
        addEntry(
                5100,
                EventType.OUTCOME,
                addRequest(node, 5100, SoakSettings.TOOL_NAME, SoakSettings.FAN_OUT_TENANT, runId),
                "SHUTDOWN");
        assertThat(String.join(",", getFailedChecks())).isEqualTo(expectedFailures);
    }

    @Test
    void detectsRemainingHold() {
        addEntry(BILLING_START_AT, EventType.HELD, SoakSettings.PREPAID_TENANT, 1);
        assertThat(getFailedChecks()).containsExactly("No lost hold");
    }

    @Test
    void passesValidLog() {
        assertThat(getFailedChecks()).isEmpty();
    }

    @ParameterizedTest
    @CsvSource({"5, 400, ''", "6, 0, Requests", "1, 2001, Tokens"})
    void detectsExceededBurst(int count, int tokens, String expectedFailures) {
        for (int i = 0; i < count; i++) {
            addCompletedCall(LOAD_END_AT + 10_000, 0, tokens);
        }
        assertThat(String.join(",", getFailedChecks())).isEqualTo(expectedFailures);
    }

    @ParameterizedTest
    @CsvSource({"10, ''", "11, Requests"})
    void toleratesLogDelayUpToMaximum(int count, String expectedFailures) {
        for (int i = 0; i < count; i++) {
            addCompletedCall(addRequest("a", LOAD_END_AT + 8000), LOAD_END_AT + 10_000, 0, 0);
        }
        assertThat(String.join(",", getFailedChecks())).isEqualTo(expectedFailures);
    }

    @Test
    void detectsSmallCumulativeExcess() {
        for (long timestamp = 50; timestamp < STORE_STOPPED_AT; timestamp += 2000) {
            addCompletedCall(timestamp, 0, 0);
        }
        assertThat(getFailedChecks()).contains("Requests").doesNotContain("Tokens");
    }

    @Test
    void detectsExceededConcurrency() {
        addCompletedCall(7050, 10, 0);
        assertThat(getFailedChecks()).containsExactly("Concurrency");
    }

    @Test
    void toleratesExcessOnlyInsideFailureWindow() {
        for (int i = 0; i < 20; i++) {
            addCompletedCall(STORE_RESTARTED_AT + RECOVERY_MILLIS - 50, 10, 300);
        }
        assertThat(getFailedChecks()).isEmpty();
        assertThat(SoakChecker.runChecks(entries))
                .contains(new CheckResult("Concurrency", true, "over by 0 outside the failure windows, by 20 inside"));

        for (int i = 0; i < 20; i++) {
            addCompletedCall(STORE_RESTARTED_AT + RECOVERY_MILLIS + 50, 10, 300);
        }
        assertThat(getFailedChecks()).containsExactly("Requests", "Tokens", "Concurrency");
    }

    @ParameterizedTest
    @CsvSource({"30000, 'Requests,Tokens,Concurrency'", "39000, ''"})
    void allowsOneSecondForReconfigurationToPropagate(long timestamp, String expectedFailures) {
        addReconfiguration(timestamp, new TotalLimits(5, 1000, 1));
        replaceDetails(entry -> entry.type() == EventType.SLOTS, entry -> 1);
        assertThat(String.join(",", getFailedChecks())).isEqualTo(expectedFailures);
    }

    @Test
    void detectsLeakedSlot() {
        replaceDetails(entry -> entry.type() == EventType.SLOTS, entry -> 1);
        assertThat(getFailedChecks()).containsExactly("No lost slot");
    }

    @Test
    void detectsCallWithoutOutcome() {
        addEntry(LOAD_END_AT + 9000, EventType.ADMIT, addRequest("a", LOAD_END_AT + 9000), "-");
        assertThat(getFailedChecks()).containsExactly("No stuck caller");
    }

    @Test
    void detectsExceededMaxWait() {
        addEntry(1301 + CallRecord.WAIT_TOLERANCE_MILLIS, EventType.OUTCOME, addRequest("a", 1000), "TIMEOUT");
        assertThat(getFailedChecks()).containsExactly("No stuck caller");
    }

    @Test
    void detectsDuplicateOutcome() {
        addEntry(400, EventType.OUTCOME, "a/1", "TIMEOUT");
        assertThat(getFailedChecks()).containsExactly("No stuck caller");
    }

    @ParameterizedTest
    @CsvSource({"a/2, TIMEOUT", "a/3, done", "a/2, java.lang.IllegalStateException"})
    void detectsInconsistentOutcome(String callId, String outcome) {
        setOutcome(callId, outcome);
        assertThat(getFailedChecks()).containsExactly("No stuck caller");
    }

    @Test
    void ignoresCallsOfKilledNodeUnlessAlreadyOverdue() {
        addRequest("killed", 4900);
        assertThat(getFailedChecks()).isEmpty();
        addRequest("killed", 1000);
        assertThat(getFailedChecks()).containsExactly("No stuck caller");
    }

    @ParameterizedTest
    @CsvSource({"HEAP, 50, Heap", "STORE_SIZE, 10, Store size"})
    void detectsMemoryLeak(EventType type, int bytesPerMilli, String expectedFailures) {
        replaceDetails(
                entry -> entry.type() == type, entry -> entry.getNumericDetail() + bytesPerMilli * entry.timestamp());
        assertThat(getFailedChecks()).containsExactly(expectedFailures);
    }

    @Test
    void failsWhenLoadIsFarBelowLimits() {
        replaceDetails(entry -> entry.type() == EventType.RECONFIGURE, entry -> new TotalLimits(50, 9000, 2));
        assertThat(getFailedChecks()).containsExactly("Limits reached", "Load");
    }

    @ParameterizedTest
    @CsvSource({"cancelled", "TIMEOUT"})
    void failsWithoutCancellationsOrTimeouts(String outcome) {
        replaceDetails(
                entry -> entry.detail().equals(outcome) && !entry.subject().equals("a/0"), entry -> "LIMIT");
        assertThat(getFailedChecks()).containsExactly("Cancels and timeouts");
    }

    @ParameterizedTest
    @CsvSource({"KILL, Injected faults", "TERMINATE, Deploys", "HEAP, Heap"})
    void failsWhenRequiredEventsAreMissing(EventType type, String expectedFailures) {
        entries.removeIf(entry -> entry.type() == type);
        assertThat(getFailedChecks()).containsExactly(expectedFailures);
    }

    @Test
    void readsEntryWrittenByInterruptedThread(@TempDir Path runDirectory) throws IOException {
        SoakLog eventLog = new SoakLog(runDirectory, "a");
        Thread.currentThread().interrupt();
        eventLog.writeEntry(EventType.OUTCOME, "a/1", "two words");
        Thread.interrupted();
        assertThat(SoakLog.readEntries(runDirectory))
                .singleElement()
                .extracting(SoakLogEntry::subject, SoakLogEntry::detail)
                .containsExactly("a/1", "two words");
    }

    private List<String> getFailedChecks() {
        List<SoakLogEntry> allEntries = new ArrayList<>(entries);
        ledgerTotals.forEach((tenant, amount) ->
                allEntries.add(new SoakLogEntry(BILLING_START_AT, EventType.LEDGER, tenant, "" + amount)));
        allEntries.addAll(createBalanceEntries());
        return SoakChecker.runChecks(allEntries).stream()
                .filter(result -> !result.passed())
                .map(CheckResult::checkName)
                .toList();
    }

    /** Returns balances that equal the records, apart from the injected errors. */
    private List<SoakLogEntry> createBalanceEntries() {
        SoakHistory history = new SoakHistory(entries);
        Map<String, Long> spend = new HashMap<>(balanceErrors);
        for (String tenant : SoakSettings.TENANTS) {
            long amount = history.getCalls(request -> request.key().equals(tenant)).stream()
                    .mapToLong(CallRecord::getRecordedAmount)
                    .sum();
            spend.merge(tenant, amount, Long::sum);
            spend.merge(SoakSettings.ALL_TENANTS, amount, Long::sum);
        }
        long credit = history.getEntries(EventType.CREDIT).size() * SoakSettings.CREDIT_AMOUNT
                - spend.get(SoakSettings.PREPAID_TENANT)
                + creditError;
        List<SoakLogEntry> balances = new ArrayList<>();
        spend.forEach((subject, amount) ->
                balances.add(new SoakLogEntry(BILLING_START_AT, EventType.SPENT, subject, "" + amount)));
        balances.add(
                new SoakLogEntry(BILLING_START_AT, EventType.CREDIT_BALANCE, SoakSettings.PREPAID_TENANT, "" + credit));
        return balances;
    }

    private String addRequest(String node, long timestamp) {
        return addRequest(node, timestamp, SoakSettings.LLM_QUOTA, CallRequest.NONE, CallRequest.NONE);
    }

    private String addRequest(String node, long timestamp, String quota, String key, String runId) {
        String callId = node + "/" + callCount++;
        addEntry(timestamp, EventType.REQUEST, callId, new CallRequest(300, quota, key, runId));
        return callId;
    }

    private void addKeyedCall(String key, long timestamp, long durationMillis, int tokens) {
        addCompletedCall(
                addRequest("a", timestamp, SoakSettings.KEYED_QUOTA, key, CallRequest.NONE),
                timestamp,
                durationMillis,
                tokens);
    }

    private void addSharedCall(String key, long timestamp) {
        addCompletedCall(addRequest("a", timestamp, SoakSettings.SHARED_QUOTA, key, CallRequest.NONE), timestamp, 0, 0);
    }

    /** Adds a call that appears in both the provider's bill and the ledger. */
    private String addBilledCall(String tenant, String runId, long amount) {
        lastSpendAt += 1000;
        String callId = addRequest("a", lastSpendAt, SoakSettings.LLM_QUOTA, tenant, runId);
        addCompletedCall(callId, lastSpendAt, 0, 0);
        addEntry(lastSpendAt, EventType.BILL, callId, amount);
        addEntry(lastSpendAt, EventType.RECORD, callId, amount);
        ledgerTotals.merge(tenant, amount, Long::sum);
        return callId;
    }

    private void addCompletedCall(long timestamp, long durationMillis, int tokens) {
        addCompletedCall(addRequest("a", timestamp), timestamp, durationMillis, tokens);
    }

    private void addCompletedCall(String callId, long timestamp, long durationMillis, int tokens) {
        addEntry(timestamp, EventType.ADMIT, callId, "-");
        addEntry(timestamp + durationMillis, EventType.RELEASE, callId, tokens);
        addEntry(timestamp + durationMillis, EventType.OUTCOME, callId, "done");
    }

    private void addReconfiguration(long timestamp, TotalLimits limits) {
        addEntry(timestamp, EventType.RECONFIGURE, "-", limits);
        addEntry(timestamp, EventType.RECONFIGURED, "-", "-");
    }

    private void setOutcome(String callId, String outcome) {
        replaceDetails(
                entry -> entry.type() == EventType.OUTCOME && entry.subject().equals(callId), entry -> outcome);
    }

    private void replaceDetails(Predicate<SoakLogEntry> filter, Function<SoakLogEntry, Object> detail) {
        entries.replaceAll(entry -> filter.test(entry)
                ? new SoakLogEntry(
                        entry.timestamp(),
                        entry.type(),
                        entry.subject(),
                        detail.apply(entry).toString())
                : entry);
    }

    private void addEntry(long timestamp, EventType type, String subject, Object detail) {
        entries.add(new SoakLogEntry(timestamp, type, subject, detail.toString()));
    }
}
