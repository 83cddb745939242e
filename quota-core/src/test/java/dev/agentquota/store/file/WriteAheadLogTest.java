package dev.agentquota.store.file;

import static org.assertj.core.api.Assertions.assertThat;

import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Random;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

class WriteAheadLogTest {

    @TempDir
    Path directory;

    private final Random random = new Random(1);
    private WriteAheadLog log;

    @BeforeEach
    void createLog() {
        log = new WriteAheadLog(directory, 1);
    }

    private List<ByteBuffer> appendEntries(int entryCount, List<ByteBuffer> segments) {
        List<ByteBuffer> entries = new ArrayList<>();
        for (int i = 0; i < entryCount; i++) {
            byte[] entry = new byte[1 + random.nextInt(i % 10 == 9 ? 2 * WriteAheadLog.SEGMENT_BYTES : 2000)];
            random.nextBytes(entry);
            assertThat(log.tryAppend(entry, entry.length, segments)).isTrue();
            entries.add(ByteBuffer.wrap(entry));
        }
        return entries;
    }

    private List<ByteBuffer> readEntries(WriteAheadLog.Checkpoint checkpoint) throws IOException {
        List<ByteBuffer> entries = new ArrayList<>();
        WriteAheadLog.readEntries(directory, checkpoint, entry -> entries.add(ByteBuffer.wrap(entry)));
        return entries;
    }

    @Test
    void recoversEntriesAfterCheckpointFromReusedSegments() throws IOException {
        List<ByteBuffer> committedSegments = new ArrayList<>();
        appendEntries(50, committedSegments);
        WriteAheadLog.Checkpoint checkpoint = log.getCheckpoint();
        List<ByteBuffer> segments = new ArrayList<>();
        List<ByteBuffer> expected = appendEntries(20, segments);
        assertThat(readEntries(checkpoint)).isEqualTo(expected);

        committedSegments.forEach(log::releaseSegment);
        expected.addAll(appendEntries(50, segments));

        assertThat(readEntries(checkpoint)).isEqualTo(expected);
    }

    @Test
    void corruptionLeavesPrefixOfEntries() throws IOException {
        WriteAheadLog.Checkpoint checkpoint = log.getCheckpoint();
        List<ByteBuffer> segments = new ArrayList<>();
        List<ByteBuffer> expected = appendEntries(40, segments);

        for (int i = 0; i < 30; i++) {
            ByteBuffer segment = segments.get(random.nextInt(segments.size()));
            int offset = random.nextInt(i % 2 == 0 ? 16 : segment.position());
            byte original = segment.get(offset);
            segment.put(offset, (byte) ~original);
            List<ByteBuffer> recovered = readEntries(checkpoint);
            segment.put(offset, original);

            assertThat(recovered).hasSizeLessThan(expected.size()).isEqualTo(expected.subList(0, recovered.size()));
        }
    }

    @Test
    void failedAppendHidesLaterEntriesUntilNextCheckpoint() throws IOException {
        WriteAheadLog.Checkpoint beforeFailure = log.getCheckpoint();
        Path obstacle = Files.createDirectory(directory.resolve(WriteAheadLog.FILE_PREFIX + 1));
        assertThat(log.tryAppend(new byte[1], 1, new ArrayList<>())).isFalse();
        Files.delete(obstacle);
        WriteAheadLog.Checkpoint afterFailure = log.getCheckpoint();

        List<ByteBuffer> expected = appendEntries(3, new ArrayList<>());

        assertThat(readEntries(beforeFailure)).isEmpty();
        assertThat(readEntries(afterFailure)).isEqualTo(expected);
    }
}
