package dev.agentquota.llm.internal.http;

import dev.agentquota.llm.internal.json.ByteArrayOperations;
import java.io.ByteArrayOutputStream;
import java.util.zip.DataFormatException;
import java.util.zip.Inflater;

/** Decompresses a gzip (RFC 1952), zlib or raw deflate body from chunks that may be cut anywhere. */
final class ChunkInflater {
    /** Receives decompressed bytes. */
    interface Sink {
        void write(byte[] bytes, int from, int to);
    }

    private static final int GZIP_HEADER_BYTES = 10;
    private static final int GZIP_TRAILER_BYTES = 8;
    private static final int MAX_HEADER_BYTES = 128 * 1024;
    private static final int FLAG_HEADER_CRC = 2;
    private static final int FLAG_EXTRA = 4;
    private static final int FLAG_NAME = 8;
    private static final int FLAG_COMMENT = 16;

    private final boolean gzip;
    private final Inflater inflater;
    private final byte[] buffer = new byte[8192];

    /** The bytes before a gzip member's data: the previous member's trailer, if there is one, and the header. */
    private final ByteArrayOutputStream header = new ByteArrayOutputStream();

    private int headerOffset;
    private boolean inHeader;

    ChunkInflater(boolean gzip, boolean hasZlibHeader) {
        this.gzip = gzip;
        inflater = new Inflater(!hasZlibHeader);
        inHeader = gzip;
    }

    void inflateChunk(byte[] bytes, int from, int to, Sink sink) throws DataFormatException {
        byte[] input = bytes;
        int start = from;
        int end = to;
        while (start < end) {
            if (inHeader) {
                header.write(input, start, end - start);
                input = header.toByteArray();
                start = findHeaderEnd(input);
                end = input.length;
                if (start > end) {
                    if (end > MAX_HEADER_BYTES) {
                        throw new DataFormatException("The gzip header exceeds " + MAX_HEADER_BYTES + " bytes");
                    }
                    return;
                }
                header.reset();
                inHeader = false;
            }
            inflater.setInput(input, start, end - start);
            for (int count; (count = inflater.inflate(buffer)) > 0; ) {
                sink.write(buffer, 0, count);
            }
            if (!inflater.finished() || !gzip) {
                return;
            }
            start = end - inflater.getRemaining();
            inflater.reset();
            inHeader = true;
            headerOffset = GZIP_TRAILER_BYTES;
        }
    }

    /** Returns the index after the header, which exceeds the length of {@code bytes} if the header is incomplete. */
    private int findHeaderEnd(byte[] bytes) {
        int index = headerOffset + GZIP_HEADER_BYTES;
        int flags = index > bytes.length ? 0 : bytes[headerOffset + 3];
        if ((flags & FLAG_EXTRA) != 0) {
            index += 2
                    + (index + 2 > bytes.length
                            ? 0
                            : Byte.toUnsignedInt(bytes[index]) + 256 * Byte.toUnsignedInt(bytes[index + 1]));
        }
        for (int flag : new int[] {FLAG_NAME, FLAG_COMMENT}) {
            if ((flags & flag) != 0 && index <= bytes.length) {
                index = ByteArrayOperations.indexOf(bytes, index, bytes.length, '\0') + 1;
            }
        }
        return (flags & FLAG_HEADER_CRC) != 0 ? index + 2 : index;
    }

    /** Frees native memory. */
    void close() {
        inflater.end();
    }
}
