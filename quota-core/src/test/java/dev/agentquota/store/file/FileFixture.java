package dev.agentquota.store.file;

import dev.agentquota.Balance;
import dev.agentquota.BudgetAlertEvent;
import dev.agentquota.ManualTimeSource;
import dev.agentquota.Permit;
import dev.agentquota.QuotaRequest;
import dev.agentquota.QuotaSpec;
import dev.agentquota.Quotas;
import dev.agentquota.QuotasBuilder;
import dev.agentquota.SpendBy;
import dev.agentquota.SpendRow;
import java.math.BigDecimal;
import java.nio.file.Path;
import java.time.LocalDate;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.function.Consumer;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.io.TempDir;

/**
 * Starts and restarts one application on a file store, with a manual clock. Quota {@code q} has a budget, and {@code
 * rate} has none.
 */
abstract class FileFixture {
    static final LocalDate FIRST_DAY = LocalDate.of(2024, 1, 1);

    @TempDir
    Path root;

    final ManualTimeSource time = new ManualTimeSource();
    final FaultyDisk disk = new FaultyDisk();
    final List<BudgetAlertEvent> alerts = new CopyOnWriteArrayList<>();
    Consumer<QuotaSpec> settings = q -> q.perKeyRate("100 usd/month");
    Consumer<QuotasBuilder> options = builder -> {};
    Path directory;
    FileStore store;
    Quotas quotas;
    private final List<Quotas> instances = new ArrayList<>();

    @BeforeEach
    void chooseDirectory() {
        directory = root.resolve("quotas");
    }

    @AfterEach
    void closeAll() {
        disk.stall.complete(null);
        instances.forEach(Quotas::close);
    }

    void startQuotas() {
        store = new FileStore(directory, false, disk);
        QuotasBuilder builder = Quotas.builder()
                .store(store)
                .timeSource(time)
                .quota("q", settings)
                .quota("rate", q -> q.totalRate("1000/s"))
                .onBudgetAlert(alerts::add);
        options.accept(builder);
        quotas = builder.build();
        instances.add(quotas);
        // Awaits the writes that the engine makes at startup, so that they cannot meet a fault that a test injects.
        store.callOnWriterThread(() -> directory);
    }

    void restartQuotas() {
        quotas.close();
        startQuotas();
    }

    /** Starts a new instance on a copy of the current files, without closing the running one. */
    void simulateCrash() {
        // Commits what a high write rate has deferred.
        store.callOnWriterThread(() -> directory);
        directory = store.callOnWriterThread(() -> StoreDirectoryCopier.copyFiles(directory, root));
        startQuotas();
    }

    void restartQuotas(boolean byCrash) {
        if (byCrash) {
            simulateCrash();
        } else {
            restartQuotas();
        }
    }

    static QuotaRequest createRequest(String key, double estimate) {
        return QuotaRequest.of("q").key(key).cost("usd", estimate);
    }

    void spendUsd(String key, double usd) {
        try (Permit permit = quotas.tryAcquire(createRequest(key, usd)).permit()) {
            permit.settle("usd", usd);
        }
    }

    Balance getBalance(String key) {
        return quotas.balance("q", key, "usd");
    }

    /** Returns the report by key of one key, or of all if {@code key} is null. */
    static List<SpendRow> readReport(Quotas source, String key, LocalDate from, LocalDate to) {
        return key == null
                ? source.spendReport("q", from, to, SpendBy.KEY)
                : source.spendReport("q", key, from, to, SpendBy.KEY);
    }

    BigDecimal getLedgerTotal(String key) {
        return readReport(quotas, key, FIRST_DAY, FIRST_DAY.plusYears(9)).stream()
                .map(row -> row.amount("usd"))
                .reduce(BigDecimal.ZERO, BigDecimal::add);
    }

    /** Makes calls return before their commits until the clock advances. */
    void exceedWriteRateThreshold() {
        for (int change = 0; change <= WriteRateTracker.MAX_SYNCHRONOUS_WRITES_PER_SECOND; change++) {
            store.getChangeLog().getCommitToAwait(true).join();
        }
    }
}
