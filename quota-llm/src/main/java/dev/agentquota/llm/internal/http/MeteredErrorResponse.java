package dev.agentquota.llm.internal.http;

import static java.nio.charset.StandardCharsets.UTF_8;

import dev.agentquota.llm.internal.meter.ModelAttempt;
import dev.agentquota.llm.internal.wire.HeaderLookup;
import dev.agentquota.llm.internal.wire.RateLimitHeaders;
import dev.agentquota.spi.ProviderResponseException;
import java.io.ByteArrayOutputStream;
import java.util.List;
import java.util.concurrent.atomic.AtomicBoolean;
import org.jspecify.annotations.Nullable;

/** A response with an error status. Its body distinguishes a temporary rate limit from an exhausted account or an oversized request. */
final class MeteredErrorResponse extends MeteredResponse {
    private final ModelAttempt attempt;
    private final int status;
    private final HeaderLookup headers;
    private final List<RateLimitHeaders.ReportedLimit> rateLimits;
    private final ByteArrayOutputStream bodyPrefix = new ByteArrayOutputStream();
    private final AtomicBoolean settled = new AtomicBoolean();

    MeteredErrorResponse(
            ModelAttempt attempt, int status, HeaderLookup headers, List<RateLimitHeaders.ReportedLimit> rateLimits) {
        this.attempt = attempt;
        this.status = status;
        this.headers = headers;
        this.rateLimits = rateLimits;
    }

    @Override
    public byte @Nullable [] readChunk(byte[] bytes, int from, int to) {
        bodyPrefix.write(bytes, from, Math.min(to - from, ModelExchange.MAX_ERROR_BYTES - bodyPrefix.size()));
        if (bodyPrefix.size() == ModelExchange.MAX_ERROR_BYTES) {
            settleAttempt();
        }
        return null;
    }

    @Override
    public boolean isOutcomeKnown() {
        return settled.get();
    }

    @Override
    boolean mustBeDrained() {
        return false;
    }

    @Override
    void settleAttempt() {
        if (settled.compareAndSet(false, true)) {
            attempt.settleRejected(
                    new ProviderResponseException(status, headers::getFirst, bodyPrefix.toString(UTF_8)));
            attempt.reportRateLimits(rateLimits);
        }
    }

    @Override
    public void onError(Throwable error) {
        settleAttempt();
    }

    @Override
    public void onClose() {
        settleAttempt();
    }
}
