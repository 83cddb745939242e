package dev.agentquota.soak;

import static java.util.Objects.requireNonNull;

import dev.agentquota.QuotasBuilder;
import dev.agentquota.autoconfigure.QuotasCustomizer;
import dev.agentquota.soak.SoakLogEntry.EventType;
import java.io.IOException;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import okhttp3.Interceptor;
import okhttp3.Response;
import org.springframework.ai.openai.http.okhttp.OpenAiHttpClientBuilderCustomizer;
import org.springframework.ai.openai.http.okhttp.SpringAiOpenAiHttpClient;

/**
 * Logs each model request from an HTTP interceptor that runs after admission, and sends the call id for the provider's
 * bill.
 */
final class ModelRequestLogger implements OpenAiHttpClientBuilderCustomizer, QuotasCustomizer {
    private static final Pattern TOTAL_TOKENS_PATTERN = Pattern.compile("\"total_tokens\": (\\d+)");

    private final SoakLog eventLog;
    private final ThreadLocal<String> currentCallId = new ThreadLocal<>();

    ModelRequestLogger(SoakLog eventLog) {
        this.eventLog = eventLog;
    }

    void runWithCallId(String callId, Runnable request) {
        currentCallId.set(callId);
        try {
            request.run();
        } finally {
            currentCallId.remove();
        }
    }

    @Override
    public void customize(SpringAiOpenAiHttpClient.Builder client) {
        client.interceptor(this::interceptRequest);
    }

    /** Makes the call id the trace id, so that each usage record can be compared with its call's bill. */
    @Override
    public void customize(QuotasBuilder builder) {
        builder.traceIds(currentCallId::get).maxRecords(Integer.MAX_VALUE);
    }

    private Response interceptRequest(Interceptor.Chain chain) throws IOException {
        String callId = requireNonNull(currentCallId.get());
        eventLog.writeEntry(EventType.ADMIT, callId, "-");
        String tokens = "0";
        try {
            Response response = chain.proceed(chain.request()
                    .newBuilder()
                    .header("X-Client-Request-Id", callId)
                    .build());
            Matcher usage = TOTAL_TOKENS_PATTERN.matcher(
                    response.peekBody(Long.MAX_VALUE).string());
            tokens = usage.find() ? usage.group(1) : tokens;
            return response;
        } finally {
            eventLog.writeEntry(EventType.RELEASE, callId, tokens);
        }
    }
}
