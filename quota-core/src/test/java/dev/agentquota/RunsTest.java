package dev.agentquota;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import dev.agentquota.QuotaExceededException.Reason;
import java.time.Duration;
import java.util.Collections;
import java.util.HashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;

/** Tests the propagation of runs and their scheduling order. */
class RunsTest extends QuotaTestBase {

    private static QuotaRequest createNewRunRequest(String key) {
        return REQUEST.key(key).caller(Caller.none().withRun());
    }

    private QuotaRequest createStartedRunRequest(String key) {
        Caller caller = Caller.none().withRun();
        assertThat(tryCall(QuotaRequest.of("free").caller(caller))).isTrue();
        return REQUEST.key(key).caller(caller);
    }

    private void configureOneCallPerSecond(String... extraSettings) {
        configureQuotas(Stream.concat(Stream.of("total.rate=1/s", "free:max-wait=0"), Stream.of(extraSettings))
                .toArray(String[]::new));
        exhaustLimit(REQUEST);
    }

    private void callRepeatedly(String name, QuotaRequest request) {
        submitCall(request, permit -> {
            admittedCalls.add(name);
            permit.close();
            callRepeatedly(name, request);
        });
    }

    @Test
    void outermostRunTakesPrecedenceAndKeepsOriginalTenant() {
        try (Scope tenant = Caller.tenant("acme").enter();
                Scope run = Caller.none().withRun("task-17").enter();
                Scope subAgent =
                        Caller.tenant("other").withAgent("sub").withRun("own").enter()) {
            assertThat(Caller.current().withRun("escape").withRun().toHeaders())
                    .containsEntry("agent-quota-run", "task-17")
                    .containsEntry("agent-quota-run-tenant", "acme")
                    .containsEntry("agent-quota-tenant", "other");
        }
        try (Scope run = Caller.none().withRun("task-17").enter();
                Scope tenant = Caller.tenant("acme").enter()) {
            assertThat(Caller.current().toHeaders()).doesNotContainKey("agent-quota-run-tenant");
        }
        assertThat(Caller.none().withRun("t").withTenant("acme").toHeaders())
                .containsEntry("agent-quota-run-tenant", "acme");
        assertThat(Caller.none().withRun().run())
                .isNotEqualTo(Caller.none().withRun().run());
        assertThat(Caller.none().withRun(" ").run()).isNull();
    }

    @Test
    void callerRoundTripsThroughPrintableHeaders() {
        Caller caller = Caller.agent("a+b c")
                .withTenant("é/\r\nX: 1")
                .withUser("%41")
                .withTier("pro")
                .withPriority(Priority.LOW)
                .withMaxWait(Duration.ofMillis(1500))
                .withRun("任务".repeat(512));
        Map<String, Object> message = new HashMap<>(Map.of("Content-Type", "text/plain"));
        caller.toHeaders()
                .forEach((name, value) -> message.put(name.toUpperCase(Locale.ROOT), List.of(value.getBytes(UTF_8))));

        assertThat(caller.toHeaders().values()).allMatch(value -> value.matches("[!-~]+"));
        assertThat(Caller.fromHeaders(message)).hasToString(caller.toString());
        assertThat(Caller.fromHeaders(message).toHeaders()).isEqualTo(caller.toHeaders());
        assertThat(Caller.fromHeaders(Map.of())).hasToString(Caller.none().toString());
    }

    @Test
    void invalidHeaderErrorNamesHeader() {
        Map.of(
                        "run",
                        "x".repeat(1025),
                        "tenant",
                        "y".repeat(1_000_000),
                        "user",
                        "%zz\n",
                        "priority",
                        "urgent",
                        "max-wait",
                        "5")
                .forEach((name, value) -> assertThatThrownBy(
                                () -> Caller.fromHeaders(Map.of("agent-quota-" + name, value)))
                        .isInstanceOf(IllegalArgumentException.class)
                        .hasMessageMatching("The header agent-quota-" + name + " .{0,250}"));
    }

    @Test
    void startedRunsPrecedeNewRunsButNotHigherPriorityOrCallsWithoutRun() {
        configureOneCallPerSecond();
        submitCall("new", createNewRunRequest("k"));
        submitCall("no run", REQUEST.key("k"));
        submitCall("started", createStartedRunRequest("k"));
        submitCall("low", createStartedRunRequest("k").priority(Priority.LOW));
        submitCall("urgent", createNewRunRequest("k").priority(Priority.HIGH));
        submitCall("newer", createNewRunRequest("k"));
        advanceSeconds(6);

        assertThat(admittedCalls).containsExactly("urgent", "no run", "started", "new", "newer", "low");
    }

    @Test
    void callsAreFifoWithoutStartedRuns() {
        configureOneCallPerSecond();
        submitCall("new", createNewRunRequest("k"));
        submitCall("no run", REQUEST.key("k"));
        advanceSeconds(2);

        assertThat(admittedCalls).containsExactly("new", "no run");
    }

    @Test
    void startedRunsTakePrecedenceUnderPerKeyLimitAndInFullQueue() {
        configureQuotas("per-key.rate=1/s", "max-queue=2", "free:max-wait=0");
        exhaustLimit(REQUEST.key("k"));
        submitCall("new", createNewRunRequest("k"));
        submitCall("started", createStartedRunRequest("k"));
        submitCall("started too", createStartedRunRequest("k"));
        advanceSeconds(5);

        assertThat(admittedCalls).containsExactly("started", "started too");
    }

    @Test
    void parallelCallsArePromotedWhenTheirRunStarts() {
        configureOneCallPerSecond();
        submitCall("other", createNewRunRequest("k"));
        QuotaRequest parallel = createNewRunRequest("k");
        submitCall("first", parallel);
        submitCall("later", createNewRunRequest("k"));
        submitCall("second", parallel);
        submitCall("started", createStartedRunRequest("k"));
        advanceSeconds(5);

        assertThat(admittedCalls).containsExactly("started", "other", "first", "second", "later");
    }

    @Test
    void runRemainsStartedAcrossRequestsAndNodes() {
        configureOneCallPerSecond();
        tryCall(QuotaRequest.of("free").caller(Caller.tenant("acme").withRun("task")));
        Caller exported = Caller.none().withRun();
        try (Quotas other = Quotas.builder().quota("q", q -> q.totalRate("1/s")).build()) {
            other.acquire(REQUEST.caller(exported)).close();
        }

        submitCall(
                "another tenant's",
                REQUEST.key("k").caller(Caller.tenant("bolt").withRun("task")));
        submitCall("continued", REQUEST.key("k").caller(Caller.tenant("acme").withRun("task")));
        submitCall("imported", REQUEST.key("k").caller(Caller.fromHeaders(exported.toHeaders())));
        advanceSeconds(3);

        assertThat(admittedCalls).containsExactly("continued", "imported", "another tenant's");
    }

    @Test
    void keyGainsNoShareByKeepingRunsOpen() {
        configureOneCallPerSecond("max-wait=2min");
        for (int i = 0; i < 40; i++) {
            callRepeatedly("open", createStartedRunRequest("open"));
        }
        scheduleEvery(0.5, () -> submitCall("fresh", createNewRunRequest("fresh")));
        callRepeatedly("plain", REQUEST.key("plain"));
        advanceSeconds(600);

        assertThat(Collections.frequency(admittedCalls, "open"))
                .as("one third, plus 10 borrowed admissions")
                .isBetween(200, 210);
        assertThat(Collections.frequency(admittedCalls, "fresh")).isGreaterThan(190);
        assertThat(Collections.frequency(admittedCalls, "plain")).isGreaterThan(190);
    }

    @Test
    void startedRunNearDeadlineOvertakesNewRunsOfOtherKeys() {
        configureOneCallPerSecond();
        for (int key = 0; key < 100; key++) {
            submitCall("new", createNewRunRequest("key" + key));
        }
        List<CompletableFuture<Permit>> parallel = Stream.generate(
                        () -> quotas.acquireAsync(createStartedRunRequest("k")))
                .limit(15)
                .toList();
        advanceSeconds(30);

        assertThat(parallel)
                .filteredOn(call -> !call.isCompletedExceptionally())
                .hasSizeBetween(9, 11);
        assertThat(getRefusalReason(parallel.get(14))).isEqualTo(Reason.TIMEOUT);
    }

    @Test
    void endlessRunsDoNotStarveCallsWithoutRun() {
        configureOneCallPerSecond();
        for (int i = 0; i < 4; i++) {
            callRepeatedly("run", createStartedRunRequest("k"));
        }
        callRepeatedly("plain", REQUEST.key("k"));
        advanceSeconds(100);

        assertThat(Collections.frequency(admittedCalls, "plain")).isEqualTo(20);
    }
}
