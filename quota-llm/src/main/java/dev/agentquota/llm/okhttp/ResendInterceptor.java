package dev.agentquota.llm.okhttp;

import dev.agentquota.llm.internal.http.ModelExchange;
import java.io.IOException;
import java.net.ProtocolException;
import okhttp3.Interceptor;
import okhttp3.Response;
import org.jspecify.annotations.Nullable;

/**
 * A network interceptor that meters the resends that OkHttp performs itself, for example after a dropped connection.
 */
final class ResendInterceptor implements Interceptor {
    /** The state of one request across its network transmissions. */
    static final class ResendState {
        private final ModelExchange exchange;

        /** Settles the previous transmission if another one follows. */
        private @Nullable Runnable settlePreviousAttempt;

        ResendState(ModelExchange exchange) {
            this.exchange = exchange;
        }
    }

    @Override
    public Response intercept(Chain chain) throws IOException {
        ResendState state = chain.request().tag(ResendState.class);
        if (state == null) {
            return chain.proceed(chain.request());
        }
        ModelExchange exchange = state.exchange;
        if (exchange.getUploadRefusal() != null) {
            // OkHttp does not retry this type.
            throw new ProtocolException("The upload was refused");
        }
        if (state.settlePreviousAttempt != null) {
            state.settlePreviousAttempt.run();
            exchange.admitResend();
        }
        try {
            Response response = chain.proceed(chain.request());
            // A redirect did not reach a model, so the same attempt continues at the new URL.
            state.settlePreviousAttempt = response.isRedirect()
                    ? null
                    : () -> exchange.onResponse(response.code(), response::header)
                            .onClose();
            return response;
        } catch (IOException e) {
            state.settlePreviousAttempt = () -> exchange.getAttempt().settleFailed(e);
            throw e;
        }
    }
}
