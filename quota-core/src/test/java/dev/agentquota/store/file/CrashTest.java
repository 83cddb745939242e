package dev.agentquota.store.file;

import static org.assertj.core.api.Assertions.assertThat;

import dev.agentquota.Balance;
import dev.agentquota.ManualTimeSource;
import dev.agentquota.Quotas;
import dev.agentquota.Seeds;
import dev.agentquota.UsagePage;
import dev.agentquota.UsageQuery;
import dev.agentquota.UsageRecord;
import dev.agentquota.store.file.CrashProcess.Call;
import dev.agentquota.store.file.CrashProcess.Progress;
import java.io.BufferedReader;
import java.io.File;
import java.math.BigDecimal;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.time.LocalDate;
import java.time.ZoneOffset;
import java.util.ArrayList;
import java.util.List;
import java.util.Random;
import java.util.StringJoiner;
import java.util.function.Function;
import java.util.stream.Stream;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

/**
 * Kills a real JVM at random times, always on the same directory, and compares the store with the process's own record.
 * {@code -Dseeds=200} sets the number of kills.
 */
@Tag("stress")
@Tag("integration")
class CrashTest {
    @TempDir
    Path root;

    private long recordCount;

    private long creditCount;

    @Test
    void balancesRecordsAndTotalsAgreeAfterEachKill() throws Exception {
        Path directory = root.resolve("quotas");
        int[] rounds = Seeds.of(6).toArray();
        for (int round : rounds) {
            List<Progress> threads = runAndKill(directory, round);
            // A copy, so that the next process opens the directory exactly as the killed one left it.
            Path copy = StoreDirectoryCopier.copyFiles(directory, root);
            try (Quotas quotas = CrashProcess.openQuotas(
                    copy, new ManualTimeSource(CrashProcess.getStartTime(round).plus(Duration.ofHours(5))))) {
                List<UsageRecord> records = readRecords(quotas, round);
                for (int thread = 0; thread < threads.size(); thread++) {
                    checkCalls(round, thread, threads.get(thread), records);
                }
                checkSums(round, quotas, records);
                checkCredits(round, threads.getFirst(), quotas);
                recordCount += records.size();
            } finally {
                Stream.of(copy.toFile().listFiles()).forEach(File::delete);
            }
        }
        assertThat(recordCount).isPositive();
        System.out.printf("%d kills, %,d records%n", rounds.length, recordCount);
    }

    private List<Progress> runAndKill(Path directory, int round) throws Exception {
        Path progressDirectory = Files.createDirectory(root.resolve("progress-" + round));
        Process process = ChildJvm.start("256m", CrashProcess.class, directory, progressDirectory, round);
        try (BufferedReader output = process.inputReader(StandardCharsets.UTF_8)) {
            // One round in five is killed while it opens the file, or soon after.
            String expectedLine = round % 5 == 4 ? "opening" : CrashProcess.RUNNING;
            StringJoiner outputLines = new StringJoiner("\n");
            assertThat(output.lines().peek(outputLines::add).anyMatch(expectedLine::equals))
                    .as("%s", outputLines)
                    .isTrue();
            Thread.sleep(new Random(31L * round).nextInt(round % 7 == 0 ? 2000 : 600));
            assertThat(process.isAlive()).isTrue();
        } finally {
            process.destroyForcibly().waitFor();
        }
        List<Progress> threads = new ArrayList<>();
        for (int thread = 0; thread < CrashProcess.THREAD_COUNT; thread++) {
            threads.add(new Progress(progressDirectory, thread));
        }
        return threads;
    }

    private static List<UsageRecord> readRecords(Quotas quotas, int round) {
        UsageQuery query = UsageQuery.all()
                .kind(UsageRecord.Kind.CALL, UsageRecord.Kind.EXPIRED, UsageRecord.Kind.ADJUSTMENT)
                .between(CrashProcess.getStartTime(round), CrashProcess.getStartTime(round + 1))
                .limit(UsageQuery.MAX_LIMIT);
        List<UsageRecord> records = new ArrayList<>();
        for (UsagePage page = quotas.listUsage("q", query);
                !page.records().isEmpty();
                page = quotas.listUsage("q", query.after(page.nextCursor()))) {
            records.addAll(page.records());
        }
        return records;
    }

    /** A thread's records must be its first calls at their costs, followed by at most one at its estimate. */
    private void checkCalls(int round, int thread, Progress progress, List<UsageRecord> allRecords) {
        List<UsageRecord> records = allRecords.stream()
                .filter(record -> record.run().startsWith(thread + "-"))
                .toList();
        int settledCount =
                records.size() - (!records.isEmpty() && records.getLast().kind() == UsageRecord.Kind.EXPIRED ? 1 : 0);
        for (int sequence = 0; sequence < records.size(); sequence++) {
            Call call = Call.of(round, thread, sequence);
            UsageRecord record = records.get(sequence);
            assertThat(List.of(
                            record.run(),
                            record.key(),
                            record.kind(),
                            record.amount("tokens").intValueExact()))
                    .as("round %d", round)
                    .isEqualTo(
                            sequence < settledCount
                                    ? List.of(call.id(), call.key(), UsageRecord.Kind.CALL, call.actual())
                                    : List.of(call.id(), call.key(), UsageRecord.Kind.EXPIRED, call.estimate()));
        }
        assertThat((long) records.size())
                .as("round %d, recorded calls", round)
                .isLessThanOrEqualTo(progress.get(Progress.STARTED));
        assertThat((long) records.size())
                .as("round %d, admitted calls", round)
                .isGreaterThanOrEqualTo(progress.get(Progress.ADMITTED));
        assertThat((long) settledCount)
                .as("round %d, settled calls", round)
                .isGreaterThanOrEqualTo(progress.get(Progress.SETTLED));
    }

    private static void checkSums(int round, Quotas quotas, List<UsageRecord> records) {
        LocalDate day = LocalDate.ofInstant(CrashProcess.getStartTime(round), ZoneOffset.UTC);
        for (int i = 0; i <= CrashProcess.KEY_COUNT; i++) {
            String key = i < CrashProcess.KEY_COUNT ? "key-" + i : null;
            BigDecimal recorded = sum(
                    records.stream().filter(record -> key == null || key.equals(record.key())),
                    record -> record.amount("tokens"));
            Balance balance = quotas.balance("q", key, "tokens");
            assertThat(balance.held()).as("round %d, held of %s", round, key).isZero();
            assertThat(balance.spent()).as("round %d, spent of %s", round, key).isEqualByComparingTo(recorded);
            assertThat(sum(FileFixture.readReport(quotas, key, day, day).stream(), row -> row.amount("tokens")))
                    .as("round %d, the total of %s", round, key)
                    .isEqualByComparingTo(recorded);
            if (key != null) {
                BigDecimal credited = sum(
                        quotas
                                .listUsage("q", UsageQuery.all().key(key).kind(UsageRecord.Kind.CREDIT))
                                .records()
                                .stream(),
                        record -> record.amount("tokens"));
                BigDecimal drawn = sum(
                        quotas.spendReport("q", key, LocalDate.EPOCH, day).stream(), row -> row.creditAmount("tokens"));
                assertThat(balance.credit())
                        .as("round %d, the credit of %s", round, key)
                        .isEqualByComparingTo(credited.subtract(drawn));
            }
        }
    }

    private static <T> BigDecimal sum(Stream<T> elements, Function<T, BigDecimal> amount) {
        return elements.map(amount).reduce(BigDecimal.ZERO, BigDecimal::add);
    }

    private void checkCredits(int round, Progress progress, Quotas quotas) {
        long storedCount = quotas.balance("prepaid", "payer", "usd").credit().longValueExact() - creditCount;
        assertThat(storedCount)
                .as("round %d", round)
                .isBetween(progress.get(Progress.CREDITS_COMPLETED), progress.get(Progress.CREDITS_STARTED));
        for (long id = 0; id < progress.get(Progress.CREDITS_STARTED); id++) {
            assertThat(quotas.credit("prepaid", "payer", "1 usd", round + "-" + id))
                    .as("round %d, whether credit %d is new", round, id)
                    .isEqualTo(id >= storedCount);
        }
        creditCount += storedCount;
    }
}
