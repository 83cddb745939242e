package dev.agentquota;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import java.time.Duration;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;

/** The admission of new runs by {@code kv-cache}. */
class KvCacheLimitTest extends QuotaTestBase {

    @BeforeEach
    void configureCache() {
        configureQuotas("kv-cache=100k tokens", "key-by=tenant", "max-wait=5min");
    }

    private static QuotaRequest createRequest(Caller caller, int inputTokens) {
        return REQUEST.caller(caller).cost("input-tokens", inputTokens);
    }

    private Caller startRun(String tenant, int inputTokens) {
        Caller run = Caller.tenant(tenant).withRun();
        assertThat(tryCall(createRequest(run, inputTokens))).isTrue();
        return run;
    }

    private void submitRun(String name, String tenant, int inputTokens) {
        submitCall(name, createRequest(Caller.tenant(tenant).withRun(), inputTokens));
    }

    private long getUsedTokens() {
        return quotas.snapshot("q").kvCache().usedTokens();
    }

    @Test
    void newRunWaitsUntilActiveRunEnds() {
        Caller first = startRun("acme", 60_000);
        assertThat(expectRefusal(createRequest(Caller.tenant("acme").withRun(), 50_000)))
                .hasMessageContaining("kv-cache 100000 tokens");
        startRun("acme", 30_000);
        submitRun("new", "acme", 50_000);
        advanceSeconds(30);
        assertThat(admittedCalls).isEmpty();

        first.endRun();

        assertThat(admittedCalls).containsExactly("new");
        assertThat(getUsedTokens()).isEqualTo(80_000);
    }

    @Test
    void runCountsRunningCallsOrLatestOne() {
        Caller run = Caller.tenant("acme").withRun();
        Permit first = acquirePermit(createRequest(run, 70_000));
        Permit second = acquirePermit(createRequest(run, 50_000));
        assertThat(getUsedTokens()).isEqualTo(120_000);

        first.close();
        second.close();
        assertThat(getUsedTokens()).isEqualTo(50_000);

        Permit last = acquirePermit(createRequest(run, 10_000));
        run.endRun();
        assertThat(getUsedTokens()).isEqualTo(10_000);
        last.close();
        assertThat(getUsedTokens()).isZero();
    }

    @Test
    void startedRunIsNeverHeldBackEvenAfterItsIdleTimeout() {
        Caller first = startRun("acme", 90_000);
        submitRun("new", "acme", 90_000);
        assertThat(tryCall(createRequest(first, 200_000))).isTrue();

        advanceSeconds(59);
        assertThat(admittedCalls).isEmpty();
        advanceSeconds(2);

        assertThat(admittedCalls).containsExactly("new");
        assertThat(tryCall(createRequest(first, 200_000))).isTrue();
    }

    @Test
    void priorityAboveEveryActiveRunIsNotHeldBack() {
        startRun("acme", 100_000);
        Caller urgent = Caller.tenant("acme").withPriority(Priority.HIGH);

        assertThat(tryCall(createRequest(urgent.withRun(), 50_000))).isTrue();
        assertThat(tryCall(createRequest(urgent.withRun(), 50_000))).isFalse();
    }

    @Test
    void oneRunAtATimeStartsBeyondSizeForKeyWithNoActiveRun() {
        startRun("acme", 100_000);
        Caller beyondSize = startRun("globex", 10_000);
        submitRun("initech", "initech", 10_000);
        submitRun("acme", "acme", 10_000);
        assertThat(admittedCalls).isEmpty();

        beyondSize.endRun();

        assertThat(admittedCalls).containsExactly("initech");
    }

    @Test
    void newRunsStartInFairShareOrderAndSmallOnesDoNotPass() {
        startRun("acme", 1);
        startRun("globex", 1);
        Caller large = startRun("acme", 80_000);
        submitRun("acme 1", "acme", 40_000);
        submitRun("acme 2", "acme", 40_000);
        submitRun("acme 3", "acme", 1000);
        submitRun("globex", "globex", 40_000);
        advanceSeconds(5);
        assertThat(admittedCalls).isEmpty();

        large.endRun();

        assertThat(admittedCalls).containsExactlyInAnyOrder("acme 1", "globex");
    }

    @Test
    void namedRunEndsThroughAnotherCaller() {
        tryCall(createRequest(Caller.tenant("acme").withRun("task-17"), 1000));
        Caller.tenant("globex").withRun("task-17").endRun();
        assertThat(getUsedTokens()).isEqualTo(1000);

        Caller.tenant("acme").withRun("task-17").endRun();
        assertThat(getUsedTokens()).isZero();
    }

    @Test
    void runThatAnotherLimitRefusesReleasesItsSpace() {
        quotas.set("q", "total.concurrency", "1");
        acquirePermit(REQUEST);
        assertThat(tryCall(
                        createRequest(Caller.tenant("acme").withRun(), 90_000).maxWait(Duration.ZERO)))
                .isFalse();
        advanceSeconds(2);

        assertThat(getUsedTokens()).isZero();
    }

    @Test
    void callInRunMustGiveInputTokensUnlessInShadowMode() {
        QuotaRequest request = REQUEST.caller(Caller.tenant("acme").withRun());
        assertThatThrownBy(() -> tryCall(request)).hasMessageContaining("input-tokens");

        startRun("acme", 100_000);
        quotas.set("q", "mode", "shadow");
        assertThat(tryCall(request)).isTrue();
    }

    @Test
    void startedRunIsNotHeldBackAfterItsEnd() {
        Caller anonymous = startRun("acme", 10_000);
        anonymous.endRun();
        Caller named = Caller.tenant("acme").withRun("task-17");
        assertThat(tryCall(createRequest(named, 10_000))).isTrue();
        named.endRun();
        startRun("acme", 100_000);

        assertThat(tryCall(createRequest(anonymous, 10_000))).isTrue();
        assertThat(tryCall(createRequest(Caller.tenant("acme").withRun("task-17"), 10_000)))
                .isTrue();
    }

    @Test
    void runStartedInShadowModeIsNotHeldBack() {
        quotas.set("q", "mode", "shadow");
        Caller started = startRun("acme", 10_000);
        quotas.unset("q", "mode");
        startRun("acme", 100_000);

        assertThat(tryCall(createRequest(started, 10_000))).isTrue();
    }

    @Test
    void refusedRunsOfOneKeyDoNotFillCache() {
        configureQuotas("kv-cache=100k tokens", "key-by=tenant", "keys.acme.rate=1/day");
        startRun("acme", 1).endRun();

        assertThat(tryCall(createRequest(Caller.tenant("acme").withRun(), 90_000)))
                .isFalse();

        assertThat(getUsedTokens()).isZero();
    }

    @Test
    void queuedRunsReserveNoSpaceAheadOfEarlierOnes() {
        configureQuotas("kv-cache=100k tokens", "total.concurrency=1", "total.rate=1000/s", "max-wait=5min");
        Permit running = acquirePermit(REQUEST);
        submitCall("no run", REQUEST);
        Caller caller = Caller.tenant("acme");
        submitCall("first", createRequest(caller.withRun(), 60_000));
        advanceSeconds(5);
        submitCall("second", createRequest(caller.withRun(), 60_000));

        running.close();

        assertThat(admittedCalls).containsExactly("no run", "first");
    }
}
