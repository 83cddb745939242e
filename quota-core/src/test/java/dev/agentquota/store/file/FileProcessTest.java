package dev.agentquota.store.file;

import static org.assertj.core.api.Assertions.assertThat;

import dev.agentquota.ManualTimeSource;
import dev.agentquota.Quotas;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;

/** Tests that need the file store in a second JVM. */
@Tag("integration")
class FileProcessTest extends FileFixture {

    /** Makes one call for each of a number of keys, reopens the store, and counts the charges of every hundredth key. */
    static final class CallerProcess {
        private CallerProcess() {}

        public static void main(String[] args) {
            for (boolean isReopened : new boolean[] {false, true}) {
                run(Path.of(args[0]), Integer.parseInt(args[1]), isReopened);
            }
        }

        private static void run(Path directory, int keyCount, boolean isReopened) {
            try (Quotas quotas = Quotas.builder()
                    .store(FileStore.in(directory))
                    .timeSource(new ManualTimeSource())
                    .quota("q", q -> q.perKeyRate("100 usd/month").set("max-keys", "2000000"))
                    .build()) {
                for (int key = 0; key < keyCount && !isReopened; key++) {
                    quotas.acquire(createRequest("tenant-" + key, 1)).close();
                }
                long chargedCount = IntStream.range(0, keyCount)
                        .filter(key -> key % 100 == 0
                                && quotas.balance("q", "tenant-" + key, "usd")
                                                .spent()
                                                .intValue()
                                        == 1)
                        .count();
                System.out.println("reopened=" + isReopened + " chargedCount=" + chargedCount);
            }
        }
    }

    @Test
    void lockSurvivesReadingTheFiles() throws IOException {
        startQuotas();
        spendUsd("acme", 1);
        Path backup = store.callOnWriterThread(() -> StoreDirectoryCopier.copyFiles(directory, root));
        // Stops the renewal, so that only the owner's process id protects the directory.
        store.getMaintenanceTask().stop();
        Files.readAllBytes(directory.resolve(StoreDirectory.LOCK_FILE_NAME));

        assertThat(ChildJvm.runAndReadOutput("128m", CallerProcess.class, directory, 1))
                .contains(directory + " is in use");
        assertThat(ChildJvm.runAndReadOutput("128m", CallerProcess.class, backup, 1))
                .contains("reopened=true chargedCount=1");
        spendUsd("acme", 1);
        quotas.close();
        assertThat(ChildJvm.runAndReadOutput("128m", CallerProcess.class, directory, 1))
                .contains("reopened=true chargedCount=1");
    }

    @Test
    @Tag("stress")
    void activeKeysFitInSmallHeap() throws IOException {
        assertThat(ChildJvm.runAndReadOutput("256m", CallerProcess.class, directory, 400_000))
                .contains("reopened=false chargedCount=4000", "reopened=true chargedCount=4000");
    }
}
