package dev.agentquota.store.file;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import dev.agentquota.Permit;
import dev.agentquota.QuotaRequest;
import dev.agentquota.QuotaSnapshot;
import dev.agentquota.Quotas;
import dev.agentquota.QuotasBuilder;
import dev.agentquota.Seeds;
import dev.agentquota.TimeSource;
import dev.agentquota.UsagePage;
import dev.agentquota.UsageQuery;
import dev.agentquota.UsageRecord;
import dev.agentquota.spi.QuotaIntegration;
import dev.agentquota.spi.Settlement;
import java.time.Duration;
import java.time.Instant;
import java.time.LocalDate;
import java.time.ZoneOffset;
import java.time.temporal.ChronoUnit;
import java.util.ArrayList;
import java.util.List;
import java.util.Random;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Executor;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicLong;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

class FileLedgerTest extends FileFixture {
    private static final List<String> KEYS = List.of("acme", "acme/ann", "acme/bob", "acme2", "beta");

    /** The memory store is the model: its log and totals share no code with those in the file. */
    @Test
    void listsAndReportsAsMemoryStoreDoes() {
        for (int seed : Seeds.of(3).toArray()) {
            Random random = new Random(seed);
            directory = root.resolve("seed-" + seed);
            settings = q -> q.perKeyRate("10000 usd/month").set("key-by", "user");
            options = builder -> builder.maxRecords(150).recordRetention(Duration.ofDays(20));
            startQuotas();
            QuotasBuilder builder = Quotas.builder().timeSource(time).quota("q", settings);
            options.accept(builder);
            try (Quotas model = builder.build()) {
                for (int step = 0; step < 25; step++) {
                    applyRandomStep(random, step, model);
                    UsageQuery query = UsageQuery.all().limit(1 + random.nextInt(60));
                    query = random.nextBoolean() ? query.key(KEYS.get(random.nextInt(KEYS.size()))) : query;
                    query = random.nextBoolean() ? query.newestFirst() : query;
                    assertThat(listAll(quotas, query))
                            .as("seed %d, step %d", seed, step)
                            .isEqualTo(listAll(model, query));
                    LocalDate today = LocalDate.ofInstant(
                            Instant.EPOCH.plus(time.nowMicros(), ChronoUnit.MICROS), ZoneOffset.UTC);
                    LocalDate from = today.minusDays(random.nextInt(90));
                    String key = random.nextBoolean() ? KEYS.get(random.nextInt(KEYS.size())) : null;
                    assertThat(readReport(quotas, key, from, today))
                            .as("seed %d, step %d", seed, step)
                            .isEqualTo(readReport(model, key, from, today));
                }
            }
            quotas.close();
        }
    }

    private void applyRandomStep(Random random, int step, Quotas model) {
        String key = KEYS.get(random.nextInt(KEYS.size()));
        switch (random.nextInt(9)) {
            case 0 -> Stream.of(quotas, model).forEach(target -> target.eraseKey("q", key));
            case 1 -> Stream.of(quotas, model).forEach(target -> target.credit("q", key, "5 usd", "payment-" + step));
            case 2, 3 -> time.advance(Duration.ofHours(random.nextInt(24 * 18)));
            case 4 -> store.getMaintenanceTask().removeExpiredData();
            case 5 -> restartQuotas();
            default -> {
                for (int remainingCount = random.nextInt(120); remainingCount > 0; remainingCount--) {
                    QuotaRequest request =
                            createRequest(KEYS.get(random.nextInt(KEYS.size())), random.nextInt(1, 1000) / 1000.0);
                    Stream.of(quotas, model)
                            .forEach(target -> target.acquire(request).close());
                    if (random.nextInt(60) == 0) {
                        exceedWriteRateThreshold();
                    }
                }
            }
        }
    }

    private static List<String> listAll(Quotas source, UsageQuery query) {
        List<String> records = new ArrayList<>();
        for (UsagePage page = source.listUsage("q", query);
                !page.records().isEmpty();
                page = source.listUsage("q", query.after(page.nextCursor()))) {
            page.records()
                    .forEach(record -> records.add(
                            record.kind() + " " + record.key() + " " + record.time() + " " + record.amounts()));
        }
        return records;
    }

    @Test
    void cursorSurvivesRestartAndFailsOnceUnreadRecordsAreTrimmed() {
        options = builder -> builder.maxRecords(3);
        startQuotas();
        spendUsd("acme", 1);
        String cursor = quotas.listUsage("q", UsageQuery.all()).nextCursor();
        restartQuotas();
        Stream.of(2, 3, 4).forEach(usd -> spendUsd("acme", usd));
        assertThat(quotas.listUsage("q", UsageQuery.all().after(cursor)).records())
                .map(record -> record.amount("usd").intValue())
                .containsExactly(2, 3, 4);

        spendUsd("acme", 5);
        assertThatThrownBy(() -> quotas.listUsage("q", UsageQuery.all().after(cursor)))
                .hasMessageContaining("trimmed");
    }

    @Test
    void reservationThatPrecedesResetOrErasureChargesNoKeyAfterCrash() {
        startQuotas();
        quotas.acquire(createRequest("reset", 5));
        quotas.acquire(createRequest("erased", 7));
        quotas.resetUsage("q", "reset");
        quotas.eraseKey("q", "erased");
        spendUsd("reset", 1);

        simulateCrash();

        assertThat(Stream.of("reset", "erased").map(this::getBalance))
                .map(balance -> balance.spent().add(balance.held()).intValue())
                .containsExactly(1, 0);
        assertThat(quotas.listUsage("q", UsageQuery.all().kind(UsageRecord.Kind.EXPIRED))
                        .records())
                .map(record -> record.key() + " " + record.amount("usd"))
                .containsExactlyInAnyOrder("reset 5", "null 7");
    }

    @ParameterizedTest
    @CsvSource({"5 usd/month, 0 usd", "0 usd/month, 5 usd", "5 usd/h, 0 usd", "5 usd/day token-bucket, 0 usd"})
    void crashChargesOpenCallsTheirEstimatesAndReleasesTheirHolds(String rate, String credit) {
        settings = q -> q.perKeyRate(rate);
        startQuotas();
        quotas.credit("q", "acme", credit, "payment-1");
        IntStream.range(0, 50)
                .forEach(_ -> quotas.acquire(QuotaRequest.of("q").key("acme").cost("usd", 0.02, 0.1)));
        assertThat(getBalance("acme").remaining()).isZero();

        simulateCrash();

        assertThat(getBalance("acme").held()).isZero();
        assertThat(getBalance("acme").remaining()).isEqualByComparingTo("4");
        assertThat(getLedgerTotal("acme")).isEqualByComparingTo("1");
    }

    @Test
    void crashChargesOnlyUnitsThatWereNotSettled() {
        settings = q -> q.perKeyRate("100 usd/month, 1000 tokens/day");
        startQuotas();
        quotas.acquire(createRequest("acme", 5).cost("tokens", 30, 500)).settle("usd", 2);

        simulateCrash();

        assertThat(quotas.snapshot("q", "acme").limits())
                .map(QuotaSnapshot.Use::used)
                .containsExactly(2.0, 30.0);
        assertThat(readReport(quotas, "acme", FIRST_DAY, FIRST_DAY).getFirst().amounts())
                .hasToString("{requests=1, tokens=30, usd=2}");
    }

    @Test
    void detachedReservationSurvivesCrashUntilSettledOrExpired() {
        startQuotas();
        for (String responseId : List.of("polled", "forgotten")) {
            QuotaIntegration.of(quotas)
                    .detach(quotas.acquire(QuotaRequest.of("q").key("acme").cost("usd", 1, 10)), responseId);
        }

        simulateCrash();

        assertThat(getBalance("acme").held()).isEqualByComparingTo("20");
        assertThat(Stream.generate(() -> QuotaIntegration.of(quotas)
                                .settleDetached("polled", new Settlement("usd", 3, 3))
                                .join())
                        .limit(2))
                .containsExactly(true, false);
        time.advance(Duration.ofHours(24));
        simulateCrash();
        assertThat(getBalance("acme").held()).isZero();
        assertThat(getBalance("acme").spent()).isEqualByComparingTo("4");
        assertThat(getLedgerTotal("acme")).isEqualByComparingTo("4");
    }

    @Test
    void callsWaitOnceBacklogExceedsLossWindow() throws InterruptedException {
        startQuotas();
        exceedWriteRateThreshold();
        disk.stall = new CompletableFuture<>();
        spendUsd("acme", 1);
        Thread.sleep(Duration.ofNanos(FileChangeLog.MAX_BACKLOG_NANOS).plusMillis(10));

        CompletableFuture<Permit> permit = quotas.acquireAsync(createRequest("acme", 1));

        assertThat(permit).isNotDone();
        disk.stall.complete(null);
        assertThat(permit).succeedsWithin(Duration.ofMinutes(1));
    }

    /** The time source passes the step on, as the system's does if it lasts more than a minute. */
    @Test
    void clockStepLeavesBudgetsCreditAndLedgerAsTheyWere() {
        AtomicLong stepMicros = new AtomicLong();
        AtomicLong lagMicros = new AtomicLong();
        options = builder -> builder.ledgerRetention(Duration.ofDays(90)).timeSource(new TimeSource() {
            @Override
            public long nowMicros() {
                return time.nowMicros() + stepMicros.get();
            }

            @Override
            public long wallClockLagMicros() {
                return lagMicros.get();
            }

            @Override
            public Runnable schedule(long atMicros, Runnable task) {
                return time.schedule(atMicros - stepMicros.get(), task);
            }

            @Override
            public Executor executor() {
                return time.executor();
            }
        });
        startQuotas();
        quotas.credit("q", "acme", "5 usd", "payment-1");
        Stream.of("acme", "idle").forEach(key -> spendUsd(key, 60));
        Instant resetsAt = getBalance("acme").resetsAt();

        stepMicros.set(TimeUnit.DAYS.toMicros(400));
        spendUsd("acme", 1);
        time.advance(Duration.ofSeconds(40));
        store.getMaintenanceTask().runPeriodicTasks();
        lagMicros.set(stepMicros.get());

        assertThat(Stream.of("acme", "idle").map(this::getBalance))
                .map(balance -> balance.spent() + " " + balance.credit() + " " + balance.resetsAt())
                .containsExactly("61 5 " + resetsAt, "60 0 " + resetsAt);
        assertThat(getLedgerTotal(null)).isEqualByComparingTo("121");
        assertThat(quotas.listUsage("q", UsageQuery.all()).records()).hasSize(4);
    }
}
