package dev.agentquota.llm.internal.http;

import dev.agentquota.llm.internal.meter.ModelAttempt;
import dev.agentquota.llm.internal.wire.HeaderLookup;
import dev.agentquota.llm.internal.wire.RequestParser;
import java.io.FilterOutputStream;
import java.io.IOException;
import java.io.OutputStream;
import org.jspecify.annotations.Nullable;

/**
 * Reads the model and the size of an upload as it is sent.
 *
 * <p>If the model was unknown at admission, the chunk that names it is withheld until the model's price has been checked and its
 * quotas have admitted the request. A refusal therefore leaves the provider with an incomplete body, which it does not process.
 */
public final class UploadObserver {
    final RequestParser parser;
    private final ModelAttempt attempt;
    private final HeaderLookup headers;
    volatile @Nullable Throwable refusal;

    UploadObserver(RequestParser parser, ModelAttempt attempt, HeaderLookup headers) {
        this.parser = parser;
        this.attempt = attempt;
        this.headers = headers;
    }

    /**
     * Reads a chunk, and returns whether the attempt must be admitted again before the chunk is sent. The adapter passes an
     * exception of either step to {@link #abortUpload}.
     */
    public boolean readChunk(byte[] bytes, int offset, int count) {
        parser.write(bytes, offset, count);
        return attempt.awaitsModel() && parser.hasModel() && attempt.replanUpload(parser.toModelRequest(), headers);
    }

    /** Refunds the attempt, and makes {@code error} the outcome of the exchange. */
    public void abortUpload(Throwable error) {
        refusal = error;
        attempt.settleUnsent();
    }

    /** Returns a stream that writes to {@code out}, for a blocking client. */
    public OutputStream wrapStream(OutputStream out) {
        return new FilterOutputStream(out) {
            @Override
            public void write(int singleByte) throws IOException {
                write(new byte[] {(byte) singleByte}, 0, 1);
            }

            @Override
            public void write(byte[] bytes, int offset, int count) throws IOException {
                if (refusal == null) {
                    try {
                        if (readChunk(bytes, offset, count)) {
                            attempt.awaitAdmission();
                        }
                    } catch (RuntimeException e) {
                        abortUpload(e);
                    }
                }
                if (refusal != null) {
                    throw new IOException("The upload was refused", refusal);
                }
                out.write(bytes, offset, count);
            }
        };
    }
}
