package dev.agentquota.store.file;

import static java.nio.charset.StandardCharsets.US_ASCII;

import java.io.IOException;
import java.io.RandomAccessFile;
import java.nio.channels.FileChannel;
import java.nio.channels.FileLock;
import java.nio.channels.OverlappingFileLockException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardCopyOption;
import java.nio.file.attribute.BasicFileAttributes;
import java.time.Duration;
import java.time.Instant;
import java.util.Optional;
import java.util.concurrent.locks.LockSupport;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import org.jspecify.annotations.Nullable;

/**
 * The store's directory, locked against other processes until it is closed.
 *
 * <p>If the newest part of a file is corrupt, MVStore silently opens an earlier version. To detect that, the lock file
 * records the latest synced version and the start count of the store that wrote it.
 *
 * <p>A POSIX lock is released when its process closes any descriptor of the file, as a backup job in the application
 * would. So the lock file also names its owner process while that runs, and the owner {@linkplain #renewLock renews} the
 * lock for processes that cannot see it, such as those of another container.
 */
final class StoreDirectory implements AutoCloseable {
    static final String DATA_FILE_NAME = "quotas.mv";
    static final String LOCK_FILE_NAME = "quotas.lock";

    /** A process that is shutting down takes the lock briefly to write a late settlement. */
    private static final int MAX_LOCK_ATTEMPTS = 50;

    private static final Duration LOCK_RETRY_DELAY = Duration.ofMillis(20);
    private static final Pattern LOCK_FILE_PATTERN =
            Pattern.compile("run (\\p{XDigit}{16}) version (\\p{XDigit}{16})\\s*(owner (\\d{1,18}) .*)?\\s*");

    /** The length of the line with the start count and the version. */
    private static final int FIRST_LINE_LENGTH = 46;

    private static final int MAX_LOCK_FILE_LENGTH = 200;

    final Path path;
    private final RandomAccessFile lockFile;
    private @Nullable FileLock lock;
    private boolean isOwner;
    private long startCount;
    private long syncedVersion;
    private long minVersion;

    private StoreDirectory(Path path, RandomAccessFile lockFile) {
        this.path = path;
        this.lockFile = lockFile;
    }

    static StoreDirectory openLocked(Path path) throws IOException {
        Files.createDirectories(path);
        StoreDirectory directory = new StoreDirectory(
                path, new RandomAccessFile(path.resolve(LOCK_FILE_NAME).toFile(), "rw"));
        try {
            directory.awaitLock();
            directory.readVersions();
            directory.recordOwner();
            if (Files.notExists(path.resolve(".gitignore"))) {
                // Listed by name, because the directory may contain other files.
                Files.writeString(path.resolve(".gitignore"), "/.gitignore\n/quotas.lock\n/quotas.mv*\n");
            }
            return directory;
        } catch (IOException | RuntimeException e) {
            directory.close();
            throw e;
        }
    }

    private void awaitLock() throws IOException {
        for (int attempt = 1; !tryLock() || hasOtherLiveOwner(); attempt++) {
            if (attempt == MAX_LOCK_ATTEMPTS) {
                throw FileStoreException.forLockedDirectory(path);
            }
            LockSupport.parkNanos(LOCK_RETRY_DELAY.toNanos());
        }
    }

    private boolean tryLock() throws IOException {
        if (lock != null) {
            lock.release();
        }
        try {
            lock = lockFile.getChannel().tryLock();
        } catch (OverlappingFileLockException _) {
            lock = null;
        }
        return lock != null;
    }

    private String readLockFile() throws IOException {
        byte[] text = new byte[(int) Math.min(lockFile.length(), MAX_LOCK_FILE_LENGTH)];
        lockFile.seek(0);
        lockFile.readFully(text);
        return new String(text, US_ASCII);
    }

    private boolean hasOtherLiveOwner() throws IOException {
        Matcher fields = LOCK_FILE_PATTERN.matcher(readLockFile());
        if (!fields.matches() || fields.group(3) == null) {
            return false;
        }
        // A process that has been killed and not yet reaped has no command line.
        Optional<ProcessHandle> process = ProcessHandle.of(Long.parseLong(fields.group(4)))
                .filter(handle -> !handle.equals(ProcessHandle.current())
                        && handle.info().commandLine().isPresent());
        return process.isPresent() && fields.group(3).equals(describeOwner(process.get()));
    }

    /** The start time distinguishes a reused process id, and the file key a copy of the directory. */
    private String describeOwner(ProcessHandle process) throws IOException {
        return "owner %d %d %x"
                .formatted(
                        process.pid(),
                        process.info().startInstant().map(Instant::toEpochMilli).orElse(0L),
                        String.valueOf(Files.readAttributes(path.resolve(LOCK_FILE_NAME), BasicFileAttributes.class)
                                        .fileKey())
                                .hashCode());
    }

    private void recordOwner() throws IOException {
        recordSyncedVersion(syncedVersion);
        lockFile.write((describeOwner(ProcessHandle.current()) + "\n").getBytes(US_ASCII));
        lockFile.setLength(lockFile.getFilePointer());
        isOwner = true;
    }

    /**
     * Takes the lock again, and returns whether it was free.
     *
     * @throws FileStoreException if another store has started in the directory while the lock was lost
     */
    boolean renewLock() {
        try {
            boolean isLocked = tryLock();
            Matcher fields = LOCK_FILE_PATTERN.matcher(readLockFile());
            if (fields.matches() && Long.parseUnsignedLong(fields.group(1), 16) != startCount) {
                isOwner = false;
                throw FileStoreException.forLockedDirectory(path);
            }
            return isLocked;
        } catch (IOException e) {
            throw FileStoreException.forWriteFailure(path, e);
        }
    }

    private void readVersions() throws IOException {
        String text = readLockFile();
        Matcher fields = LOCK_FILE_PATTERN.matcher(text);
        if (fields.matches()) {
            startCount = Long.parseUnsignedLong(fields.group(1), 16);
            syncedVersion = Long.parseUnsignedLong(fields.group(2), 16);
            minVersion = syncedVersion;
        } else if (!text.isEmpty()) {
            throw FileStoreException.forDamage(path, LOCK_FILE_NAME + " cannot be read", null);
        }
    }

    /** Returns how many times a store has started in this directory. */
    long getStartCount() {
        return startCount;
    }

    /** Returns the lowest version that an intact data file can have. */
    long getMinVersion() {
        return minVersion;
    }

    /** Records a commit, which this process must find on reopening even if it has not been synced. */
    void onCommit(long committedVersion) {
        minVersion = committedVersion;
    }

    long getSyncedVersion() {
        return syncedVersion;
    }

    /** Durably lowers the version that the data file must have, because a rewritten file counts its versions from the start. */
    void resetVersion(long version) throws IOException {
        minVersion = version;
        recordSyncedVersion(version);
        lockFile.getFD().sync();
    }

    /** Atomically and durably renames {@code replacement} to the data file. */
    void replaceDataFile(Path replacement) throws IOException {
        Files.move(replacement, path.resolve(DATA_FILE_NAME), StandardCopyOption.ATOMIC_MOVE);
        // Windows cannot open a directory.
        if (path.getFileSystem().supportedFileAttributeViews().contains("posix")) {
            try (FileChannel channel = FileChannel.open(path)) {
                channel.force(true);
            }
        }
    }

    void recordStart() throws IOException {
        startCount++;
        recordSyncedVersion(syncedVersion);
        lockFile.getFD().sync();
    }

    void recordSyncedVersion(long version) throws IOException {
        syncedVersion = version;
        lockFile.seek(0);
        lockFile.write(
                "run %016x version %016x\n".formatted(startCount, syncedVersion).getBytes(US_ASCII));
    }

    @Override
    public void close() throws IOException {
        try (lockFile) {
            if (isOwner) {
                lockFile.setLength(FIRST_LINE_LENGTH);
            }
        }
    }
}
