package dev.agentquota;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import com.sun.management.ThreadMXBean;
import dev.agentquota.QuotaExceededException.Reason;
import java.lang.management.ManagementFactory;
import java.time.Duration;
import java.time.Instant;
import java.util.List;
import java.util.Set;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

/** Tests the parsing, layering and resolution of quota settings. */
class SettingsTest extends QuotaTestBase {
    private List<String> getLimitTexts(QuotaRequest request) {
        return quotas.remaining(request).stream().map(QuotaSnapshot.Use::limit).toList();
    }

    @Test
    void higherLayerReplacesOnlyLimitsOfSameUnitAndKind() {
        configureQuotas(
                "per-key.rate=20/min, 2/s, 20k tokens/min, 5M tokens/day",
                "tiers.pro.rate=200/min",
                "keys.vip.tier=pro",
                "keys.vip.rate=unlimited tokens/day");
        quotas.define("q", q -> q.perKeyRate("1/min, 9/day").perKeyConcurrency(3));
        QuotaRequest request = REQUEST.cost("tokens", 0);
        assertThat(getLimitTexts(request.key("a")))
                .containsExactlyInAnyOrder(
                        "20/min", "2/s", "9/day", "20000 tokens/min", "5000000 tokens/day", "concurrency 3");
        quotas.set("q", "per-key.rate", "40/min");
        assertThat(getLimitTexts(request.key("a").tier("unlisted")))
                .containsExactlyInAnyOrder(
                        "40/min", "9/day", "20000 tokens/min", "5000000 tokens/day", "concurrency 3");
        assertThat(getLimitTexts(request.key("vip")))
                .containsExactlyInAnyOrder("200/min", "9/day", "20000 tokens/min", "concurrency 3");
        assertThat(quotas.snapshot("q", "vip").limits())
                .extracting(use -> use.source() + " " + use.layer())
                .contains("tiers.pro.rate configuration", "per-key.concurrency annotation");
        quotas.set("q", "keys.vip.rate", "unlimited");
        quotas.set("q", "keys.vip.concurrency", "Unlimited");
        assertThat(getLimitTexts(request.key("vip"))).isEmpty();
    }

    @Test
    void keyEntryOverridesOrExtendsCallerTier() {
        configureQuotas(
                "per-key.rate=1/min",
                "tiers.pro.rate=2/min",
                "tiers.max.rate=3/min",
                "keys.a.tier=pro",
                "keys.b.concurrency=4");
        assertThat(getLimitTexts(REQUEST.key("a").tier("max"))).containsExactly("2/min");
        assertThat(getLimitTexts(REQUEST.key("b").tier("max"))).containsExactly("3/min", "concurrency 4");
    }

    @Test
    void keyNamesMatchExactlyAndKeywordsAreRelaxed() {
        configureQuotas(
                "PER_KEY.Rate=1/min",
                "keys.Team_A.rate=2/min",
                "keys.team-a.rate=3/min",
                "keys[gpt-4.1].rate=4/min",
                "Keys.org:42.RATE=5/min",
                "keys.v1.2.rate=6/min",
                "maxWait=1s");
        assertThat(Stream.of("teama", "Team_A", "team-a", "gpt-4.1", "org:42", "v1.2")
                        .map(key -> exhaustLimit(REQUEST.key(key))))
                .containsExactly(1, 2, 3, 4, 5, 6);
        assertThat(quotas.snapshot("q").settings()).containsKeys("per-key.rate", "keys[gpt-4.1].rate", "max-wait");
    }

    @ParameterizedTest
    @CsvSource(delimiter = '|', textBlock = """
            total.rate=1,5/s               | ambiguous
            total.rat=1/s                  | Under 'total' there are rate, concurrency
            rate=1/s                       | A quota has total.rate
            keys.a=1/s                     | no such setting
            total.rate=                    | empty
            total.concurrency=-1           | negative
            total.concurrency=1.5          | whole number
            max-wait=30                    | no unit of time
            aging=0                        | longer than 0
            per-key.borrow=0.5x            | from 1x
            per-key.weight=0               | from 0.001
            per-key.priority=urgent        | one of critical, high, normal, low, background
            reserve.critical=10            | with its sign
            reserve.low=95%                | more than 100%
            shed.signal=gpu                | one of cpu, usage
            shed.above=100%                | under 100%
            breaker.failure-rate=0%        | over 0%
            backoff=maybe                  | one of true
            keys.a.tier=Pro                | write 'pro'
            shard=other                    | in the configuration
            total.rate=5 usd/day           | not every call pays 'usd'
            """)
    void invalidOverrideReportsCauseAndChangesNothing(String assignment, String expectedMessage) {
        configureQuotas("total.rate=5/min", "reserve.high=10%", "tiers.pro.weight=2");
        QuotaSnapshot before = quotas.snapshot("q");
        String[] pathAndValue = assignment.split("=", -1);
        assertThatThrownBy(() -> quotas.set("q", pathAndValue[0], pathAndValue[1]))
                .isInstanceOf(QuotaConfigurationException.class)
                .hasMessageContaining(expectedMessage);
        assertThat(quotas.snapshot("q")).isEqualTo(before);
    }

    @Test
    void rejectsConflictingDuplicateSetting() {
        configureQuotas("total.rate=60/min", "TOTAL.rate=60 RPM");
        assertThatThrownBy(() -> configureQuotas("total.rate=60/min", "total.rate=5/s"))
                .hasMessageContaining("set twice");
    }

    @Test
    void overrideMayLimitOnlyUnitsThatEveryCallDeclares() {
        configureQuotas("total.rate=5/min");
        quotas.expectCalls("q", Set.of("tokens", "usd"), false);
        assertThat(tryCall(REQUEST.cost("Tokens", 1))).isTrue();
        quotas.set("q", "total.rate", "2 tokens/min");
        assertThat(exhaustLimit(REQUEST.cost("tokens", 1))).isEqualTo(2);
        assertThatThrownBy(() -> quotas.set("q", "total.rate", "2 usd/min"))
                .hasMessageContaining("not every call pays");
    }

    @Test
    void perKeyOverrideAlsoLimitsCallsWithoutKey() {
        configureQuotas("total.rate=100/min");
        quotas.set("q", "per-key.rate", "2/min");
        assertThat(exhaustLimit(REQUEST)).isEqualTo(2);
        assertThat(exhaustLimit(REQUEST.caller(Caller.agent("a")))).isEqualTo(2);
    }

    @Test
    @Timeout(20)
    void keySnapshotDoesNotEnumerateAllEntries() {
        int entryCount = 20_000;
        configureQuotas(builder -> builder.quota("q", q -> {
            for (int i = 0; i < entryCount; i++) {
                q.set("keys.k" + i + ".weight", "2");
            }
        }));
        ThreadMXBean threadBean = ManagementFactory.getPlatformMXBean(ThreadMXBean.class);
        quotas.snapshot("q", "k0"); // loads the classes
        long before = threadBean.getCurrentThreadAllocatedBytes();
        quotas.snapshot("q", "k0");
        assertThat(threadBean.getCurrentThreadAllocatedBytes() - before)
                .as("bytes for one key")
                .isLessThan(entryCount);
        for (int i = 0; i < entryCount; i++) {
            assertThat(quotas.snapshot("q", "k" + i).weight()).isEqualTo(2);
        }
    }

    @Test
    void overrideExpiresAfterTtl() {
        configureQuotas("total.rate=5/h");
        assertThat(quotas.set("q", "Total.Rate", "9/h", Duration.ofMinutes(1)))
                .isEqualTo(new Quotas.Change("q", "total.rate", "5/h", "9/h"));
        assertThat(quotas.snapshot("q").overrides())
                .containsExactly(new QuotaSnapshot.Overridden(
                        "total.rate", "9/h", "5/h", Instant.parse("2024-01-01T00:01:00Z")));
        advanceSeconds(60);
        assertThat(exhaustLimit(REQUEST)).isEqualTo(5);
        assertThat(quotas.unset("q", "total.rate")).isEmpty();
    }

    @Test
    void rejectsInvalidOrIncompleteRequest() {
        configureQuotas("per-key.rate=5 tokens/min", "a:shard=one", "b:shard=two");
        assertThatThrownBy(() -> tryCall(REQUEST.key("a"))).hasMessageContaining("no cost in that unit");
        assertThatThrownBy(() -> tryCall(REQUEST.key(" ").cost("tokens", 0))).hasMessageContaining("has no key");
        assertThatThrownBy(() -> REQUEST.cost("tokens", -1)).hasMessageContaining("not negative");
        assertThatThrownBy(() -> REQUEST.cost("tokens", Double.NaN)).hasMessageContaining("finite");
        assertThatThrownBy(() -> REQUEST.key("k".repeat(1025))).hasMessageContaining("at most 1024");
        assertThatThrownBy(() -> REQUEST.and(REQUEST)).hasMessageContaining("twice");
        assertThatThrownBy(() -> tryCall(QuotaRequest.of("Q"))).hasMessageContaining("write 'q'");
        assertThatThrownBy(() -> tryCall(QuotaRequest.of("a").and(QuotaRequest.of("b"))))
                .hasMessageContaining("cannot span shards");
        assertThatThrownBy(() -> quotas.expectCalls("q", Set.of("tokens"), false))
                .hasMessageContaining("key-by");
        assertThatThrownBy(() -> quotas.expectCalls("q", Set.of(), true)).hasMessageContaining("'tokens'");
    }

    @ParameterizedTest
    @CsvSource({"agent, research", "tenant, acme"})
    void resolvesKeyFromInnermostCaller(String keyBy, String key) {
        configureQuotas("key-by=" + keyBy, "per-key.rate=0/min");
        try (Scope outer = Caller.agent("planner").withTenant("acme").enter();
                Scope inner = Caller.agent("research").enter()) {
            assertThat(expectRefusal(REQUEST).key()).isEqualTo(key);
            assertThat(expectRefusal(REQUEST.key("own")).key()).isEqualTo("own");
        }
        assertThatThrownBy(() -> tryCall(REQUEST)).hasMessageContaining("which " + keyBy + " is calling");
    }

    @ParameterizedTest
    @CsvSource({
        ",,x,NORMAL",
        "HIGH,,x,HIGH",
        "LOW,HIGH,x,LOW",
        "LOW,CRITICAL,x,CRITICAL",
        "HIGH,,free,LOW",
        "CRITICAL,,free,CRITICAL",
        "CRITICAL,,pinned,BACKGROUND"
    })
    void resolvesLowestPriorityUnlessCriticalOrPinned(
            Priority outer, Priority requestPriority, String key, Priority expected) {
        configureQuotas("tiers.free.priority=low", "keys.free.tier=free", "keys.pinned.priority=background");
        QuotaRequest request = REQUEST.key(key).caller(Caller.none().withPriority(outer));
        assertThat(tryCall(requestPriority == null ? request : request.priority(requestPriority)))
                .isTrue();
        assertThat(quotas.stats("q").admitted(expected)).isOne();
    }

    @Test
    void admitsOnlyListedKeysWhenPerKeyModeIsPaused() {
        configureQuotas("per-key.mode=paused", "keys.alerts.mode=enforce");
        assertThat(tryCall(REQUEST.key("alerts"))).isTrue();
        assertThat(expectRefusal(REQUEST.key("stranger")).reason()).isEqualTo(Reason.PAUSED);
        assertThat(expectRefusal(REQUEST).reason()).isEqualTo(Reason.PAUSED);
    }

    @Test
    void shadowModeAdmitsAllAndCountsShadowRefusals() {
        configureQuotas("mode=shadow", "total.rate=2/min", "total.concurrency=1");
        assertThat(IntStream.range(0, 5).allMatch(i -> tryCall(REQUEST))).isTrue();
        assertThat(quotas.stats("q").shadowed(Priority.NORMAL, Reason.LIMIT)).isEqualTo(3);
        quotas.set("q", "mode", "enforce");
        assertThat(expectRefusal(REQUEST).limit()).isEqualTo("2/min");
        advanceSeconds(30);
        assertThat(tryCall(REQUEST)).isTrue();
    }

    @Test
    void totalLimitAppliesToKeyInShadowMode() {
        configureQuotas("total.rate=5/min", "per-key.rate=2/min", "per-key.mode=shadow");
        assertThat(exhaustLimit(REQUEST.key("a"))).isEqualTo(5);
        assertThat(quotas.stats("q").shadowed(Priority.NORMAL, Reason.LIMIT)).isEqualTo(3);
    }

    @Test
    void disabledQuotasAdmitEverything() {
        configureQuotas(builder -> builder.enabled(false), "total.rate=0/min");
        try (Permit permit = quotas.acquire(REQUEST.and(QuotaRequest.of("unknown")))) {
            permit.settle("tokens", 5);
        }
        assertThat(quotas.stats("q").admitted(Priority.NORMAL)).isZero();
    }

    @ParameterizedTest
    @CsvSource({"5/s, 2/min", "10/day,", "unlimited, '2 per min, 9 usd/day'"})
    void overrideSnapshotListsOnlyReplacedLimits(String override, String expectedReplaced) {
        configureQuotas("total.rate=2 per min, 9 usd/day");
        quotas.set("q", "total.rate", override);
        assertThat(quotas.snapshot("q").overrides().get(0).replaces()).isEqualTo(expectedReplaced);
    }
}
