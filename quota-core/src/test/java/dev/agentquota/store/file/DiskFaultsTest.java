package dev.agentquota.store.file;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.assertj.core.api.Assertions.catchThrowable;
import static org.awaitility.Awaitility.await;

import dev.agentquota.Permit;
import dev.agentquota.QuotaExceededException;
import dev.agentquota.QuotaRequest;
import dev.agentquota.Seeds;
import dev.agentquota.store.UnknownOutcomeException;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.Arrays;
import java.util.List;
import java.util.Random;
import java.util.concurrent.CompletableFuture;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

class DiskFaultsTest extends FileFixture {
    @Test
    void fullDiskRefusesBudgetCallsWithCauseAndLosesNoSpend() {
        settings = q -> q.perKeyRate("100 usd/month").totalConcurrency(2);
        startQuotas();
        Permit running = quotas.acquire(createRequest("acme", 1));
        disk.isFull = true;

        for (String key : List.of("first", "acme")) {
            QuotaExceededException refusal =
                    quotas.tryAcquire(createRequest(key, 5)).refusal().orElseThrow();
            assertThat(refusal.reason()).isEqualTo(QuotaExceededException.Reason.STORE_UNAVAILABLE);
            assertThat(refusal)
                    .hasMessageContaining("No space left on device")
                    .hasMessageNotContaining(root.toString());
        }
        assertThat(quotas.acquireAsync(createRequest("acme", 1))).failsWithin(Duration.ofMinutes(1));
        assertThat(quotas.tryAcquire(QuotaRequest.of("rate")).admitted()).isTrue();
        assertThat(store.failure()).isPresent();
        assertThatThrownBy(() -> quotas.credit("q", "acme", "5 usd", "payment-1"))
                .hasMessageContaining("No space");
        assertThatThrownBy(() -> quotas.set("q", "per-key.rate", "1 usd/month"))
                .hasMessageContaining("nothing was changed");
        assertThatThrownBy(() -> quotas.resetAllUsage("q")).hasMessageContaining("nothing was changed");
        running.settle("usd", 89);
        assertThatThrownBy(() -> getLedgerTotal("acme")).hasMessageContaining("No space");

        disk.isFull = false;
        await().atMost(Duration.ofMinutes(1)).until(() -> store.failure().isEmpty());
        spendUsd("first", 2);
        simulateCrash();
        assertThat(getBalance("first").spent()).isEqualByComparingTo("2");
        assertThat(getBalance("acme").remaining()).isEqualByComparingTo("11");
        assertThat(getLedgerTotal("acme")).isEqualByComparingTo("89");
    }

    @Test
    void failedCreditWriteReportsUnknownOutcomeAndAppliesOnce() {
        startQuotas();
        disk.isFull = true;
        assertThatThrownBy(() -> quotas.credit("q", "acme", "5 usd", "payment-1"))
                .isInstanceOf(UnknownOutcomeException.class);
        disk.isFull = false;
        await().atMost(Duration.ofMinutes(1)).until(() -> store.failure().isEmpty());
        simulateCrash();
        assertThat(quotas.credit("q", "acme", "5 usd", "payment-1")).isFalse();
        assertThat(getBalance("acme").credit()).isEqualByComparingTo("5");
    }

    @Test
    void shutdownOnFullDiskKeepsAdmittedSpend() {
        startQuotas();
        spendUsd("acme", 90);
        disk.isFull = true;
        assertThat(quotas.tryAcquire(createRequest("acme", 1)).admitted()).isFalse();
        assertThatThrownBy(this::restartQuotas)
                .isInstanceOf(FileStoreException.class)
                .hasMessageContaining("No space");
        disk.isFull = false;
        startQuotas();
        assertThat(getBalance("acme").spent()).isEqualByComparingTo("90");
    }

    @Test
    void stalledDiskDelaysOnlyBudgetCallsAndBlocksNoEventLoop() {
        options = builder -> builder.eventLoops(() -> true);
        startQuotas();
        Permit running = quotas.acquire(createRequest("other", 9));
        disk.stall = new CompletableFuture<>();
        CompletableFuture<Permit> permit = quotas.acquireAsync(createRequest("acme", 1));
        running.settle("usd", 1);
        assertThat(quotas.acquireAsync(QuotaRequest.of("rate"))).isCompleted();
        assertThat(permit).isNotDone();
        disk.stall.complete(null);
        assertThat(permit).succeedsWithin(Duration.ofMinutes(1));
    }

    @Test
    void trackedBudgetAdmitsOnFullDiskAndPersistsAfterRecovery() {
        settings = q -> q.perKeyRate("100 usd/month").set("keys.vip.rate", "unlimited");
        startQuotas();
        disk.isFull = true;
        IntStream.range(0, 5).forEach(call -> spendUsd("vip", 3));
        disk.isFull = false;
        await().atMost(Duration.ofMinutes(1)).until(() -> store.failure().isEmpty());
        settings = q -> q.perKeyRate("100 usd/month");
        simulateCrash();
        assertThat(getBalance("vip").spent()).isEqualByComparingTo("15");
    }

    @Test
    void interruptedCallerDoesNotCloseFile() {
        startQuotas();
        Permit permit = quotas.acquire(createRequest("acme", 1));
        Thread.currentThread().interrupt();
        permit.settle("usd", 3);
        assertThat(getLedgerTotal("acme")).isEqualByComparingTo("3");
        assertThat(Thread.interrupted()).isTrue();
        spendUsd("acme", 1);
        assertThat(store.failure()).isEmpty();
    }

    @Test
    void rejectsSecondStoreOnLockedDirectory() {
        startQuotas();
        assertThatThrownBy(this::startQuotas)
                .isInstanceOf(FileStoreException.class)
                .hasMessageContaining(directory + " is in use");
        spendUsd("acme", 1);
        restartQuotas();
        assertThat(getBalance("acme").spent()).isEqualByComparingTo("1");
    }

    @ParameterizedTest
    @ValueSource(strings = {"missing", "empty", "text", "older", "lock-file"})
    void corruptionFailsStartupAndIsNotOverwritten(String damage) throws IOException {
        Path data = directory.resolve(StoreDirectory.DATA_FILE_NAME);
        startQuotas();
        spendUsd("acme", 1);
        quotas.close();
        byte[] olderBytes = Files.readAllBytes(data);
        startQuotas();
        spendUsd("acme", 89);
        quotas.close();
        switch (damage) {
            case "missing" -> Files.delete(data);
            case "empty" -> Files.write(data, new byte[0]);
            case "text" -> Files.writeString(data, "not a store ".repeat(1000));
            case "older" -> Files.write(data, olderBytes);
            default -> Files.writeString(directory.resolve(StoreDirectory.LOCK_FILE_NAME), "invalid content");
        }
        for (int attempt = 0; attempt < 2; attempt++) {
            assertThatThrownBy(this::startQuotas)
                    .isInstanceOf(FileStoreException.class)
                    .hasMessageContainingAll(directory + " is damaged", "backup");
        }
    }

    @Test
    void truncationOrBitFlipNeverResetsBudget() throws IOException {
        startQuotas();
        List<String> keys = IntStream.range(0, 60).mapToObj(i -> "key-" + i).toList();
        keys.forEach(key -> spendUsd(key, 90));
        quotas.close();
        Path original = directory;
        byte[] intactBytes = Files.readAllBytes(original.resolve(StoreDirectory.DATA_FILE_NAME));
        int[] nonZeroOffsets = IntStream.range(0, intactBytes.length)
                .filter(offset -> intactBytes[offset] != 0)
                .toArray();
        int detectedCount = 0;
        for (int seed : Seeds.of(60).toArray()) {
            Random random = new Random(seed);
            byte[] damaged =
                    Arrays.copyOf(intactBytes, seed % 4 == 0 ? random.nextInt(intactBytes.length) : intactBytes.length);
            for (int bitFlipCount = seed % 4 == 0 ? 0 : 1 << random.nextInt(7); bitFlipCount > 0; bitFlipCount--) {
                damaged[nonZeroOffsets[random.nextInt(nonZeroOffsets.length)]] ^= (byte) (1 << random.nextInt(8));
            }
            directory = StoreDirectoryCopier.copyFiles(original, root);
            Files.write(directory.resolve(StoreDirectory.DATA_FILE_NAME), damaged);
            Throwable startupError = catchThrowable(this::startQuotas);
            if (startupError == null) {
                assertThat(keys.stream().map(key -> getBalance(key).spent().intValue()))
                        .as("seed " + seed)
                        .containsOnly(90);
                quotas.close();
            } else {
                assertThat(startupError)
                        .as("seed " + seed)
                        .isInstanceOf(FileStoreException.class)
                        .hasMessageContaining("is damaged");
                detectedCount++;
            }
        }
        assertThat(detectedCount).isPositive();
    }
}
