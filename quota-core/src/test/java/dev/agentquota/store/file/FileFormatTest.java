package dev.agentquota.store.file;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.assertj.core.api.Assertions.catchThrowable;

import dev.agentquota.QuotaSnapshot;
import dev.agentquota.SpendBy;
import dev.agentquota.spi.QuotaIntegration;
import dev.agentquota.spi.Settlement;
import java.io.IOException;
import java.io.InputStream;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;

/** Opens data that earlier builds wrote. Those test resources must never be regenerated. */
class FileFormatTest extends FileFixture {
    private static final Path RESOURCES = Path.of("src/test/resources/dev/agentquota/store/file");

    @Test
    void readsAllFormat1Data() {
        settings = q -> q.perKeyRate("10 usd/month, 50 usd/h, 100/day token-bucket, 5/s")
                .totalRate("1000 usd/month")
                .set("tiers.pro.rate", "12 usd/month, 50 usd/h");
        directory = StoreDirectoryCopier.copyFiles(RESOURCES.resolve("format-1"), root);
        startQuotas();

        assertThat(quotas.snapshot("q", "acme").tier()).isEqualTo("pro");
        assertThat(quotas.snapshot("q", "acme").limits())
                .extracting(QuotaSnapshot.Use::used)
                .contains(12.0, 15.0, 1.0);
        assertThat(getBalance("acme").credit()).isEqualByComparingTo("17");
        assertThat(getBalance(null).spent()).isEqualByComparingTo("15");
        assertThat(getBalance("vip").limit()).isEqualByComparingTo("77");
        assertThat(quotas.credit("q", "acme", "20 usd", "payment-1")).isFalse();
        assertThat(quotas.spendReport("q", FIRST_DAY, FIRST_DAY, SpendBy.values()))
                .singleElement()
                .satisfies(row -> {
                    assertThat(List.of(row.day(), row.key(), row.agent(), row.model()))
                            .containsExactly(FIRST_DAY, "acme", "writer", "gpt-4.1");
                    assertThat(row.amount("usd")).isEqualByComparingTo("15");
                });
    }

    @Test
    void migrationKeepsMoneyAndReleasesHoldsOnce() {
        directory = copyOpenHoldsFixture();
        for (int start = 0; start < 3; start++) {
            startAndAssertMigrated();
            quotas.close();
        }
    }

    @Test
    void interruptedMigrationContinues() {
        for (int writeCount = 0; writeCount < 4; writeCount++) {
            directory = copyOpenHoldsFixture();
            disk.fullAtWriteCount = disk.writeCount.get() + writeCount + 1;
            if (catchThrowable(this::startQuotas) == null) {
                quotas.close();
            }
            assertThat(disk.isFull)
                    .as("whether the disk became full after %d writes", writeCount)
                    .isTrue();
            disk.isFull = false;

            startAndAssertMigrated();
            quotas.close();
        }
    }

    /** Two calls were open when the release closed this directory. One of them held credit. */
    private Path copyOpenHoldsFixture() {
        settings = q -> q.perKeyRate("10 usd/month").totalRate("1000 usd/month");
        return StoreDirectoryCopier.copyFiles(RESOURCES.resolve("format-1-open-holds"), root);
    }

    private void startAndAssertMigrated() {
        startQuotas();
        assertThat(describeBalances("acme", "beta/ann", null))
                .containsExactly("12.75 0 14.75", "3.000000003 0 0", "15.750000003 0 0");
        assertThat(getLedgerTotal(null)).isEqualByComparingTo("15.750000003");
        assertThat(quotas.spendReport("q", "beta/ann", FIRST_DAY, FIRST_DAY.plusDays(1), SpendBy.DAY))
                .map(row -> row.amount("usd").toString())
                .containsExactly("1.000000001", "1.000000001");
        assertThat(quotas.credit("q", "acme", "-2.5 usd", "refund-1")).isFalse();
        assertThatThrownBy(() -> quotas.credit("q", "acme", "21 usd", "payment-1"))
                .hasMessageContaining("payment-1");
    }

    /** The process was killed with a running call of acme and a background response of beta. */
    @Test
    void readsOpenReservationsOfFormat2() {
        settings = q -> q.perKeyRate("10 usd/month").totalRate("1000 usd/month");
        directory = StoreDirectoryCopier.copyFiles(RESOURCES.resolve("format-2-open-reservations"), root);
        startQuotas();
        assertThat(describeBalances("acme", "beta")).containsExactly("14.75 0 15.25", "0 3 0");

        assertThat(QuotaIntegration.of(quotas)
                        .settleDetached("resp_1", new Settlement("usd", 1, 1))
                        .join())
                .isTrue();
        assertThat(describeBalances("beta", null)).containsExactly("1 0 0", "15.75 0 0");
        assertThat(getLedgerTotal(null)).isEqualByComparingTo("15.75");
    }

    @Test
    void importsExportWhoseCreditHasOneDraw() throws IOException {
        settings = q -> q.perKeyRate("10 usd/month").totalRate("1000 usd/month");
        startQuotas();
        try (InputStream export = Files.newInputStream(RESOURCES.resolve("export-single-draw.jsonl"))) {
            quotas.importState(export);
        }
        assertThat(describeBalances("acme", null)).containsExactly("12.75 0 17.25", "12.75 0 0");
        assertThat(quotas.credit("q", "acme", "20 usd", "payment-1")).isFalse();
    }

    /** Returns the spent, held and credit amounts of each key. */
    private Stream<String> describeBalances(String... keys) {
        return Stream.of(keys)
                .map(this::getBalance)
                .map(balance -> balance.spent() + " " + balance.held() + " " + balance.credit());
    }

    @Test
    void newerFormatFailsStartup() throws IOException {
        try (StoreDirectory locked = StoreDirectory.openLocked(directory)) {
            DataFile file = DataFile.open(locked, disk);
            file.putRecord("format", new byte[] {3});
            file.commit();
            file.close();
        }
        assertThatThrownBy(this::startQuotas).hasMessageContainingAll("is in format 3", "later release");
    }
}
