package dev.agentquota.store;

import java.math.BigDecimal;
import java.util.Arrays;
import java.util.Collection;
import java.util.function.BiConsumer;
import org.jspecify.annotations.Nullable;

/** A growable buffer of variable-length integers, text and decimals, which {@link BinaryReader} reads. */
public final class BinaryWriter {
    private static final int MAX_LONG_DIGIT_COUNT = 18;

    private byte[] bytes;
    private int size;

    public BinaryWriter(int initialCapacity) {
        bytes = new byte[initialCapacity];
    }

    private void ensureCapacity(int addedCount) {
        if (size + addedCount > bytes.length) {
            bytes = Arrays.copyOf(bytes, Math.max(size + addedCount, bytes.length * 2));
        }
    }

    /** Writes a zigzag varint. */
    public BinaryWriter writeLong(long value) {
        ensureCapacity(10);
        byte[] target = bytes;
        int index = size;
        long remaining = (value << 1) ^ (value >> 63);
        for (; (remaining & ~0x7FL) != 0; remaining >>>= 7) {
            target[index++] = (byte) (remaining | 0x80);
        }
        target[index] = (byte) remaining;
        size = index + 1;
        return this;
    }

    public BinaryWriter writeBoolean(boolean value) {
        return writeLong(value ? 1 : 0);
    }

    /** Reverses the bytes, so that round numbers are short. */
    public BinaryWriter writeDouble(double value) {
        return writeLong(Long.reverseBytes(Double.doubleToRawLongBits(value)));
    }

    /** Writes each {@code char} as a varint, so that unpaired surrogates are preserved. */
    public BinaryWriter writeString(String text) {
        writeLong(text.length());
        ensureCapacity(text.length() * 3);
        byte[] target = bytes;
        int index = size;
        for (int i = 0; i < text.length(); i++) {
            int remaining = text.charAt(i);
            for (; remaining > 0x7F; remaining >>>= 7) {
                target[index++] = (byte) (remaining | 0x80);
            }
            target[index++] = (byte) remaining;
        }
        size = index;
        return this;
    }

    public BinaryWriter writeNullableString(@Nullable String text) {
        return text == null ? writeBoolean(false) : writeBoolean(true).writeString(text);
    }

    public BinaryWriter writeBytes(byte[] value) {
        return writeBytes(value, value.length);
    }

    /** Writes the first {@code length} bytes of {@code value}. */
    public BinaryWriter writeBytes(byte[] value, int length) {
        writeLong(length);
        ensureCapacity(length);
        System.arraycopy(value, 0, bytes, size, length);
        size += length;
        return this;
    }

    /** Prefixes the bytes from {@code offset} on with their length, as if {@link #writeBytes} had written them. */
    public BinaryWriter insertLengthPrefix(int offset) {
        int length = size - offset;
        writeLong(length);
        int prefixedSize = size;
        System.arraycopy(bytes, offset, bytes, prefixedSize - length, length);
        size = offset;
        writeLong(length);
        size = prefixedSize;
        return this;
    }

    /** Writes the scale, with a flag in its lowest bit for a value that exceeds a long, and then the unscaled value. */
    public BinaryWriter writeDecimal(BigDecimal value) {
        return value.precision() <= MAX_LONG_DIGIT_COUNT
                ? writeLong(value.scale() * 2L)
                        .writeLong(value.scaleByPowerOfTen(value.scale()).longValue())
                : writeLong(value.scale() * 2L + 1)
                        .writeBytes(value.unscaledValue().toByteArray());
    }

    public <T> BinaryWriter writeList(Collection<T> elements, BiConsumer<T, BinaryWriter> elementWriter) {
        writeLong(elements.size());
        for (T element : elements) {
            elementWriter.accept(element, this);
        }
        return this;
    }

    public int size() {
        return size;
    }

    /** Returns the array whose first {@link #size} bytes are written. A later write may replace it. */
    public byte[] getArray() {
        return bytes;
    }

    /** Empties this buffer for reuse. */
    public BinaryWriter clear() {
        size = 0;
        return this;
    }

    public byte[] toByteArray() {
        return Arrays.copyOf(bytes, size);
    }
}
