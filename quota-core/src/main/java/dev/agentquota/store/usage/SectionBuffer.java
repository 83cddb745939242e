package dev.agentquota.store.usage;

import java.io.DataOutputStream;
import java.io.OutputStream;
import java.nio.ByteBuffer;
import java.util.Arrays;

/**
 * A growable buffer of sections, each a tag, a length and a body. Unlike {@link java.io.ByteArrayOutputStream} it takes no
 * lock, which would cost more than the write.
 */
public final class SectionBuffer extends OutputStream {

    private final DataOutputStream dataStream = new DataOutputStream(this);

    private byte[] bytes = new byte[192];
    private int size;
    private int bodyOffset;

    private void ensureCapacity(int addedCount) {
        if (size + addedCount > bytes.length) {
            bytes = Arrays.copyOf(bytes, Math.max(size + addedCount, 2 * bytes.length));
        }
    }

    @Override
    public void write(int value) {
        ensureCapacity(1);
        bytes[size++] = (byte) value;
    }

    @Override
    public void write(byte[] source, int offset, int length) {
        ensureCapacity(length);
        System.arraycopy(source, offset, bytes, size, length);
        size += length;
    }

    /** Empties this buffer, and returns the stream that writes to it. */
    DataOutputStream reset() {
        size = 0;
        return dataStream;
    }

    void beginSection(int tag) {
        write(tag);
        ensureCapacity(Integer.BYTES);
        size += Integer.BYTES;
        bodyOffset = size;
    }

    void endSection() {
        ByteBuffer.wrap(bytes).putInt(bodyOffset - Integer.BYTES, size - bodyOffset);
    }

    byte[] toByteArray() {
        return Arrays.copyOf(bytes, size);
    }
}
