package dev.agentquota.store.file;

import dev.agentquota.Caller;
import dev.agentquota.ManualTimeSource;
import dev.agentquota.Permit;
import dev.agentquota.QuotaRequest;
import dev.agentquota.Quotas;
import java.io.IOException;
import java.io.RandomAccessFile;
import java.lang.invoke.MethodHandles;
import java.lang.invoke.VarHandle;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.channels.FileChannel;
import java.nio.file.Path;
import java.time.Duration;
import java.time.Instant;
import java.util.SplittableRandom;

/**
 * The application that {@link CrashTest} kills. Each thread makes a fixed sequence of calls, and notes its progress in a
 * memory-mapped file, which is the test's independent record. The first thread also adds credits.
 */
final class CrashProcess {
    static final int THREAD_COUNT = 4;
    static final int KEY_COUNT = 8;
    static final String RUNNING = "running";
    private static final int MAX_CALL_COUNT = 100_000;

    /** A call, which its round, thread and sequence number determine. */
    record Call(String id, String key, int estimate, int hold, int actual) {
        static Call of(int round, int thread, long sequence) {
            SplittableRandom random =
                    new SplittableRandom(((long) round * THREAD_COUNT + thread) * MAX_CALL_COUNT + sequence);
            int estimate = 1 + random.nextInt(100);
            return new Call(
                    thread + "-" + sequence,
                    "key-" + random.nextInt(KEY_COUNT),
                    estimate,
                    estimate + random.nextInt(100),
                    random.nextInt(2 * estimate));
        }
    }

    /** One thread's counters. */
    static final class Progress {
        static final int STARTED = 0;
        static final int ADMITTED = 1;
        static final int SETTLED = 2;
        static final int CREDITS_STARTED = 3;
        static final int CREDITS_COMPLETED = 4;
        private static final int COUNTER_COUNT = 5;

        private static final VarHandle LONGS =
                MethodHandles.byteBufferViewVarHandle(long[].class, ByteOrder.nativeOrder());
        private final ByteBuffer bytes;

        Progress(Path directory, int thread) throws IOException {
            try (RandomAccessFile file =
                    new RandomAccessFile(directory.resolve("thread-" + thread).toFile(), "rw")) {
                bytes = file.getChannel().map(FileChannel.MapMode.READ_WRITE, 0, (long) Long.BYTES * COUNTER_COUNT);
            }
        }

        /** Adds {@code amount}, and returns the previous value. */
        long getAndAdd(long index, long amount) {
            return (long) LONGS.getAndAdd(bytes, (int) (Long.BYTES * index), amount);
        }

        long get(long index) {
            return getAndAdd(index, 0);
        }
    }

    private CrashProcess() {}

    /** Each round has a day of its own. */
    static Instant getStartTime(int round) {
        return Instant.parse("2024-01-01T00:00:00Z").plus(Duration.ofDays(round));
    }

    private static boolean hasLowWriteRate(int round) {
        return round % 3 == 2;
    }

    static Quotas openQuotas(Path directory, ManualTimeSource time) {
        return Quotas.builder()
                .store(FileStore.in(directory))
                .timeSource(time)
                .recordRetention(Duration.ofDays(1))
                .quota("q", q -> q.perKeyRate("2000 tokens/day").totalRate("100M tokens/day"))
                .quota("prepaid", q -> q.perKeyRate("0 usd/month"))
                .build();
    }

    public static void main(String[] args) throws IOException {
        int round = Integer.parseInt(args[2]);
        ManualTimeSource time = new ManualTimeSource(getStartTime(round));
        System.out.println("opening");
        Quotas quotas = openQuotas(Path.of(args[0]), time);
        for (int key = 0; key < KEY_COUNT; key++) {
            quotas.credit("q", "key-" + key, "10000M tokens", "initial-" + key);
        }
        for (int i = 0; i < THREAD_COUNT; i++) {
            int thread = i;
            Progress progress = new Progress(Path.of(args[1]), thread);
            new Thread(() -> makeCalls(quotas, time, round, thread, progress)).start();
        }
        // Standard input closes when the test JVM exits, so this process never outlives it.
        System.in.readAllBytes();
        Runtime.getRuntime().halt(1);
    }

    private static void makeCalls(Quotas quotas, ManualTimeSource time, int round, int thread, Progress progress) {
        for (int sequence = 0; sequence < MAX_CALL_COUNT; sequence++) {
            Call call = Call.of(round, thread, sequence);
            QuotaRequest request = QuotaRequest.of("q")
                    .caller(Caller.none().withRun(call.id))
                    .key(call.key)
                    .cost("tokens", call.estimate, call.hold);
            progress.getAndAdd(Progress.STARTED, 1);
            try (Permit permit =
                    sequence % 2 == 0 ? quotas.acquireAsync(request).join() : quotas.acquire(request)) {
                progress.getAndAdd(Progress.ADMITTED, 1);
                permit.settle("tokens", call.actual);
            }

            progress.getAndAdd(Progress.SETTLED, 1);
            if (hasLowWriteRate(round)) {
                synchronized (time) {
                    time.advance(Duration.ofMillis(2));
                }
            }
            if (thread == 0 && sequence % (round % 2 == 0 ? 20 : 5000) == 0) {
                quotas.credit(
                        "prepaid", "payer", "1 usd", round + "-" + progress.getAndAdd(Progress.CREDITS_STARTED, 1));
                progress.getAndAdd(Progress.CREDITS_COMPLETED, 1);
            }
            if (thread == 0 && sequence == (hasLowWriteRate(round) ? 50 : 400)) {
                System.out.println(RUNNING);
            }
        }
    }
}
