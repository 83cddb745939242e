package dev.agentquota.store.file;

import java.io.IOException;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Executor;
import java.util.concurrent.atomic.AtomicLong;
import java.util.concurrent.locks.Lock;
import java.util.concurrent.locks.ReadWriteLock;
import java.util.concurrent.locks.ReentrantReadWriteLock;

/**
 * Replaces the data file with a copy of its live records, while calls go on. Nothing less removes erased data: it remains
 * in free space, in the dead pages of live chunks, and in the separator keys of the B-tree.
 */
final class FileRewriter {

    private final FileCommitWriter writer;
    private final Executor workerPool;

    /** A rewrite would close the file under a snapshot. */
    private final ReadWriteLock snapshotLock = new ReentrantReadWriteLock();

    private final AtomicLong requestCount = new AtomicLong();

    /** The requests that preceded the last complete rewrite. Guarded by the write lock. */
    private long servedRequestCount;

    FileRewriter(FileCommitWriter writer, Executor workerPool) {
        this.writer = writer;
        this.workerPool = workerPool;
    }

    /** Runs a task that reads a {@link DataFile.Snapshot}, while no rewrite is in progress. */
    void runWithSnapshot(Runnable task) {
        runLocked(snapshotLock.readLock(), task);
    }

    /** Blocks until the file has only what was live at this call or later. Concurrent calls share a rewrite. */
    void rewriteFile() {
        long requestNumber = requestCount.incrementAndGet();
        runLocked(snapshotLock.writeLock(), () -> {
            if (servedRequestCount < requestNumber) {
                long count = requestCount.get();
                try {
                    copyAndReplace();
                } catch (FileStoreException e) {
                    var _ = writer.submitEdit(records -> records.getFile().discardCopy());
                    throw e;
                }
                servedRequestCount = count;
            }
        });
    }

    private static void runLocked(Lock lock, Runnable task) {
        lock.lock();
        try {
            task.run();
        } finally {
            lock.unlock();
        }
    }

    private void copyAndReplace() {
        DataFile.Copy copy = writer.callAndWait(records -> records.getFile().startCopy());
        for (Optional<String> next = Optional.of(""); next.isPresent(); ) {
            String from = next.get();
            next = writer.callAndWait(_ -> Optional.ofNullable(copy.addPage(from)));
        }
        // Most of the copy is synced here, so that the writer is blocked only briefly.
        writer.awaitCommit(CompletableFuture.runAsync(copy::sync, workerPool));
        if (!writer.callAndWait(_ -> copy.tryMarkComplete())) {
            throw writer.translateError(new IOException("the data file was reopened while it was being rewritten"));
        }
    }
}
