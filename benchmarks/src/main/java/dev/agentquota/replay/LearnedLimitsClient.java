package dev.agentquota.replay;

import dev.agentquota.Caller;
import dev.agentquota.Quotas;
import dev.agentquota.Scope;
import dev.agentquota.llm.ModelQuotas;
import dev.agentquota.llm.langchain4j.MeteredLangChain4j;
import dev.langchain4j.exception.HttpException;
import dev.langchain4j.http.client.HttpClient;
import dev.langchain4j.http.client.HttpMethod;
import dev.langchain4j.http.client.HttpRequest;
import dev.langchain4j.http.client.SuccessfulHttpResponse;
import dev.langchain4j.http.client.sse.ServerSentEventListener;
import dev.langchain4j.http.client.sse.ServerSentEventParser;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.SplittableRandom;
import java.util.concurrent.CompletableFuture;
import java.util.function.Consumer;

/**
 * Sends each call as an OpenAI request through a metered client that knows neither the limit nor the call's token
 * count. Prompts have 3 to 5 bytes per token. The rate limit headers report the remaining tokens at the start of the
 * call, and arrive at its end.
 */
final class LearnedLimitsClient implements Consumer<TraceCall>, HttpClient {
    private static final String CALL_INDEX_HEADER = "x-call";

    private final ProviderSimulation simulation;
    private final HttpClient meteredClient;
    private final List<TraceCall> calls = new ArrayList<>();
    private final SplittableRandom random = new SplittableRandom(1);

    LearnedLimitsClient(ProviderSimulation simulation) {
        this.simulation = simulation;
        Quotas quotas = Quotas.builder().timeSource(simulation.timeSource).build();
        meteredClient = MeteredLangChain4j.httpClient(
                ModelQuotas.builder(quotas).learnLimits(true).build(), this);
    }

    @Override
    @SuppressWarnings("FutureReturnValueIgnored") // the simulation records the served calls
    public void accept(TraceCall call) {
        String prompt = calls.size() + " ".repeat((int) (call.inputTokens() * random.nextDouble(3, 5)));
        HttpRequest request = HttpRequest.builder()
                .method(HttpMethod.POST)
                .url("https://provider.invalid/v1/chat/completions")
                .addHeader(CALL_INDEX_HEADER, Integer.toString(calls.size()))
                .body("{\"model\":\"m\",\"max_tokens\":" + TraceCall.ESTIMATED_OUTPUT_TOKENS
                        + ",\"messages\":[{\"content\":\"" + prompt + "\"}]}")
                .build();
        calls.add(call);
        try (Scope scope = Caller.agent(call.agent())
                .withPriority(call.priority())
                .withMaxWait(TraceCall.MAX_WAIT)
                .enter()) {
            meteredClient.executeAsync(request);
        }
    }

    @Override
    public CompletableFuture<SuccessfulHttpResponse> executeAsync(HttpRequest request) {
        TraceCall call = calls.get(Integer.parseInt(
                Objects.requireNonNull(request.headers().get(CALL_INDEX_HEADER)).get(0)));
        if (!simulation.sendCall(call)) {
            long retryAfterMillis =
                    1 + (call.getTotalTokens() - simulation.getRemainingTokens()) * 60_000 / simulation.tokensPerMinute;
            return CompletableFuture.failedFuture(
                    new HttpException(429, "Please try again in " + retryAfterMillis + "ms."));
        }
        SuccessfulHttpResponse response = SuccessfulHttpResponse.builder()
                .statusCode(200)
                .headers(Map.of(
                        "x-ratelimit-limit-tokens", List.of(Long.toString(simulation.tokensPerMinute)),
                        "x-ratelimit-remaining-tokens", List.of(Long.toString(simulation.getRemainingTokens()))))
                .body("{\"usage\":{\"prompt_tokens\":" + call.inputTokens() + ",\"completion_tokens\":"
                        + call.outputTokens() + "}}")
                .build();
        CompletableFuture<SuccessfulHttpResponse> responseFuture = new CompletableFuture<>();
        simulation.scheduleAfter(call.getDurationMicros(), () -> responseFuture.complete(response));
        return responseFuture;
    }

    @Override
    public SuccessfulHttpResponse execute(HttpRequest request) {
        throw new UnsupportedOperationException("Blocking calls are not supported in virtual time");
    }

    @Override
    public void execute(HttpRequest request, ServerSentEventParser parser, ServerSentEventListener listener) {
        throw new UnsupportedOperationException("Streaming calls are not supported in the replay");
    }
}
