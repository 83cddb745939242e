package dev.agentquota.store.file;

import java.io.IOException;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Executor;
import java.util.concurrent.ScheduledExecutorService;
import java.util.concurrent.TimeUnit;
import java.util.function.Consumer;
import org.jspecify.annotations.Nullable;

/**
 * Syncs the file shortly after each commit, and compacts it to near the size of its records. Everything except the
 * fsync runs on the writer thread.
 */
final class FileCompactor {
    private static final long SYNC_DELAY_MILLIS = 20;

    /** Space is freed a few rounds after the compaction that empties it. */
    private static final int MAX_ROUNDS_WITHOUT_PROGRESS = 16;

    private final DataFile file;
    private final ScheduledExecutorService writerExecutor;
    private final Executor workerPool;
    private final Consumer<Throwable> errorHandler;
    private boolean syncScheduled;
    private boolean changedSinceSync;
    private boolean stopped;
    private long minReclaimableBytes;
    private int roundsWithoutProgress;

    FileCompactor(
            DataFile file,
            ScheduledExecutorService writerExecutor,
            Executor workerPool,
            Consumer<Throwable> errorHandler) {
        this.file = file;
        this.writerExecutor = writerExecutor;
        this.workerPool = workerPool;
        this.errorHandler = errorHandler;
    }

    void onCommit() {
        changedSinceSync = true;
        minReclaimableBytes = Long.MAX_VALUE;
        scheduleSync();
    }

    void stop() {
        stopped = true;
    }

    @SuppressWarnings("FutureReturnValueIgnored") // errors go to errorHandler
    private void scheduleSync() {
        if (!syncScheduled) {
            syncScheduled = true;
            writerExecutor.schedule(this::startSync, SYNC_DELAY_MILLIS, TimeUnit.MILLISECONDS);
        }
    }

    @SuppressWarnings("FutureReturnValueIgnored") // errors go to errorHandler
    private void startSync() {
        if (!stopped) {
            changedSinceSync = false;
            DataFile.SyncPoint syncPoint = file.new SyncPoint();
            CompletableFuture.runAsync(syncPoint::flush, workerPool)
                    .whenCompleteAsync((done, error) -> finishSync(syncPoint, error), writerExecutor);
        }
    }

    private void finishSync(DataFile.SyncPoint syncPoint, @Nullable Throwable error) {
        syncScheduled = false;
        if (stopped) {
            return;
        }
        if (error != null) {
            errorHandler.accept(new IOException(error));
            return;
        }
        try {
            syncPoint.finish();
            if (tryCompact() || changedSinceSync) {
                scheduleSync();
            }
        } catch (IOException | RuntimeException e) {
            errorHandler.accept(e);
        }
    }

    private boolean tryCompact() {
        long reclaimableBytes = file.getReclaimableBytes();
        roundsWithoutProgress = reclaimableBytes < minReclaimableBytes ? 0 : roundsWithoutProgress + 1;
        minReclaimableBytes = Math.min(minReclaimableBytes, reclaimableBytes);
        if (reclaimableBytes == 0 || roundsWithoutProgress > MAX_ROUNDS_WITHOUT_PROGRESS) {
            return false;
        }
        file.compactChunks();
        if (!changedSinceSync) {
            file.shrinkFile();
        }
        return true;
    }
}
