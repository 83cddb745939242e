package dev.agentquota.store.redis;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.tuple;

import dev.agentquota.Attempt;
import dev.agentquota.ManualTimeSource;
import dev.agentquota.QuotaExceededException;
import dev.agentquota.QuotaExceededException.Reason;
import dev.agentquota.QuotaRequest;
import dev.agentquota.QuotaSnapshot.Overridden;
import dev.agentquota.QuotaSnapshot.Use;
import dev.agentquota.Quotas;
import dev.agentquota.QuotasBuilder;
import dev.agentquota.store.redis.support.RedisServer;
import io.lettuce.core.api.sync.RedisCommands;
import io.lettuce.core.codec.ByteArrayCodec;
import java.io.IOException;
import java.time.Duration;
import java.time.Instant;
import java.util.List;
import java.util.stream.IntStream;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.RegisterExtension;

/**
 * Tests that Redis data written by the first release is fully readable. The header of format-1.txt lists the operations
 * that produced it.
 */
@Tag("integration")
class Format1Test {
    private static final Instant CAPTURED_AT = Instant.parse("2024-01-10T12:00:10Z");
    private static final List<String> SPECIAL_CHARACTER_KEYS =
            List.of("a}b", "{a}", "a{b", "org:42", "100%", "%007d", "café", "🙂", "a b", "a\nb");

    @RegisterExtension
    final RedisTestNodes nodes = new RedisTestNodes();

    private final RedisServer server = nodes.closeAfterTest(RedisServer.startStandalone());
    private final ManualTimeSource time = new ManualTimeSource(CAPTURED_AT);
    private Quotas quotas;

    /** The configuration under which the records were written. */
    static void configureQuotas(QuotasBuilder builder) {
        builder.quota(
                        "algorithms",
                        q -> q.totalRate("3/min, 1000 tokens/min sliding-window, 50 usd/day, 6 images/min leaky-bucket")
                                .totalConcurrency(3))
                .quota("debt", q -> q.perKeyRate("60 tokens/min, 10 usd/day"))
                .quota(
                        "loans",
                        q -> q.totalRate("100/min")
                                .totalConcurrency(10)
                                .perKeyRate("2/min")
                                .set("per-key.concurrency", "1")
                                .set("per-key.borrow", "3x"))
                .quota("odd:{names}%", q -> q.perKeyRate("100 usd/month"))
                .quota(
                        "sharded",
                        q -> q.totalRate("50 usd/week")
                                .perKeyRate("20 usd/week")
                                .set("shard", "models"))
                .quota("reset", q -> q.totalRate("100 usd/day").perKeyRate("10 usd/day"))
                .quota("crowded", q -> q.perKeyRate("5 usd/day").set("max-keys", "2"))
                .quota("plans", q -> q.perKeyRate("10 usd/month").set("tiers.pro.rate", "100 usd/month"))
                .quota("hourly", q -> q.totalRate("3 usd/h"))
                .quota("replaced", q -> q.totalRate("100 usd/month"))
                .quota("replaced-for-a-key", q -> q.perKeyRate("100 usd/month"))
                .quota("bucket", q -> q.totalRate("30 usd/h"))
                .quota("tuned", q -> q.totalRate("60/min, 1000/day").totalConcurrency(8))
                .quota("backoff", q -> q.totalRate("100/s").set("backoff", "true"));
    }

    @BeforeEach
    void loadRecords() throws IOException {
        RedisCommands<byte[], byte[]> redis = nodes.createClient(server.getUri())
                .connect(ByteArrayCodec.INSTANCE)
                .sync();
        Format1Fixture.loadDump("format-1.txt", redis);
        nodes.storeSettings = store -> store.prefix("agent-quota").clientClock(true);
        nodes.quotaSettings = builder -> configureQuotas(builder.timeSource(time));
        quotas = nodes.startNode(server.getUri());
    }

    @Test
    void everyAlgorithmResumesFromStoredUsage() {
        assertThat(describeTotalUsage("algorithms"))
                .containsExactly(
                        "1.5 of 3.0 requests",
                        "280.0 of 1000.0 tokens",
                        "1.5 of 50.0 usd",
                        "1.0 of 6.0 images",
                        "1.0 of 3.0 slots");
        time.advance(Duration.ofSeconds(55));
        assertThat(describeTotalUsage("algorithms"))
                .as("the lease of the open call has expired, and its estimates on rates stay charged")
                .containsExactly(
                        "0.0 of 3.0 requests",
                        "200.0 of 1000.0 tokens",
                        "1.5 of 50.0 usd",
                        "0.0 of 6.0 images",
                        "0.0 of 3.0 slots");
        time.advance(Duration.ofHours(12));
        assertThat(describeTotalUsage("algorithms")).allMatch(use -> use.startsWith("0.0 "));
    }

    @Test
    void preservesDebt() {
        assertThat(describeKeyUsage("debt", "ada")).containsExactly("150.0 of 60.0 tokens", "12.5 of 10.0 usd");
        assertThat(expectRefusal(createUsdRequest("debt", 1).cost("tokens", 1).key("ada"))
                        .retryAfter())
                .contains(Duration.ofHours(12).minusSeconds(10));
    }

    @Test
    void preservesLoans() {
        assertThat(quotas.snapshot("loans", "ada").limits())
                .extracting(Use::unit, Use::loan, Use::used)
                .containsExactlyInAnyOrder(
                        tuple("requests", false, 2.0),
                        tuple("requests", true, 1.0),
                        tuple("slots", false, 1.0),
                        tuple("slots", true, 2.0));
        assertThat(expectRefusal(QuotaRequest.of("loans").key("ada")).reason()).isEqualTo(Reason.LIMIT);
    }

    @Test
    void preservesSpendOfKeysWithSpecialCharacters() {
        for (int i = 0; i < SPECIAL_CHARACTER_KEYS.size(); i++) {
            String key = SPECIAL_CHARACTER_KEYS.get(i);
            assertThat(describeKeyUsage("odd:{names}%", key)).as(key).containsExactly(i + 1.0 + " of 100.0 usd");
            assertThat(tryCall(createUsdRequest("odd:{names}%", 100 - i).key(key)))
                    .as(key)
                    .isFalse();
            assertThat(tryCall(createUsdRequest("odd:{names}%", 50).key(key)))
                    .as(key)
                    .isTrue();
            assertThat(describeKeyUsage("odd:{names}%", key)).as(key).containsExactly(i + 51.0 + " of 100.0 usd");
        }
    }

    @Test
    void preservesSpendInNamedShard() {
        assertThat(describeTotalUsage("sharded")).containsExactly("7.0 of 50.0 usd");
        assertThat(describeKeyUsage("sharded", "a}b")).containsExactly("7.0 of 20.0 usd");
    }

    @Test
    void resetStillAppliesToIdleKeys() {
        assertThat(describeTotalUsage("reset")).containsExactly("1.0 of 100.0 usd");
        assertThat(describeKeyUsage("reset", "idle")).containsExactly("0.0 of 10.0 usd");
        assertThat(describeKeyUsage("reset", "busy")).containsExactly("1.0 of 10.0 usd");
        assertThat(tryCall(createUsdRequest("reset", 10).key("idle"))).isTrue();
    }

    @Test
    void liveKeysStillCountAgainstMaxKeys() {
        assertThat(expectRefusal(createUsdRequest("crowded", 1).key("third")).reason())
                .isEqualTo(Reason.TOO_MANY_KEYS);
        assertThat(tryCall(createUsdRequest("crowded", 1).key("first"))).isTrue();
        assertThat(tryCall(createUsdRequest("crowded", 1).key("sec}ond"))).isTrue();
    }

    @Test
    void preservesSpendInCallerTier() {
        assertThat(tryCall(createUsdRequest("plans", 71).key("acme").tier("pro")))
                .isFalse();
        assertThat(tryCall(createUsdRequest("plans", 70).key("acme").tier("pro")))
                .isTrue();
    }

    @Test
    void preservesKeyOverrides() {
        assertThat(describeKeyUsage("plans", "moved")).containsExactly("4.0 of 100.0 usd");
        assertThat(describeKeyUsage("plans", "raised")).containsExactly("0.0 of 20.0 usd");
        assertThat(tryCall(createUsdRequest("plans", 5000).key("lifted"))).isTrue();
        assertThat(expectRefusal(createUsdRequest("plans", 1).key("run}away")).reason())
                .isEqualTo(Reason.PAUSED);
        assertThat(tryCall(createUsdRequest("plans", 11).key("demoted").tier("pro")))
                .as("an unknown tier falls back to the per-key limits")
                .isFalse();
    }

    @Test
    void preservesSpendOfConfiguredHourlyUsdLimit() {
        assertThat(describeTotalUsage("hourly")).containsExactly("2.0 of 3.0 usd");
        assertThat(tryCall(createUsdRequest("hourly", 1.5))).isFalse();
    }

    @Test
    void dailyOverrideStillReplacesMonthlyBudget() {
        assertThat(describeTotalUsage("replaced")).containsExactly("7.0 of 10.0 usd");
        quotas.set("replaced", "total.rate", "5/s");
        assertThat(countDaysAdmittingOneCall(createUsdRequest("replaced", 10), 15))
                .isEqualTo(15);
        quotas.unset("replaced", "total.rate");
        assertThat(describeTotalUsage("replaced")).singleElement().asString().endsWith(" of 100.0 usd");
    }

    @Test
    void dailyKeyOverrideReplacesMonthlyBudgetUntilExpiry() {
        assertThat(describeKeyUsage("replaced-for-a-key", "ada")).containsExactly("3.0 of 10.0 usd");
        assertThat(countDaysAdmittingOneCall(
                        createUsdRequest("replaced-for-a-key", 10).key("ada"), 13))
                .isEqualTo(13);
        time.advance(Duration.ofDays(1));
        assertThat(describeKeyUsage("replaced-for-a-key", "ada"))
                .singleElement()
                .asString()
                .endsWith(" of 100.0 usd");
    }

    private long countDaysAdmittingOneCall(QuotaRequest request, int days) {
        return IntStream.range(0, days)
                .filter(day -> {
                    time.advance(Duration.ofDays(1));
                    return tryCall(request) && !tryCall(request);
                })
                .count();
    }

    @Test
    void hourlyUsdOverrideRemainsTokenBucket() {
        assertThat(describeTotalUsage("bucket")).containsExactly("3.0 of 3.0 usd");
        assertThat(expectRefusal(createUsdRequest("bucket", 1)).retryAfter()).contains(Duration.ofMinutes(20));
        time.advance(Duration.ofMinutes(20));
        assertThat(tryCall(createUsdRequest("bucket", 1))).isTrue();
    }

    @Test
    void permanentOverridesPersistAndTimedOverridesExpire() {
        Instant expiresAt = CAPTURED_AT.plus(Duration.ofHours(1));
        assertThat(quotas.snapshot("tuned").overrides())
                .extracting(Overridden::setting, Overridden::value, Overridden::expires)
                .containsExactly(
                        tuple("max-wait", "5s", expiresAt),
                        tuple("reserve.high", "20%", null),
                        tuple("total.concurrency", "2", null),
                        tuple("total.rate", "5/s", expiresAt));
        assertThat(describeTotalUsage("tuned"))
                .containsExactlyInAnyOrder("0.0 of 5.0 requests", "0.0 of 1000.0 requests", "0.0 of 2.0 slots");
        time.advance(Duration.ofHours(1));
        assertThat(quotas.snapshot("tuned").overrides())
                .extracting(Overridden::setting)
                .containsExactly("reserve.high", "total.concurrency");
        assertThat(describeTotalUsage("tuned"))
                .containsExactlyInAnyOrder("0.0 of 60.0 requests", "0.0 of 1000.0 requests", "0.0 of 2.0 slots");
    }

    @Test
    void preservesBackoffUntilExpiry() {
        QuotaExceededException paused = expectRefusal(QuotaRequest.of("backoff"));
        assertThat(paused.reason()).isEqualTo(Reason.PAUSED);
        assertThat(paused.retryAfter()).contains(Duration.ofSeconds(60));
        time.advance(Duration.ofSeconds(60));
        assertThat(tryCall(QuotaRequest.of("backoff"))).isTrue();
    }

    private static QuotaRequest createUsdRequest(String quota, double amount) {
        return QuotaRequest.of(quota).cost("usd", amount);
    }

    private boolean tryCall(QuotaRequest request) {
        try (Attempt attempt = quotas.tryAcquire(request)) {
            return attempt.admitted();
        }
    }

    private QuotaExceededException expectRefusal(QuotaRequest request) {
        return quotas.tryAcquire(request).refusal().orElseThrow();
    }

    private List<String> describeTotalUsage(String quota) {
        return describeUsage(quotas.snapshot(quota).total());
    }

    private List<String> describeKeyUsage(String quota, String key) {
        return describeUsage(quotas.snapshot(quota, key).limits());
    }

    private static List<String> describeUsage(List<Use> uses) {
        return uses.stream()
                .map(use -> use.used() + " of " + use.capacity() + " " + use.unit())
                .toList();
    }
}
