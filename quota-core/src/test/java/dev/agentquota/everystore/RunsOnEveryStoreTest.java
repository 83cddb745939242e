package dev.agentquota.everystore;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.catchThrowableOfType;
import static org.awaitility.Awaitility.await;

import dev.agentquota.Attempt;
import dev.agentquota.Balance;
import dev.agentquota.Caller;
import dev.agentquota.Permit;
import dev.agentquota.QuotaExceededException;
import dev.agentquota.QuotaExceededException.Reason;
import dev.agentquota.QuotaRequest;
import dev.agentquota.Quotas;
import dev.agentquota.Scope;
import dev.agentquota.everystore.ScenarioRunner.ScenarioNodes;
import dev.agentquota.spi.QuotaIntegration;
import dev.agentquota.spi.RunRemainder;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.junit.jupiter.api.AutoClose;
import org.junit.jupiter.api.DynamicNode;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.TestFactory;

/** Tests {@code per-run} limits on every store. */
@Tag("integration")
class RunsOnEveryStoreTest {

    private static final QuotaRequest REQUEST = QuotaRequest.of("q");

    @AutoClose
    private final ScenarioRunner scenarios = new ScenarioRunner();

    @TestFactory
    Stream<DynamicNode> enforcesRunLimits() {
        return scenarios.createTestsForEveryStore(Map.of(
                "parallel sub-agents share a run limit", this::verifyParallelSubAgents,
                "a run waits for its holds, and blocks no other run", this::verifyHolds,
                "the remainder counts settled spend on any node, and no holds", this::verifyRemainder,
                "the first call fixes the run limit", this::verifyLimitFixedByFirstCall,
                "a run is retained for a day after its last call, or while it is referenced", this::verifyRetention,
                "an anonymous run is removed once it is unreferenced", this::verifyAnonymousRunRemoval));
    }

    private static void startNodes(ScenarioNodes nodes) {
        nodes.startNodes(builder -> builder.quota(
                "q",
                q -> q.set("per-run", "50 requests, 2 usd")
                        .set("total.rate", "1M/day")
                        .set("tiers.pro.per-run", "10 usd")
                        .set("tiers.free.per-run", "unlimited")));
    }

    private static Caller createRunCaller(String tenant) {
        return Caller.tenant(tenant).withRun("task-17");
    }

    private static QuotaRequest createRequest(Caller caller, double usd) {
        return REQUEST.caller(caller).cost("usd", usd);
    }

    private static boolean trySpend(Quotas node, Caller caller, double usd) {
        try (Attempt attempt = node.tryAcquire(createRequest(caller, usd))) {
            return attempt.admitted();
        }
    }

    private static Balance getRunBalance(Quotas node, Caller caller) {
        try (Scope scope = caller.restore()) {
            return node.runBalance("q", "USD");
        }
    }

    private void verifyRemainder(ScenarioNodes nodes) {
        startNodes(nodes);
        assertThat(trySpend(nodes.getFirst(), createRunCaller("acme"), 0.5)).isTrue();

        try (Permit _ =
                nodes.getFirst().acquire(REQUEST.caller(createRunCaller("acme")).cost("usd", 0.25, 1))) {
            await().untilAsserted(() -> assertThat(QuotaIntegration.of(nodes.getLast())
                            .readRunRemainders(createRequest(createRunCaller("acme"), 0.125))
                            .join())
                    .containsExactlyInAnyOrder(
                            new RunRemainder("q", "requests", 48, 1), new RunRemainder("q", "usd", 1.5, 0.125)));
        }
    }

    private void verifyParallelSubAgents(ScenarioNodes nodes) {
        startNodes(nodes);
        Caller parent = Caller.tenant("acme").withRun();
        Caller subAgent =
                Caller.fromHeaders(parent.toHeaders()).withAgent("sub").withTenant("other");

        List<CompletableFuture<Object>> calls = IntStream.range(0, 30)
                .mapToObj(i -> (i % 2 == 0
                                ? nodes.getFirst().acquireAsync(createRequest(parent, 0.1))
                                : nodes.getLast().acquireAsync(createRequest(subAgent, 0.1)))
                        .<Object>handle((permit, error) -> {
                            if (permit != null) {
                                permit.close();
                            }
                            return error instanceof QuotaExceededException refusal ? refusal.reason() : "admitted";
                        }))
                .toList();
        await().until(() -> {
            nodes.clock.jumpTo(nodes.clock.getInstant().plusSeconds(1));
            return calls.stream().allMatch(CompletableFuture::isDone);
        });

        assertThat(calls.stream()
                        .map(CompletableFuture::join)
                        .collect(Collectors.groupingBy(outcome -> outcome, Collectors.counting())))
                .isEqualTo(Map.of("admitted", 20L, Reason.RUN_LIMIT, 10L));
        QuotaExceededException refusal = catchThrowableOfType(
                QuotaExceededException.class, () -> nodes.getLast().acquire(createRequest(subAgent, 0.1)));
        assertThat(refusal.limit()).isEqualTo("2 usd/run");
        assertThat(refusal.retryAfter()).isEmpty();
        assertThat(refusal.balance().orElseThrow().spent()).isEqualByComparingTo("2");
        assertThat(nodes.getLast().snapshot("q").total().get(0).used())
                .as("a refused call pays nothing")
                .isEqualTo(20);
        assertThat(trySpend(nodes.getLast(), Caller.tenant("acme"), 100))
                .as("in no run")
                .isTrue();
    }

    private void verifyHolds(ScenarioNodes nodes) {
        startNodes(nodes);
        Permit first =
                nodes.getFirst().acquire(REQUEST.caller(createRunCaller("acme")).cost("usd", 0.5, 1.8));
        CompletableFuture<Permit> second = nodes.getLast().acquireAsync(createRequest(createRunCaller("acme"), 1));
        await().until(() -> nodes.getLast().snapshot("q", "acme").waiting() == 1);
        assertThat(getRunBalance(nodes.getLast(), createRunCaller("acme")).held())
                .isEqualByComparingTo("1.8");
        assertThat(trySpend(nodes.getLast(), Caller.tenant("acme").withRun("another"), 1))
                .isTrue();
        assertThat(trySpend(nodes.getLast(), createRunCaller("bolt"), 2)).isTrue();
        assertThat(second).isNotDone();

        first.settle("usd", 0.25);
        first.close();

        await().until(() -> {
            nodes.clock.jumpTo(nodes.clock.getInstant().plusMillis(200));
            return second.isDone();
        });
        second.join().settle("usd", 3);
        second.join().close();
        Balance runBalance = getRunBalance(nodes.getLast(), createRunCaller("acme"));
        assertThat(List.of(runBalance.key(), runBalance.limit(), runBalance.spent(), runBalance.remaining()))
                .map(Object::toString)
                .containsExactly("task-17", "2", "3.25", "0");
    }

    private void verifyLimitFixedByFirstCall(ScenarioNodes nodes) {
        startNodes(nodes);
        assertThat(getRunBalance(nodes.getFirst(), createRunCaller("up").withTier("pro"))
                        .limit())
                .isEqualByComparingTo("10");
        assertThat(trySpend(nodes.getFirst(), createRunCaller("up"), 1.5)).isTrue();
        assertThat(trySpend(nodes.getFirst(), createRunCaller("down").withTier("pro"), 0))
                .isTrue();
        assertThat(trySpend(nodes.getFirst(), createRunCaller("lifted").withTier("free"), 50))
                .isTrue();
        nodes.getLast().set("q", "per-run", "100 usd");

        assertThat(trySpend(nodes.getLast(), createRunCaller("up").withTier("free"), 1))
                .isFalse();
        assertThat(trySpend(nodes.getLast(), createRunCaller("down"), 11)).isFalse();
        assertThat(trySpend(nodes.getLast(), createRunCaller("down"), 10)).isTrue();
        assertThat(trySpend(nodes.getLast(), createRunCaller("lifted"), 500)).isTrue();
        assertThat(trySpend(nodes.getLast(), createRunCaller("new"), 100)).isTrue();
    }

    private void verifyRetention(ScenarioNodes nodes) {
        startNodes(nodes);
        Caller referencedCaller = Caller.none().withRun();
        Permit permit = nodes.getFirst().acquire(createRequest(referencedCaller, 0.5));
        permit.settle("usd", 1.5);
        permit.close();
        assertThat(trySpend(nodes.getFirst(), createRunCaller("acme"), 2)).isTrue();
        for (int day = 0; day < 3; day++) {
            nodes.clock.jumpTo(nodes.clock.getInstant().plus(Duration.ofHours(23)));
            assertThat(trySpend(nodes.getFirst(), createRunCaller("acme"), 0)).isTrue();
            assertThat(getRunBalance(nodes.getFirst(), createRunCaller("acme")).remaining())
                    .isZero();
        }

        nodes.clock.jumpTo(nodes.clock.getInstant().plus(Duration.ofHours(24)));

        assertThat(trySpend(nodes.getLast(), createRunCaller("acme").withTier("pro"), 10))
                .isTrue();
        assertThat(trySpend(nodes.getFirst(), referencedCaller, 0.6)).isFalse();
        assertThat(trySpend(nodes.getFirst(), referencedCaller, 0.5)).isTrue();
    }

    private void verifyAnonymousRunRemoval(ScenarioNodes nodes) {
        startNodes(nodes);
        Map<String, String> exported = createExhaustedRun(nodes.getFirst()).toHeaders();
        // Builds the header by hand, because toHeaders() would mark the run as exported.
        Map<String, String> anonymous =
                Map.of("agent-quota-run", createExhaustedRun(nodes.getFirst()).run());

        await().until(() -> {
            System.gc();
            return getRunBalance(nodes.getLast(), Caller.fromHeaders(anonymous))
                            .spent()
                            .signum()
                    == 0;
        });
        assertThat(trySpend(nodes.getLast(), Caller.fromHeaders(exported), 1)).isFalse();
    }

    private static Caller createExhaustedRun(Quotas node) {
        Caller caller = Caller.none().withRun();
        assertThat(trySpend(node, caller, 2)).isTrue();
        assertThat(getRunBalance(node, Caller.fromHeaders(Map.of("agent-quota-run", caller.run())))
                        .spent())
                .isEqualByComparingTo("2");
        return caller;
    }
}
