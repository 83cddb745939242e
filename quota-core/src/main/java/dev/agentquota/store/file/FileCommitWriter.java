package dev.agentquota.store.file;

import static java.util.Objects.requireNonNull;

import dev.agentquota.store.UnknownOutcomeException;
import java.io.IOException;
import java.lang.System.Logger.Level;
import java.nio.file.Files;
import java.nio.file.NoSuchFileException;
import java.nio.file.Path;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Optional;
import java.util.Queue;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionException;
import java.util.concurrent.Executor;
import java.util.concurrent.ScheduledExecutorService;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;
import java.util.function.BiConsumer;
import java.util.function.BooleanSupplier;
import java.util.function.Consumer;
import java.util.function.Function;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;

/**
 * Owns the only thread that accesses the file. It applies the submitted edits in order, and commits them as a group.
 *
 * <p>No edit is discarded: after a failure the file is reopened each second until the edits are written, so an edit
 * that throws must be safe to retry. After {@link #close}, the directory is available to the next store, and is locked
 * only while a late edit is written.
 */
final class FileCommitWriter {
    static final System.Logger LOG = System.getLogger("dev.agentquota");

    /** The number of records that a long job processes in one edit, so that calls can commit in between. */
    static final int PAGE_SIZE = 1000;

    private static final long COMMIT_TIMEOUT_SECONDS = 10;

    private final Path path;
    private final Supplier<MvStoreFileAccess> fileAccessFactory;
    private final Executor workerPool;
    private final ScheduledExecutorService writerExecutor = FileThreadPools.createPool("agent-quota-file-writer", 1);
    private volatile @Nullable FileStoreException failure;

    /** Its changes are staged before each edit and each commit, so both include them all. Null until the store starts. */
    private volatile @Nullable FileChangeLog changeLog;

    // Modified under this object's monitor.
    private final List<Consumer<RecordBuffer>> submittedEdits = new ArrayList<>();
    private volatile @Nullable CompletableFuture<Void> nextCommit;

    // Accessed only by the writer thread.
    private final Queue<Consumer<RecordBuffer>> unappliedEdits = new ArrayDeque<>();
    private final RecordBuffer records = new RecordBuffer();
    private @Nullable StoreDirectory directory;
    private @Nullable DataFile file;
    private @Nullable FileCompactor compactor;
    private long startCount;
    private boolean retryScheduled;
    private boolean closed;

    FileCommitWriter(Path path, Supplier<MvStoreFileAccess> fileAccessFactory, Executor workerPool) {
        this.path = path;
        this.fileAccessFactory = fileAccessFactory;
        this.workerPool = workerPool;
    }

    /** Opens the file and applies {@code initialEdit}, with no timeout and no commit after it. If this throws, nothing is left open. */
    void open(Consumer<RecordBuffer> initialEdit) {
        awaitCommit(CompletableFuture.runAsync(
                () -> {
                    try {
                        openFile();
                        requireNonNull(directory).recordStart();
                        startCount = directory.getStartCount();
                        // Committed first, so that a file that cannot be written fails before anything is restored.
                        records.commit();
                        initialEdit.accept(records);
                        requireNonNull(compactor).onCommit();
                    } catch (IOException | RuntimeException | AssertionError e) {
                        abandonFile();
                        unlockDirectory();
                        throw DataFile.translateError(path, e);
                    }
                },
                writerExecutor));
    }

    /** Returns the number of this start in its directory. Only for the writer thread. */
    long getStartCount() {
        return startCount;
    }

    void setChangeLog(FileChangeLog newChangeLog) {
        changeLog = newChangeLog;
    }

    /** Requests a commit after a delay, if it is then still needed. */
    @SuppressWarnings("FutureReturnValueIgnored") // the writer logs a failure, and retries
    void scheduleCommit(long delayMillis, BooleanSupplier isNeeded) {
        writerExecutor.schedule(
                () -> isNeeded.getAsBoolean() ? requestCommit() : null, delayMillis, TimeUnit.MILLISECONDS);
    }

    /** Takes the directory's lock again, in case the application has released it by reading the files. */
    void renewLock() {
        callAndWait(_ -> requireNonNull(directory).renewLock());
    }

    /** Returns the error that currently prevents writing, or null. */
    @Nullable
    FileStoreException getFailure() {
        CompletableFuture<Void> pendingCommit = nextCommit;
        // A commit that has not started can only fail by timeout.
        return failure == null && pendingCommit != null && pendingCommit.isCompletedExceptionally()
                ? translateError(new TimeoutException())
                : failure;
    }

    /**
     * Queues an edit, and returns the commit that will include it. If that commit fails, the edit is still applied on a
     * later retry.
     */
    synchronized CompletableFuture<Void> submitEdit(Consumer<RecordBuffer> edit) {
        submittedEdits.add(edit);
        return requestCommit();
    }

    /** Returns the commit that will include every edit submitted so far. */
    synchronized CompletableFuture<Void> requestCommit() {
        FileStoreException currentFailure = failure;
        if (currentFailure != null) {
            return CompletableFuture.failedFuture(currentFailure);
        }
        CompletableFuture<Void> next = nextCommit;
        if (next == null) {
            next = newCommit();
            nextCommit = next;
            writerExecutor.execute(this::commitEdits);
        }
        return next;
    }

    /**
     * Applies a user's change. A failure distinguishes a change that was not applied from one whose outcome is unknown.
     */
    <T> CompletableFuture<T> applyChange(Function<RecordBuffer, T> edit) {
        return runIfWritable(() -> submitWithResult(edit).handleAsync(this::requireKnownOutcome, workerPool));
    }

    /** Starts a change, unless writing is known to be failing. */
    <T> CompletableFuture<T> runIfWritable(Supplier<CompletableFuture<T>> change) {
        FileStoreException currentFailure = getFailure();
        return currentFailure != null ? CompletableFuture.failedFuture(currentFailure) : change.get();
    }

    /** Runs a job whose failure the caller cannot handle and the writer has already logged. */
    void runIgnoringFailure(Runnable job) {
        try {
            job.run();
        } catch (FileStoreException e) {
            LOG.log(Level.DEBUG, "A job of the file store failed", e);
        }
    }

    /**
     * Returns the result of a started change, or throws {@link UnknownOutcomeException} if {@code error} is not null.
     */
    <T> T requireKnownOutcome(T result, @Nullable Throwable error) {
        if (error != null) {
            throw new UnknownOutcomeException(
                    String.valueOf(translateError(error).getMessage()));
        }
        return result;
    }

    private <T> CompletableFuture<T> submitWithResult(Function<RecordBuffer, T> edit) {
        CompletableFuture<T> result = new CompletableFuture<>();
        return submitEdit(records -> result.complete(edit.apply(records))).thenCompose(committed -> result);
    }

    /** Runs an edit and waits for its commit. */
    <T> T callAndWait(Function<RecordBuffer, T> edit) {
        return awaitCommit(runIfWritable(() -> submitWithResult(edit)));
    }

    /** Like {@link #callAndWait}, for an edit with no result. */
    void runAndWait(Consumer<RecordBuffer> edit) {
        awaitCommit(runIfWritable(() -> submitEdit(edit)));
    }

    /** Applies {@code pageEdit} to a range on the writer thread, one page at a time. */
    void editRange(RecordRange range, BiConsumer<RecordBuffer, List<Map.Entry<String, byte[]>>> pageEdit) {
        forEachPage(
                range,
                (records, remaining, page) -> {
                    String next =
                            records.scanRange(remaining, PAGE_SIZE, (name, value) -> page.add(Map.entry(name, value)));
                    pageEdit.accept(records, page);
                    return next;
                },
                (_, _) -> {});
    }

    void removeRange(RecordRange range) {
        editRange(range, (records, page) -> page.forEach(entry -> records.putRecord(entry.getKey(), null)));
    }

    /** Passes the records of a range, or those of {@code snapshot} if there is one, to {@code visitor} on this thread. */
    void readRange(RecordRange range, DataFile.@Nullable Snapshot snapshot, BiConsumer<String, byte[]> visitor) {
        forEachPage(
                range,
                (records, remaining, page) -> {
                    BiConsumer<String, byte[]> collector = (name, value) -> page.add(Map.entry(name, value));
                    if (snapshot == null) {
                        return records.scanRange(remaining, PAGE_SIZE, collector);
                    }
                    return snapshot.isReadable() ? snapshot.scanRange(remaining, PAGE_SIZE, collector) : null;
                },
                visitor);
        if (snapshot != null && !snapshot.isReadable()) {
            throw new IllegalStateException(
                    "The quota directory " + path + " was closed or reopened during the export");
        }
    }

    private interface PageReader {
        /** Adds records to {@code page}, and returns the name to resume from, or null. */
        @Nullable
        String readPage(RecordBuffer records, RecordRange remaining, List<Map.Entry<String, byte[]>> page);
    }

    private void forEachPage(RecordRange range, PageReader reader, BiConsumer<String, byte[]> visitor) {
        List<Map.Entry<String, byte[]>> page = new ArrayList<>();
        for (Optional<RecordRange> next = Optional.of(range); next.isPresent(); ) {
            RecordRange remaining = next.get();
            next = callAndWait(records -> {
                        page.clear();
                        return Optional.ofNullable(reader.readPage(records, remaining, page));
                    })
                    .map(range::withStart);
            page.forEach(entry -> visitor.accept(entry.getKey(), entry.getValue()));
        }
    }

    /** Waits uninterruptibly for a commit. */
    <T> T awaitCommit(CompletableFuture<T> commit) {
        try {
            return commit.join();
        } catch (CompletionException e) {
            throw translateError(e);
        }
    }

    FileStoreException translateError(Throwable error) {
        Throwable cause = error instanceof CompletionException ? requireNonNull(error.getCause()) : error;
        return cause instanceof TimeoutException
                ? FileStoreException.forWriteFailure(
                        path,
                        new IOException("the commit did not complete within timeout=" + COMMIT_TIMEOUT_SECONDS + "s"))
                : DataFile.translateError(path, cause);
    }

    private static CompletableFuture<Void> newCommit() {
        return new CompletableFuture<Void>().orTimeout(COMMIT_TIMEOUT_SECONDS, TimeUnit.SECONDS);
    }

    private void commitEdits() {
        CompletableFuture<Void> commit;
        synchronized (this) {
            unappliedEdits.addAll(submittedEdits);
            submittedEdits.clear();
            commit = Objects.requireNonNullElseGet(nextCommit, FileCommitWriter::newCommit);
            nextCommit = null;
        }
        try {
            applyAndCommit();
            commit.complete(null);
        } catch (IOException | RuntimeException | Error e) {
            commit.completeExceptionally(handleFailure(e));
        }
    }

    private void applyAndCommit() throws IOException {
        if (file == null) {
            openFile();
        }
        FileChangeLog changes = requireNonNull(changeLog);
        for (; !unappliedEdits.isEmpty(); unappliedEdits.remove()) {
            changes.writeChanges(records);
            unappliedEdits.element().accept(records);
        }
        changes.writeChanges(records);
        if (records.commit()) {
            requireNonNull(compactor).onCommit();
        }
        changes.onCommit();
        if (requireNonNull(file).hasCompleteCopy()) {
            requireNonNull(compactor).stop();
            file.replaceWithCopy();
            openFile();
        }
        if (failure != null) {
            LOG.log(Level.INFO, "The quota directory " + path + " can be written again");
            failure = null;
            // Commits the edits that were submitted during the failure.
            writerExecutor.execute(this::commitEdits);
        }
        if (closed) {
            requireNonNull(compactor).stop();
            requireNonNull(file).close();
            file = null;
            WriteAheadLog.deleteFiles(path);
            unlockDirectory();
        }
    }

    private void openFile() throws IOException {
        if (closed && Files.notExists(path)) {
            throw new NoSuchFileException(path.toString());
        }
        if (directory == null) {
            directory = StoreDirectory.openLocked(path);
        }
        if (closed && directory.getStartCount() != startCount) {
            throw FileStoreException.forLockedDirectory(path);
        }
        directory.renewLock();
        file = DataFile.open(directory, fileAccessFactory);
        compactor = new FileCompactor(file, writerExecutor, workerPool, this::handleFailure);
        records.attachFile(file);
        // Forces a write, which tests that the file is writable even if there are no edits.
        file.putFormat();
    }

    @SuppressWarnings("FutureReturnValueIgnored") // commitEdits handles its own errors
    private FileStoreException handleFailure(Throwable error) {
        FileStoreException translated = translateError(error);
        boolean isNew = failure == null;
        failure = translated;
        abandonFile();
        if (closed) {
            unlockDirectory();
            LOG.log(Level.WARNING, "Spend during or after shutdown was not persisted. " + translated.getMessage());
            return translated;
        }
        if (isNew) {
            LOG.log(Level.ERROR, "Calls on budgets are refused. " + translated.getMessage(), error);
        }
        if (!retryScheduled) {
            retryScheduled = true;
            writerExecutor.schedule(this::retryCommit, 1, TimeUnit.SECONDS);
        }
        return translated;
    }

    private void retryCommit() {
        retryScheduled = false;
        if (!closed) {
            commitEdits();
        }
    }

    private void abandonFile() {
        if (file != null) {
            requireNonNull(compactor).stop();
            file.closeWithoutWriting();
            file = null;
        }
    }

    private void unlockDirectory() {
        StoreDirectory lockedDirectory = directory;
        directory = null;
        try {
            if (lockedDirectory != null) {
                lockedDirectory.close();
            }
        } catch (IOException e) {
            LOG.log(Level.WARNING, "The quota directory " + path + " could not be unlocked", e);
        }
    }

    /** Writes the remaining edits, and unlocks the directory. */
    void close() {
        CompletableFuture.runAsync(
                        () -> {
                            closed = true;
                            commitEdits();
                        },
                        writerExecutor)
                .completeOnTimeout(null, COMMIT_TIMEOUT_SECONDS, TimeUnit.SECONDS)
                .join();
    }
}
