package dev.agentquota.store.local;

import static java.time.Duration.ofHours;
import static java.time.Duration.ofSeconds;
import static org.assertj.core.api.Assertions.assertThat;

import dev.agentquota.Attempt;
import dev.agentquota.ManualTimeSource;
import dev.agentquota.Permit;
import dev.agentquota.QuotaExceededException.Reason;
import dev.agentquota.QuotaRequest;
import dev.agentquota.QuotaSpec;
import dev.agentquota.Quotas;
import java.util.function.Consumer;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** A key's state is evicted once it is empty, and never earlier. */
class KeyEvictionTest {
    private final ManualTimeSource time = new ManualTimeSource();
    private final LocalStore store = new LocalStore();
    private Quotas quotas;

    private void configureQuota(Consumer<QuotaSpec> settings) {
        quotas = Quotas.builder()
                .store(store)
                .timeSource(time)
                .quota("q", settings)
                .build();
    }

    private Attempt tryAcquire(String key) {
        return quotas.tryAcquire(QuotaRequest.of("q").key(key));
    }

    private long countAdmitted(String prefix, int keyCount) {
        return IntStream.range(0, keyCount)
                .filter(i -> tryAcquire(prefix + i).admitted())
                .count();
    }

    @Test
    void excessKeysNeitherGrowTableNorEvictExhaustedKey() {
        configureQuota(q -> q.perKeyRate("1/h").set("max-keys", "100"));
        assertThat(tryAcquire("a").admitted()).isTrue();
        assertThat(countAdmitted("k", 10_000)).isEqualTo(99);
        assertThat(store.getKeyCount()).isEqualTo(100);
        assertThat(tryAcquire("a").refusal().orElseThrow().reason()).isEqualTo(Reason.LIMIT);
    }

    @ParameterizedTest
    @ValueSource(strings = {"token-bucket", "sliding-window", "fixed-window"})
    void timerEvictsKeysOnceEmpty(String algorithm) {
        configureQuota(q -> q.perKeyRate("1/min " + algorithm));
        for (int round = 0; round < 2; round++) {
            assertThat(countAdmitted("k", 5000)).isEqualTo(5000);
            time.advance(ofSeconds(59));
            assertThat(store.getKeyCount()).isEqualTo(5000);
            time.advance(ofSeconds(61));
            assertThat(store.getKeyCount()).isZero();
        }
    }

    @Test
    void retainsKeyWhileCallIsRunning() {
        configureQuota(q -> q.perKeyConcurrency(1));
        try (Permit running = tryAcquire("a").permit()) {
            time.advance(ofHours(10));
            assertThat(tryAcquire("a").admitted()).isFalse();
        }
        time.advance(ofHours(1));
        assertThat(store.getKeyCount()).isZero();
    }

    @Test
    void fullTableEvictsEmptyKeyForNewKey() {
        configureQuota(q -> q.perKeyConcurrency(1).set("max-keys", "200"));
        Permit permit = tryAcquire("a").permit();
        assertThat(countAdmitted("k", 300)).isEqualTo(199);
        permit.close();
        assertThat(countAdmitted("new", 2)).isOne();
    }

    @Test
    @Tag("stress")
    void shortLivedKeysDoNotAccumulateBetweenSweeps() {
        configureQuota(q -> q.perKeyConcurrency(1));
        IntStream.range(0, 300_000).forEach(i -> tryAcquire("k" + i).permit().close());
        assertThat(store.getKeyCount()).isLessThan(150_000);
    }
}
