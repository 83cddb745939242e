package dev.agentquota.llm.internal.http;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.InputStream;
import org.jspecify.annotations.Nullable;

/**
 * Observes a response body as the application reads it. The attempt is settled before the application receives the last
 * bytes.
 */
public abstract sealed class MeteredResponse
        permits MeteredSuccessResponse, MeteredErrorResponse, DecompressingResponse {
    static final byte[] EMPTY_BYTES = {};

    private volatile boolean fullyRead;

    MeteredResponse() {}

    /** Reads a chunk of the body. Returns the bytes to forward instead, or null to forward the chunk unchanged. */
    public abstract byte @Nullable [] readChunk(byte[] bytes, int from, int to);

    /** Settles the attempt at the end of the body, and returns any bytes that are still buffered. */
    public final byte[] onEndOfBody() {
        fullyRead = true;
        settleAttempt();
        return drainBuffer();
    }

    byte[] drainBuffer() {
        return EMPTY_BYTES;
    }

    abstract void settleAttempt();

    /** Called when the body cannot be read to its end. */
    public abstract void onError(Throwable error);

    /** Called when the application closes the body or cancels the response. */
    public abstract void onClose();

    /**
     * Reads one server-sent event that the client has parsed itself. Returns whether to forward it to the application.
     */
    public boolean readEvent(String data) {
        return true;
    }

    /** Returns whether the forwarded body may be shorter than the received body. */
    public boolean changesBody() {
        return false;
    }

    /** Reads a complete body and settles the attempt. */
    public void readBody(@Nullable String body) {
        byte[] bytes = body == null ? EMPTY_BYTES : body.getBytes(UTF_8);
        if (bytes.length > 0) {
            readChunk(bytes, 0, bytes.length);
        }
        onEndOfBody();
    }

    /** Returns whether enough of the body has been read to decide on sending the request again. */
    public abstract boolean isOutcomeKnown();

    /** Returns whether the provider bills the whole body, so that it must be read even if the application closes it. */
    abstract boolean mustBeDrained();

    /** Returns whether the whole body has been read, so that the response holds no connection. */
    final boolean isFullyRead() {
        return fullyRead;
    }

    /** Wraps {@code body} for a client that reads it as a stream. Blocks until the {@linkplain #isOutcomeKnown outcome is known}. */
    public final InputStream wrapBody(InputStream body) {
        MeteredInputStream stream = new MeteredInputStream(body, this, mustBeDrained());
        stream.readAhead();
        return stream;
    }
}
