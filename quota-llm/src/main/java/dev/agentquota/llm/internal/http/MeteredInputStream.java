package dev.agentquota.llm.internal.http;

import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.io.InputStream;
import java.io.OutputStream;
import java.util.Arrays;
import org.jspecify.annotations.Nullable;

/** A response body that feeds a {@link MeteredResponse} as it is read. */
final class MeteredInputStream extends InputStream {
    private final InputStream body;
    private final MeteredResponse response;

    /**
     * Whether {@code close} reads the body first. A non-streaming response is billed even if the application reads only
     * its status.
     */
    private volatile boolean drainsOnClose;

    private byte[] pendingBytes = {};
    private int pendingOffset;
    private boolean ended;

    /** An error of {@link #readAhead}, which is thrown after the bytes that preceded it. */
    private @Nullable IOException deferredError;

    MeteredInputStream(InputStream body, MeteredResponse response, boolean drainsIfUnread) {
        this.body = body;
        this.response = response;
        drainsOnClose = drainsIfUnread;
    }

    /** Buffers the start of the body until the response's outcome is known. A client that retries closes a body unread. */
    void readAhead() {
        if (response.isOutcomeKnown()) {
            return;
        }
        ByteArrayOutputStream buffered = new ByteArrayOutputStream();
        byte[] buffer = new byte[ModelExchange.MAX_ERROR_BYTES];
        try {
            while (!ended && !response.isOutcomeKnown()) {
                int count = body.read(buffer);
                ended = count < 0;
                byte[] replacement = ended ? response.onEndOfBody() : response.readChunk(buffer, 0, count);
                buffered.writeBytes(replacement != null ? replacement : Arrays.copyOf(buffer, count));
            }
        } catch (IOException e) {
            response.onError(e);
            deferredError = e;
        }
        pendingBytes = buffered.toByteArray();
    }

    @Override
    public int read() throws IOException {
        byte[] singleByte = new byte[1];
        return read(singleByte, 0, 1) < 0 ? -1 : Byte.toUnsignedInt(singleByte[0]);
    }

    @Override
    public int read(byte[] buffer, int offset, int length) throws IOException {
        drainsOnClose = false;
        while (pendingOffset == pendingBytes.length && !ended && length > 0) {
            if (deferredError != null) {
                throw deferredError;
            }
            int count;
            try {
                count = body.read(buffer, offset, length);
            } catch (IOException | RuntimeException e) {
                response.onError(e);
                throw e;
            }
            ended = count < 0;
            byte[] replacement = ended ? response.onEndOfBody() : response.readChunk(buffer, offset, offset + count);
            if (replacement == null) {
                return count;
            }
            pendingBytes = replacement;
            pendingOffset = 0;
        }
        int count = Math.min(length, pendingBytes.length - pendingOffset);
        System.arraycopy(pendingBytes, pendingOffset, buffer, offset, count);
        pendingOffset += count;
        return count == 0 && length > 0 ? -1 : count;
    }

    @Override
    public int available() throws IOException {
        return pendingBytes.length - pendingOffset + (ended || response.changesBody() ? 0 : body.available());
    }

    @Override
    public void close() throws IOException {
        try (body) {
            if (drainsOnClose) {
                drainBody();
            }
            response.onClose();
        }
    }

    private void drainBody() {
        try {
            transferTo(OutputStream.nullOutputStream());
        } catch (IOException e) {
            // The application did not read the body, and read() has already reported the error to the attempt.
        }
    }
}
