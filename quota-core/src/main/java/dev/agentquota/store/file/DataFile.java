package dev.agentquota.store.file;

import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.Objects.requireNonNull;

import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardCopyOption;
import java.util.Arrays;
import java.util.function.BiConsumer;
import java.util.function.BooleanSupplier;
import java.util.function.Supplier;
import java.util.zip.CRC32C;
import org.h2.mvstore.Cursor;
import org.h2.mvstore.DataUtils;
import org.h2.mvstore.MVMap;
import org.h2.mvstore.MVStore;
import org.h2.mvstore.MVStoreException;
import org.h2.mvstore.RootReference;
import org.h2.mvstore.type.ByteArrayDataType;
import org.h2.mvstore.type.StringDataType;
import org.jspecify.annotations.Nullable;

/**
 * Records by name, in one sorted map of an MVStore. It is used by one thread, which must never be interrupted, because
 * that would close the file.
 *
 * <p>A commit survives a process crash, and once {@linkplain SyncPoint synced} also a power failure. The space of the
 * last synced version is not reused, so that version stays intact. MVStore does not verify page contents, so each
 * record ends in a checksum.
 */
final class DataFile {
    private static final int FORMAT = 2;
    private static final String FORMAT_RECORD = "format";

    private static final int MIN_COMPACTION_BYTES = 256 << 10;

    /** Half of MVStore's default, because most commits change one record and rewrite each of its ancestor pages. */
    private static final int KEYS_PER_PAGE = 24;

    private static final int MIN_LIVE_PERCENT = 40;
    private static final int BYTES_PER_COMPACTION = 2 << 20;

    /** An fsync of all commits made before its creation. */
    final class SyncPoint {
        private final long version = store.getCurrentVersion();

        private final MVStore.TxCounter versionPin = store.registerVersionUsage();

        /** Syncs the file. May run on any thread, concurrently with commits. */
        void flush() {
            fileAccess.sync();
        }

        void finish() throws IOException {
            directory.recordSyncedVersion(version);
            store.deregisterVersionUsage(lastSyncPoint.versionPin);
            lastSyncPoint = this;
        }
    }

    /** The records as they were at its creation. Their space is not reused until it is released. */
    final class Snapshot {
        private final MVStore.TxCounter versionPin = store.registerVersionUsage();
        private final RootReference<String, byte[]> root = records.flushAndGetRoot();

        /** Returns false if the file has been closed, after which this cannot be read. */
        boolean isReadable() {
            return !store.isClosed();
        }

        /** Like {@link DataFile#scanRange}. */
        @Nullable
        String scanRange(RecordRange range, int maxCount, BiConsumer<String, byte[]> visitor) {
            return scanCursor(records.cursor(root, range.from(), null, false), range, maxCount, visitor);
        }

        void release() {
            if (isReadable()) {
                store.deregisterVersionUsage(versionPin);
            }
        }
    }

    /** A new file that receives this one's live records, and every change made after its creation. It ends when this file closes. */
    final class Copy {

        private final DataFile target;
        private boolean isComplete;

        private Copy(DataFile target) {
            this.target = target;
        }

        /** Copies a page of records. Returns the name to resume from, or null at the end. */
        @Nullable
        String addPage(String from) {
            if (copy != this) {
                return null;
            }
            String next = scanRange(new RecordRange(from, "\uffff"), FileCommitWriter.PAGE_SIZE, target::putRecord);
            target.store.commit();
            return next;
        }

        /** May run on any thread. */
        void sync() {
            target.fileAccess.sync();
        }

        /** Lets the next commit replace the file. Returns false if this copy has ended. */
        boolean tryMarkComplete() {
            isComplete = copy == this;
            return isComplete;
        }
    }

    private final StoreDirectory directory;
    private final Supplier<MvStoreFileAccess> fileAccessFactory;
    private final MvStoreFileAccess fileAccess;
    private final MVStore store;
    private final MVMap<String, byte[]> records;
    private SyncPoint lastSyncPoint;

    private @Nullable Copy copy;

    private DataFile(
            StoreDirectory directory,
            Path file,
            MvStoreFileAccess fileAccess,
            Supplier<MvStoreFileAccess> fileAccessFactory) {
        this.fileAccessFactory = fileAccessFactory;
        this.directory = directory;
        this.fileAccess = fileAccess;
        fileAccess.open(file.toString(), false, null);
        store = new MVStore.Builder()
                .adoptFileStore(fileAccess)
                .autoCommitDisabled()
                .autoCommitBufferSize(0)
                .keysPerPage(KEYS_PER_PAGE)
                .open();
        store.setRetentionTime(0);
        store.setVersionsToKeep(0);
        records = store.openMap(
                "records",
                new MVMap.Builder<String, byte[]>()
                        .keyType(StringDataType.INSTANCE)
                        .valueType(ByteArrayDataType.INSTANCE));
        lastSyncPoint = new SyncPoint();
    }

    static DataFile open(StoreDirectory directory, Supplier<MvStoreFileAccess> fileAccessFactory) throws IOException {
        Path path = directory.path.resolve(StoreDirectory.DATA_FILE_NAME);
        Files.deleteIfExists(getTemporaryPath(directory));
        if (Files.notExists(path) && directory.getMinVersion() == 0) {
            create(directory, path, fileAccessFactory);
        }
        if (Files.notExists(path) || Files.size(path) == 0) {
            throw FileStoreException.forDamage(
                    directory.path, StoreDirectory.DATA_FILE_NAME + " is missing or empty", null);
        }
        if (!Files.isWritable(path)) {
            throw new IOException(StoreDirectory.DATA_FILE_NAME + " is read-only");
        }
        MvStoreFileAccess fileAccess = fileAccessFactory.get();
        try {
            DataFile file = new DataFile(directory, path, fileAccess, fileAccessFactory);
            file.verifyFormatAndVersion();
            return file;
        } catch (RuntimeException | AssertionError e) {
            fileAccess.close();
            throw translateError(directory.path, e);
        }
    }

    /** Creates the file atomically, so that a file with no format record is always corrupt, never new. */
    private static void create(StoreDirectory directory, Path path, Supplier<MvStoreFileAccess> fileAccessFactory)
            throws IOException {
        MvStoreFileAccess fileAccess = fileAccessFactory.get();
        try {
            DataFile file = new DataFile(directory, getTemporaryPath(directory), fileAccess, fileAccessFactory);
            file.putFormat();
            file.closeStore();
        } finally {
            fileAccess.close();
        }
        Files.move(getTemporaryPath(directory), path, StandardCopyOption.ATOMIC_MOVE);
    }

    private static Path getTemporaryPath(StoreDirectory directory) {
        return directory.path.resolve(StoreDirectory.DATA_FILE_NAME + ".new");
    }

    Copy startCopy() {
        discardCopy();
        copy = new Copy(
                new DataFile(directory, getTemporaryPath(directory), fileAccessFactory.get(), fileAccessFactory));
        return copy;
    }

    void discardCopy() {
        if (copy != null) {
            copy.target.closeWithoutWriting();
            copy = null;
            // If this fails, the next open deletes it.
            var _ = getTemporaryPath(directory).toFile().delete();
        }
    }

    boolean hasCompleteCopy() {
        return copy != null && copy.isComplete;
    }

    /** Closes this file, whose changes must all be committed, and atomically replaces it with its complete copy. */
    void replaceWithCopy() throws IOException {
        DataFile target = requireNonNull(copy).target;
        target.store.commit();
        target.fileAccess.sync();
        directory.resetVersion(Math.min(directory.getSyncedVersion(), target.store.getCurrentVersion()));
        target.closeWithoutWriting();
        copy = null;
        closeWithoutWriting();
        directory.replaceDataFile(getTemporaryPath(directory));
    }

    /** Writes the format record. Also used to force a non-empty commit. */
    void putFormat() {
        putRecord(FORMAT_RECORD, new byte[] {FORMAT});
    }

    private void verifyFormatAndVersion() {
        byte[] format = getRecord(FORMAT_RECORD);
        if (format == null || store.getCurrentVersion() < directory.getMinVersion()) {
            throw FileStoreException.forDamage(
                    directory.path, StoreDirectory.DATA_FILE_NAME + " has lost its latest changes", null);
        }
        if (format[0] != FORMAT && format[0] != 1) {
            throw FileStoreException.forNewerFormat(directory.path, format[0]);
        }
    }

    /** Converts an I/O or MVStore error to an exception that states the cause and the fix. */
    static FileStoreException translateError(Path directory, Throwable error) {
        if (error instanceof FileStoreException translated) {
            return translated;
        }
        int code = error instanceof MVStoreException failure ? failure.getErrorCode() : 0;
        if (code == DataUtils.ERROR_FILE_LOCKED) {
            return FileStoreException.forLockedDirectory(directory);
        }
        return error instanceof IOException || code == DataUtils.ERROR_WRITING_FAILED
                ? FileStoreException.forWriteFailure(directory, error)
                : FileStoreException.forDamage(directory, error.toString(), error);
    }

    byte @Nullable [] getRecord(String name) {
        byte[] stored = records.get(name);
        if (stored == null) {
            verifyAdjacentRecords(name);
        }
        return stored == null ? null : verifyChecksum(name, stored);
    }

    /**
     * Detects a lookup that a corrupt name has misdirected: it ends next to that name, or between two names that do not
     * enclose {@code missingName}.
     */
    private void verifyAdjacentRecords(String missingName) {
        long searchResult = records.getKeyIndex(missingName);
        long insertionIndex = searchResult >= 0 ? searchResult : -searchResult - 1;
        for (long index = Math.max(0, insertionIndex - 1);
                index <= insertionIndex && index < records.sizeAsLong();
                index++) {
            String name = records.getKey(index);
            byte[] stored = records.get(name);
            if (stored == null || (name.compareTo(missingName) < 0) != (index < insertionIndex)) {
                throw FileStoreException.forDamage(directory.path, "its records are out of order", null);
            }
            verifyChecksum(name, stored);
        }
    }

    /** Stores a record, or removes it if {@code value} is null. */
    void putRecord(String name, byte @Nullable [] value) {
        if (copy != null) {
            copy.target.putRecord(name, value);
        }
        if (value == null) {
            records.remove(name);
        } else {
            records.put(
                    name,
                    ByteBuffer.allocate(value.length + Integer.BYTES)
                            .put(value)
                            .putInt(computeChecksum(name, value))
                            .array());
        }
    }

    /**
     * Visits at most {@code maxCount} records of a range, in order. Returns the name to resume from, or null at the end
     * of the range.
     */
    @Nullable
    String scanRange(RecordRange range, int maxCount, BiConsumer<String, byte[]> visitor) {
        verifyAdjacentRecords(range.from());
        return scanCursor(records.cursor(range.from()), range, maxCount, visitor);
    }

    /** Visits the records of a range, in order or {@code backward}, while {@code condition} holds. */
    void scanWhile(RecordRange range, boolean backward, BooleanSupplier condition, BiConsumer<String, byte[]> visitor) {
        Cursor<String, byte[]> cursor = backward
                ? records.cursor(range.to(), range.from(), true)
                : records.cursor(range.from(), range.to(), false);
        while (condition.getAsBoolean() && cursor.hasNext()) {
            String name = cursor.next();
            visitor.accept(name, verifyChecksum(name, cursor.getValue()));
        }
    }

    private @Nullable String scanCursor(
            Cursor<String, byte[]> cursor, RecordRange range, int maxCount, BiConsumer<String, byte[]> visitor) {
        for (int visitedCount = 0; cursor.hasNext(); visitedCount++) {
            String name = cursor.next();
            // The first name after the range is verified too, or a corrupt one would hide all later records.
            byte[] value = verifyChecksum(name, cursor.getValue());
            if (name.compareTo(range.to()) > 0) {
                return null;
            }
            if (visitedCount == maxCount) {
                return name;
            }
            visitor.accept(name, value);
        }
        return null;
    }

    private byte[] verifyChecksum(String name, byte[] stored) {
        byte[] value = Arrays.copyOf(stored, Math.max(0, stored.length - Integer.BYTES));
        if (value.length == 0 || ByteBuffer.wrap(stored).getInt(value.length) != computeChecksum(name, value)) {
            throw FileStoreException.forDamage(directory.path, "a record does not match its checksum", null);
        }
        return value;
    }

    private static int computeChecksum(String name, byte[] value) {
        CRC32C crc = new CRC32C();
        crc.update(name.getBytes(UTF_8));
        crc.update(value);
        return (int) crc.getValue();
    }

    /** Commits, and returns whether there were changes. */
    boolean commit() {
        boolean changed = store.hasUnsavedChanges();
        store.commit();
        directory.onCommit(store.getCurrentVersion());
        return changed;
    }

    /** Returns the bytes that compaction could free, or 0 if it is not worthwhile. */
    long getReclaimableBytes() {
        long liveBytes = fileAccess.size() * fileAccess.getFillRate() * fileAccess.getChunksFillRate() / 10_000;
        return fileAccess.size() < MIN_COMPACTION_BYTES || 100 * liveBytes >= MIN_LIVE_PERCENT * fileAccess.size()
                ? 0
                : fileAccess.size() - liveBytes;
    }

    /** Rewrites some records out of sparse chunks, whose space is free after the next sync. */
    void compactChunks() {
        store.compact(2 * MIN_LIVE_PERCENT, BYTES_PER_COMPACTION);
        // Only a commit frees space.
        putFormat();
        commit();
    }

    /** Moves chunks from the end of the file into gaps. Blocks on several disk syncs. */
    void shrinkFile() {
        fileAccess.compactMoveChunks(2 * MIN_LIVE_PERCENT, 4L * BYTES_PER_COMPACTION, store);
    }

    /** Syncs all commits and closes the file. */
    void close() throws IOException {
        discardCopy();
        fileAccess.sync();
        directory.recordSyncedVersion(store.getCurrentVersion());
        closeStore();
    }

    private void closeStore() {
        store.deregisterVersionUsage(lastSyncPoint.versionPin);
        store.close(getReclaimableBytes() > 0 ? 200 : 0);
    }

    void closeWithoutWriting() {
        discardCopy();
        store.closeImmediately();
    }
}
