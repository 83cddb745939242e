package dev.agentquota.llm.internal.sdk;

import dev.agentquota.llm.internal.http.ModelExchange;
import java.io.IOException;
import java.io.OutputStream;
import org.jspecify.annotations.Nullable;

/** Implements the methods common to both SDKs' {@code HttpRequestBody}. */
public abstract class SdkRequestBodyBase {
    /** The body of an exchange, or an upload that the exchange observes. */
    public record Content(ModelExchange exchange, SdkRequest.Body original, boolean repeatable) {}

    final ModelExchange exchange;
    private final SdkRequest.Body original;
    private final boolean repeatable;

    protected SdkRequestBodyBase(Content content) {
        exchange = content.exchange;
        original = content.original;
        repeatable = content.repeatable;
    }

    public final void writeTo(OutputStream out) {
        try {
            if (exchange.hasBody()) {
                exchange.writeBody(out);
            } else {
                original.writer().writeTo(exchange.observeUpload().wrapStream(out));
            }
        } catch (IOException e) {
            throw SdkRequestBodyBase.<RuntimeException>throwUndeclared(e);
        }
    }

    /** The SDKs are written in Kotlin, so they expect an {@link IOException} that their interfaces do not declare. */
    @SuppressWarnings({"unchecked", "TypeParameterUnusedInFormals"})
    private static <X extends Exception> X throwUndeclared(Exception error) throws X {
        throw (X) error;
    }

    public final @Nullable String contentType() {
        return original.contentType();
    }

    public final long contentLength() {
        return exchange.hasBody() ? exchange.getBodyLength() : original.length().getAsLong();
    }

    public final boolean repeatable() {
        return repeatable;
    }

    /** A JSON body may be sent again, and holds no resources. */
    public final void close() {
        try {
            if (!exchange.hasBody()) {
                original.source().close();
            }
        } catch (Exception e) {
            throw SdkRequestBodyBase.<RuntimeException>throwUndeclared(e);
        }
    }
}
