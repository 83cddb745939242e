package dev.agentquota.llm.internal.sdk;

import dev.agentquota.llm.internal.http.ModelExchange;
import dev.agentquota.llm.internal.wire.HeaderLookup;
import java.io.IOException;
import java.io.InputStream;
import java.io.UncheckedIOException;
import java.util.List;
import java.util.function.Function;

/** Implements the methods common to both SDKs' {@code HttpResponse}, with a body that the exchange meters. */
public abstract class SdkResponseBase {
    private final int status;
    private final InputStream body;
    private final Runnable closeAction;

    protected SdkResponseBase(
            ModelExchange exchange,
            int status,
            Function<String, List<String>> headers,
            InputStream body,
            Runnable closeAction) {
        this.status = status;
        this.closeAction = closeAction;
        this.body = exchange.onResponse(status, HeaderLookup.ofValues(headers)).wrapBody(body);
    }

    public final int statusCode() {
        return status;
    }

    public final InputStream body() {
        return body;
    }

    public final void close() {
        try {
            body.close();
        } catch (IOException e) {
            throw new UncheckedIOException(e);
        } finally {
            closeAction.run();
        }
    }
}
