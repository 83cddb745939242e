package dev.agentquota.store.file;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.catchThrowable;
import static org.awaitility.Awaitility.await;

import dev.agentquota.Caller;
import dev.agentquota.Permit;
import dev.agentquota.UsageQuery;
import dev.agentquota.UsageRecord;
import dev.agentquota.store.UsageScope;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;

/** Tests what the files contain when a process dies between commits, and after an erasure. */
class FileDurabilityTest extends FileFixture {

    private static final String ERASED_KEY = "erased-customer";

    /** Runs {@code changes} while nothing can be committed, and starts a new instance on the files as they then are. */
    private void crashBeforeCommit(Runnable changes) {
        directory = store.callOnWriterThread(() -> {
            changes.run();
            return StoreDirectoryCopier.copyFiles(directory, root);
        });
        startQuotas();
    }

    @Test
    void uncommittedCallsAreRecovered() {
        options = builder -> builder.eventLoops(() -> true);
        startQuotas();
        List<Permit> permits = IntStream.range(0, 3)
                .mapToObj(_ -> quotas.acquire(createRequest("acme", 5)))
                .toList();

        crashBeforeCommit(() -> {
            permits.get(0).settle("usd", 1);
            permits.get(1).settle("usd", 2);
        });

        assertThat(getBalance("acme").spent()).isEqualByComparingTo("8");
        assertThat(getLedgerTotal("acme")).isEqualByComparingTo("8");
        simulateCrash();
        assertThat(quotas.listUsage("q", UsageQuery.all()).records())
                .map(UsageRecord::kind)
                .containsExactly(UsageRecord.Kind.CALL, UsageRecord.Kind.CALL, UsageRecord.Kind.EXPIRED);
    }

    @Test
    void resetOfAllUsageIsOneWrite() {
        startQuotas();
        exceedWriteRateThreshold();
        int keyCount = 3 * FileCommitWriter.PAGE_SIZE;
        IntStream.range(0, keyCount).forEach(key -> spendUsd("key-" + key, 1));
        quotas.credit("q", "key-0", "5 usd", "payment-1");

        crashBeforeCommit(() -> {
            var _ = store.resetUsage(
                    new UsageScope("q", "keys", "", new UsageScope.QuotaRules(1, "", null, 0, List.of(""), 1)), null);
        });
        spendUsd("key-1", 2);
        restartQuotas();

        assertThat(IntStream.range(0, keyCount)
                        .map(key -> getBalance("key-" + key).spent().intValueExact())
                        .sum())
                .isEqualTo(2);
        assertThat(getBalance("key-0").credit()).isEqualByComparingTo("5");
        ByteArrayOutputStream export = new ByteArrayOutputStream();
        quotas.exportState(export);
        assertThat(export.toString(StandardCharsets.UTF_8).lines().filter(line -> line.contains("\"budgets\"")))
                .hasSize(2);
    }

    /** Returns each occurrence, with its file and its surrounding bytes. */
    private static List<String> findErasedKey(Path directory) throws IOException {
        List<String> matches = new ArrayList<>();
        try (Stream<Path> files = Files.list(directory)) {
            for (Path file : files.toList()) {
                String text = Files.readString(file, StandardCharsets.ISO_8859_1);
                for (int index = text.indexOf(ERASED_KEY); index >= 0; index = text.indexOf(ERASED_KEY, index + 1)) {
                    matches.add(file.getFileName() + ": "
                            + text.substring(Math.max(0, index - 40), Math.min(text.length(), index + 60))
                                    .replaceAll("\\P{Print}", "."));
                }
            }
        }
        return matches;
    }

    @Test
    void erasureLeavesNoBytesOfKeyWhileCallsContinue() throws IOException {
        startQuotas();
        quotas.set("q", "keys." + ERASED_KEY + ".rate", "1000 usd/month");
        quotas.credit("q", ERASED_KEY, "5 usd", ERASED_KEY + "-payment");
        Permit running = quotas.acquire(
                createRequest(ERASED_KEY, 1).caller(Caller.tenant(ERASED_KEY).withUser(ERASED_KEY)));
        exceedWriteRateThreshold();
        for (int i = 0; i < 900; i++) {
            spendUsd(ERASED_KEY, 1);
            spendUsd("a-" + i, 1);
            spendUsd("z-" + i, 1);
        }
        assertThat(findErasedKey(directory)).isNotEmpty();
        AtomicBoolean isErased = new AtomicBoolean();
        CompletableFuture<Integer> callCount = CompletableFuture.supplyAsync(
                () -> {
                    int count = 0;
                    for (; !isErased.get() && count < 20_000; count++) {
                        spendUsd("other", 0.001);
                    }
                    return count;
                },
                task -> new Thread(task).start());

        quotas.eraseKey("q", ERASED_KEY);
        isErased.set(true);
        callCount.join();

        assertThat(findErasedKey(store.callOnWriterThread(() -> StoreDirectoryCopier.copyFiles(directory, root))))
                .isEmpty();
        running.settle("usd", 2);
        simulateCrash();
        assertThat(getBalance("other").spent().movePointRight(3).intValueExact())
                .isEqualTo(callCount.join());
        assertThat(getLedgerTotal(null).subtract(getLedgerTotal("other"))).isEqualByComparingTo("2702");
        quotas.close();
        assertThat(findErasedKey(directory)).isEmpty();
    }

    @Test
    void erasureThatFailsAtAnyWriteCanBeRepeated() throws IOException {
        startQuotas();
        spendUsd("other", 3);
        int writeCountBefore = disk.writeCount.get();
        quotas.eraseKey("q", "unknown");
        int rewriteWriteCount = disk.writeCount.get() - writeCountBefore;

        for (int failedWrite = 1; failedWrite <= rewriteWriteCount; failedWrite++) {
            spendUsd(ERASED_KEY, 1);
            disk.fullAtWriteCount = disk.writeCount.get() + failedWrite;
            var _ = catchThrowable(() -> quotas.eraseKey("q", ERASED_KEY));
            disk.fullAtWriteCount = 0;
            disk.isFull = false;
            await().atMost(Duration.ofMinutes(1))
                    .ignoreExceptions()
                    .untilAsserted(() -> quotas.eraseKey("q", ERASED_KEY));
        }

        simulateCrash();
        assertThat(getBalance("other").spent()).isEqualByComparingTo("3");
        assertThat(getLedgerTotal(null).intValueExact()).isEqualTo(3 + rewriteWriteCount);
        quotas.close();
        assertThat(findErasedKey(directory)).isEmpty();
    }
}
