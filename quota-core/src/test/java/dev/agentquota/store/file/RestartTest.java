package dev.agentquota.store.file;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.awaitility.Awaitility.await;

import dev.agentquota.Permit;
import dev.agentquota.QuotaRequest;
import dev.agentquota.Quotas;
import dev.agentquota.spi.QuotaIntegration;
import java.io.IOException;
import java.math.BigDecimal;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.List;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

class RestartTest extends FileFixture {
    @ParameterizedTest
    @ValueSource(strings = {"fixed-window", "sliding-window", "token-bucket"})
    void budgetIsEnforcedAcrossRestartsAndCrashes(String algorithm) {
        settings = q -> q.totalRate("90/day " + algorithm + ", 1000/s").totalConcurrency(40);
        startQuotas();
        int admittedCount = 0;
        for (int restartIndex = 0; restartIndex < 4; restartIndex++) {
            // The slots are never released, and must be free after the restart.
            for (int call = 0; call < 40; call++) {
                admittedCount += quotas.tryAcquire(QuotaRequest.of("q")).admitted() ? 1 : 0;
            }
            restartQuotas(restartIndex % 2 == 0);
        }
        assertThat(admittedCount).isEqualTo(90);
        time.advance(Duration.ofHours(25));
        restartQuotas();
        assertThat(quotas.snapshot("q").total().get(0).used()).isZero();
    }

    @Test
    void recoveryFindsLastCommitAtAnyFileOffset() {
        startQuotas();
        for (int call = 1; call <= 100; call++) {
            spendUsd("acme", 1);
            time.advance(Duration.ofSeconds(1));
            Path copy = store.callOnWriterThread(() -> StoreDirectoryCopier.copyFiles(directory, root));
            try (Quotas restored = Quotas.builder()
                    .store(FileStore.in(copy))
                    .timeSource(time)
                    .quota("q", settings)
                    .build()) {
                assertThat(restored.balance("q", "acme", "usd").spent().intValue())
                        .isEqualTo(call);
            }
        }
    }

    @Test
    void cleanShutdownUnderLoadPersistsExactSpend() {
        startQuotas();
        exceedWriteRateThreshold();
        int writesBefore = disk.writeCount.get();
        IntStream.range(0, 5000).forEach(call -> spendUsd("acme", 0.001));
        assertThat(disk.writeCount.get() - writesBefore)
                .as("writes for 5000 calls")
                .isLessThan(500);
        restartQuotas();
        assertThat(getBalance("acme").spent()).isEqualByComparingTo("5");
        assertThat(getLedgerTotal("acme")).isEqualByComparingTo("5");
    }

    @ParameterizedTest
    @ValueSource(doubles = {0, 0.3, 1, 20, 89})
    void commitUnderLoadPersistsExactSettlement(double actual) {
        startQuotas();
        exceedWriteRateThreshold();
        quotas.acquire(QuotaRequest.of("q").key("acme").cost("usd", 1, 20)).settle("usd", actual);
        simulateCrash();
        assertThat(getBalance("acme").spent()).isEqualByComparingTo(BigDecimal.valueOf(actual));
        assertThat(getLedgerTotal("acme")).isEqualByComparingTo(BigDecimal.valueOf(actual));
    }

    @Test
    void crashChargesOpenReservationAtItsEstimateOnce() {
        startQuotas();
        spendUsd("acme", 0.01);
        spendUsd("acme", 0.02);
        quotas.acquire(QuotaRequest.of("q").key("acme").cost("usd", 1, 7));
        simulateCrash();
        assertThat(getBalance("acme").spent()).isEqualByComparingTo("1.03");
        assertThat(getBalance("acme").held()).isZero();
        simulateCrash();
        assertThat(getBalance("acme").spent()).isEqualByComparingTo("1.03");
        assertThat(getLedgerTotal("acme")).isEqualByComparingTo("1.03");
    }

    @Test
    void persistsSettlementsAfterClose() {
        startQuotas();
        Permit belowHold = quotas.acquire(QuotaRequest.of("q").key("acme").cost("usd", 1, 20));
        Permit aboveHold = quotas.acquire(createRequest("other", 1));
        quotas.close();
        belowHold.settle("usd", 2);
        aboveHold.settle("usd", 89);
        startQuotas();
        assertThat(getBalance("acme").spent()).isEqualByComparingTo("2");
        assertThat(getBalance("other").spent()).isEqualByComparingTo("89");
        assertThat(getLedgerTotal("other")).isEqualByComparingTo("89");
    }

    @Test
    void lateSettlementDoesNotOverwriteNewerInstance() {
        startQuotas();
        Permit latePermit = quotas.acquire(createRequest("acme", 5));
        restartQuotas();
        spendUsd("acme", 50);
        quotas.close();
        latePermit.settle("usd", 1);
        startQuotas();
        assertThat(getBalance("acme").spent()).isEqualByComparingTo("55");
    }

    @ParameterizedTest
    @ValueSource(booleans = {false, true})
    void persistsCreditBalanceIdsAndDrawnAmount(boolean byCrash) {
        settings = q -> q.perKeyRate("10 usd/month");
        startQuotas();
        exceedWriteRateThreshold();
        assertThat(quotas.credit("q", "acme", "20 usd", "payment-1")).isTrue();
        restartQuotas(byCrash);
        exceedWriteRateThreshold();
        spendUsd("acme", 12);
        spendUsd("acme", 0.01);
        quotas.acquire(createRequest("acme", 3));
        restartQuotas(byCrash);
        assertThat(getBalance("acme").credit()).isEqualByComparingTo("14.99");
        assertThat(getBalance("acme").spent()).isEqualByComparingTo("15.01");

        time.advance(Duration.ofDays(400));
        store.getMaintenanceTask().removeExpiredData();
        restartQuotas(byCrash);
        assertThat(getBalance("acme").remaining()).isEqualByComparingTo("24.99");
        assertThat(quotas.credit("q", "acme", "20 usd", "payment-1")).isFalse();
        assertThatThrownBy(() -> quotas.credit("q", "other", "20 usd", "payment-1"))
                .hasMessageContaining("payment-1");
    }

    @Test
    void doesNotRepeatAlertAfterCrash() {
        startQuotas();
        spendUsd("acme", 85);
        await().until(() -> alerts.size() == 1);
        simulateCrash();
        spendUsd("acme", 1);
        spendUsd("acme", 14);
        await().until(() -> alerts.size() > 1);
        assertThat(alerts)
                .extracting(alert -> alert.balance().spent().intValue())
                .containsExactly(85, 100);
    }

    @Test
    void persistsOverridesUntilExpiredOrUnset() {
        startQuotas();
        quotas.set("q", "keys[a.b].rate", "7 usd/month");
        quotas.set("q", "keys.timed.rate", "8 usd/month", Duration.ofHours(1));
        quotas.set("q", "keys.dropped.rate", "9 usd/month");
        quotas.unset("q", "keys.dropped.rate");
        simulateCrash();
        assertThat(Stream.of("a.b", "timed", "dropped")
                        .map(key -> getBalance(key).limit().intValue()))
                .containsExactly(7, 8, 100);
        quotas.close();
        time.advance(Duration.ofHours(2));
        startQuotas();
        assertThat(Stream.of("a.b", "timed").map(key -> getBalance(key).limit().intValue()))
                .containsExactly(7, 100);
    }

    @Test
    void persistsResetAndKeepsCredit() {
        startQuotas();
        Stream.of("a", "ab", "c").forEach(key -> spendUsd(key, 10));
        quotas.credit("q", "c", "5 usd", "payment-1");
        restartQuotas();
        quotas.resetUsage("q", "a");
        simulateCrash();
        assertThat(Stream.of("a", "ab", "c").map(key -> getBalance(key).spent().intValue()))
                .containsExactly(0, 10, 10);
        quotas.resetAllUsage("q");
        simulateCrash();
        assertThat(Stream.of("a", "ab", "c")
                        .map(key -> getBalance(key).remaining().intValue()))
                .containsExactly(100, 100, 105);
    }

    @Test
    void keyKeepsTierAndSpendUnderNewLimits() {
        settings = q -> q.perKeyRate("100 usd/month").set("tiers.pro.rate", "200 usd/month");
        startQuotas();
        quotas.acquire(createRequest("acme", 30).tier("pro")).close();
        settings = q -> q.perKeyRate("100 usd/month, 5/s").set("tiers.pro.rate", "50 usd/month");
        restartQuotas();
        assertThat(getBalance("acme").remaining()).isEqualByComparingTo("20");
    }

    @Test
    void keysWithSpecialCharactersStayDistinct() {
        List<String> keys =
                List.of("-", "1:a", "a", "a4:keys", "a\0", "\uffff", "a\uffff", "\u6771\ud83d\ude00", "../x");
        startQuotas();
        keys.forEach(key -> spendUsd(key, keys.indexOf(key) + 1));
        restartQuotas();
        for (String key : keys) {
            assertThat(getBalance(key).spent().intValue()).isEqualTo(keys.indexOf(key) + 1);
            assertThat(getLedgerTotal(key).intValue()).isEqualTo(keys.indexOf(key) + 1);
        }
    }

    @Test
    void retainsLedgerIndefinitelyUnlessRetentionIsSet() {
        startQuotas();
        spendUsd("acme", 1);
        time.advance(Duration.ofDays(1000));
        spendUsd("acme", 2);
        store.getMaintenanceTask().removeExpiredData();
        assertThat(getLedgerTotal("acme")).isEqualByComparingTo("3");
        options = builder -> builder.ledgerRetention(Duration.ofDays(30));
        restartQuotas();
        assertThat(getLedgerTotal("acme")).isEqualByComparingTo("2");
        store.getMaintenanceTask().removeExpiredData();
        options = builder -> {};
        restartQuotas();
        assertThat(getLedgerTotal("acme")).isEqualByComparingTo("2");
    }

    @Test
    void budgetDefinedAfterStartupRestoresStoredSpend() {
        startQuotas();
        spendUsd("acme", 60);
        quotas.close();
        FileStore standbyStore = FileStore.standingBy(directory);
        try (Quotas standbyQuotas = Quotas.builder()
                .store(standbyStore)
                .timeSource(time)
                .quota("q", q -> q.perKeyRate("5/s"))
                .build()) {
            standbyQuotas.acquire(createRequest("acme", 1)).close();
            standbyQuotas.set("q", "total.concurrency", "3");
            standbyStore.start();
            QuotaIntegration.of(standbyQuotas)
                    .reconfigure(builder -> builder.quota("q", q -> q.perKeyRate("5/s, 100 usd/month")));
            assertThat(standbyQuotas.balance("q", "acme", "usd").spent()).isEqualByComparingTo("60");
        }
        startQuotas();
        assertThat(quotas.snapshot("q").settings()).containsEntry("total.concurrency", "3");
    }

    @Test
    void fileSizeTracksLiveData() throws IOException {
        startQuotas();
        for (int call = 0; call < 1000; call++) {
            spendUsd("acme", 0.001);
            time.advance(Duration.ofSeconds(1));
        }
        time.advance(Duration.ofDays(36));
        store.getMaintenanceTask().removeExpiredData();
        awaitSmallFile();

        options = builder -> builder.ledgerRetention(Duration.ofDays(1));
        restartQuotas();
        IntStream.range(0, 5000).parallel().forEach(key -> spendUsd("a customer with the number " + key, 1));
        store.getMaintenanceTask().removeExpiredData();
        assertThat(Files.size(directory.resolve(StoreDirectory.DATA_FILE_NAME))).isGreaterThan(1_000_000);
        time.advance(Duration.ofDays(60));
        store.getMaintenanceTask().removeExpiredData();
        awaitSmallFile();
    }

    private void awaitSmallFile() {
        await().atMost(Duration.ofMinutes(1))
                .until(() -> Files.size(directory.resolve(StoreDirectory.DATA_FILE_NAME)), size -> size < 300_000);
    }

    @Test
    void gitignoreListsOnlyStoreFilesAndIsNotOverwritten() throws IOException {
        startQuotas();
        assertThat(directory.toFile().list()).containsExactlyInAnyOrder(".gitignore", "quotas.lock", "quotas.mv");
        assertThat(Files.readAllLines(directory.resolve(".gitignore")))
                .containsExactly("/.gitignore", "/quotas.lock", "/quotas.mv*");
        Files.writeString(directory.resolve(".gitignore"), "custom");
        restartQuotas();
        assertThat(directory.resolve(".gitignore")).hasContent("custom");
    }
}
