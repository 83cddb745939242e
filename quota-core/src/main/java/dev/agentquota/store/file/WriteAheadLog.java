package dev.agentquota.store.file;

import dev.agentquota.store.BinaryReader;
import dev.agentquota.store.BinaryWriter;
import java.io.ByteArrayOutputStream;
import java.io.File;
import java.io.IOException;
import java.io.RandomAccessFile;
import java.nio.ByteBuffer;
import java.nio.channels.FileChannel;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Deque;
import java.util.List;
import java.util.Objects;
import java.util.SortedMap;
import java.util.TreeMap;
import java.util.concurrent.ConcurrentLinkedDeque;
import java.util.function.Consumer;
import java.util.zip.CRC32C;
import org.jspecify.annotations.Nullable;

/**
 * A memory-mapped log of the transactions that the data file has not committed yet. An append is in the page cache at
 * once, so it survives the death of the process with no system call.
 *
 * <p>The file is a pool of segments, each zeroed and reused once its entries are committed. An entry is one or more
 * frames, each with a checksum and a sequence number. Recovery applies only the entries that follow the {@link
 * Checkpoint} with no gap, so whatever part of the file survives a power failure gives a consistent state.
 */
final class WriteAheadLog {

    static final String FILE_PREFIX = StoreDirectory.DATA_FILE_NAME + ".wal-";

    static final int SEGMENT_BYTES = 256 << 10;
    static final int MAX_SEGMENT_COUNT = 256;

    /** The checksum; the length, which is negated if the entry continues; and the sequence number. */
    private static final int HEADER_BYTES = 16;

    private static final int LENGTH_OFFSET = 4;
    private static final int SEQUENCE_OFFSET = 8;
    private static final byte[] ZEROS = new byte[SEGMENT_BYTES];

    /** The last frame that the data file includes. Each start has its own log file. */
    record Checkpoint(long startCount, long sequence) {

        private static final String RECORD_NAME = RecordNames.of(RecordNames.CHECKPOINT);

        static @Nullable Checkpoint read(RecordBuffer records) {
            byte[] stored = records.getRecord(RECORD_NAME);
            if (stored == null) {
                return null;
            }
            BinaryReader in = new BinaryReader(stored);
            return new Checkpoint(in.readLong(), in.readLong());
        }

        void write(RecordBuffer records) {
            records.putRecord(
                    RECORD_NAME,
                    new BinaryWriter(20)
                            .writeLong(startCount)
                            .writeLong(sequence)
                            .toByteArray());
        }
    }

    private final Path path;
    private final long startCount;
    private final Deque<ByteBuffer> freeSegments = new ConcurrentLinkedDeque<>();

    // Guarded by the lock of the change feed.
    private final ByteBuffer header = ByteBuffer.allocate(HEADER_BYTES);
    private final CRC32C checksum = new CRC32C();
    private int segmentCount;
    private long lastSequence;

    WriteAheadLog(Path directory, long startCount) {
        this.path = directory.resolve(FILE_PREFIX + startCount);
        this.startCount = startCount;
    }

    /** Returns the checkpoint that includes all entries so far. */
    Checkpoint getCheckpoint() {
        return new Checkpoint(startCount, lastSequence);
    }

    /**
     * Appends an entry of {@code entryLength} bytes to the last of {@code segments}, to which it adds more as needed. Returns false if there is no
     * space, in which case later entries are recovered only from a later checkpoint.
     */
    boolean tryAppend(byte[] entry, int entryLength, List<ByteBuffer> segments) {
        for (int offset = 0; offset < entryLength; ) {
            lastSequence++;
            if ((segments.isEmpty() || segments.getLast().remaining() <= HEADER_BYTES) && !tryAddSegment(segments)) {
                return false;
            }
            ByteBuffer segment = segments.getLast();
            int length = Math.min(entryLength - offset, segment.remaining() - HEADER_BYTES);
            header.putInt(LENGTH_OFFSET, offset + length < entryLength ? -length : length)
                    .putLong(SEQUENCE_OFFSET, lastSequence);
            checksum.reset();
            checksum.update(header.array(), LENGTH_OFFSET, HEADER_BYTES - LENGTH_OFFSET);
            checksum.update(entry, offset, length);
            segment.put(header.putInt(0, (int) checksum.getValue()).array()).put(entry, offset, length);
            offset += length;
        }
        return true;
    }

    private boolean tryAddSegment(List<ByteBuffer> segments) {
        ByteBuffer free = freeSegments.pollFirst();
        if (free != null || segmentCount == MAX_SEGMENT_COUNT) {
            return free != null && segments.add(free);
        }
        try (RandomAccessFile file = new RandomAccessFile(path.toFile(), "rw")) {
            long position = (long) segmentCount * SEGMENT_BYTES;
            // Allocates the blocks, because a full disk under a sparse mapping would be a bus error.
            file.seek(position);
            file.write(ZEROS);
            segments.add(file.getChannel().map(FileChannel.MapMode.READ_WRITE, position, SEGMENT_BYTES));
            segmentCount++;
            return true;
        } catch (IOException e) {
            FileCommitWriter.LOG.log(
                    System.Logger.Level.DEBUG, "Calls wait for their commits, because " + path + " cannot grow", e);
            return false;
        }
    }

    /** Zeroes a segment whose entries are committed, and makes it available again. Needs no lock. */
    void releaseSegment(ByteBuffer segment) {
        freeSegments.addFirst(segment.put(0, ZEROS, 0, segment.position()).clear());
    }

    /** Deletes all log files, except any that the operating system still has mapped and refuses to delete. */
    static void deleteFiles(Path directory) {
        for (File file : Objects.requireNonNullElse(
                directory.toFile().listFiles((_, name) -> name.startsWith(FILE_PREFIX)), new File[0])) {
            var _ = file.delete();
        }
    }

    /** Passes the complete entries that follow {@code checkpoint} to {@code consumer}, in order. */
    static void readEntries(Path directory, Checkpoint checkpoint, Consumer<byte[]> consumer) throws IOException {
        Path logPath = directory.resolve(FILE_PREFIX + checkpoint.startCount);
        if (Files.notExists(logPath)) {
            return;
        }
        try (RandomAccessFile file = new RandomAccessFile(logPath.toFile(), "r")) {
            SortedMap<Long, Long> positionsByFirstSequence = new TreeMap<>();
            for (long position = 0; position + SEGMENT_BYTES <= file.length(); position += SEGMENT_BYTES) {
                file.seek(position + SEQUENCE_OFFSET);
                positionsByFirstSequence.put(file.readLong(), position);
            }
            ByteBuffer segment = ByteBuffer.allocate(SEGMENT_BYTES);
            ByteArrayOutputStream entry = new ByteArrayOutputStream();
            long expectedSequence = checkpoint.sequence + 1;
            for (long position :
                    positionsByFirstSequence.tailMap(expectedSequence).values()) {
                file.seek(position);
                file.readFully(segment.clear().array());
                for (int length; (length = readFrame(segment, expectedSequence, entry)) != 0; expectedSequence++) {
                    if (length > 0) {
                        consumer.accept(entry.toByteArray());
                        entry.reset();
                    }
                }
            }
        }
    }

    /** Adds the next frame to {@code entry} and returns its signed length, or returns 0 unless it is the expected one and intact. */
    private static int readFrame(ByteBuffer segment, long expectedSequence, ByteArrayOutputStream entry) {
        int start = segment.position();
        if (segment.remaining() <= HEADER_BYTES || segment.getLong(start + SEQUENCE_OFFSET) != expectedSequence) {
            return 0;
        }
        int signedLength = segment.getInt(start + LENGTH_OFFSET);
        long length = Math.abs((long) signedLength);
        if (length > segment.remaining() - HEADER_BYTES) {
            return 0;
        }
        CRC32C actual = new CRC32C();
        actual.update(segment.slice(start + LENGTH_OFFSET, HEADER_BYTES - LENGTH_OFFSET + (int) length));
        if ((int) actual.getValue() != segment.getInt(start)) {
            return 0;
        }
        byte[] payload = new byte[(int) length];
        segment.position(start + HEADER_BYTES).get(payload);
        entry.writeBytes(payload);
        return signedLength;
    }
}
