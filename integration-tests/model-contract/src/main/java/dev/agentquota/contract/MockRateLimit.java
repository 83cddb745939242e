package dev.agentquota.contract;

import java.time.Duration;
import java.util.Map;

/** The 429 response of each provider, in the form that it documents. */
enum MockRateLimit {
    OPENAI(
            "{'error':{'message':'Rate limit reached for mock on requests per min (RPM): Limit 500, Used 500, Requested 1."
                    + " Please try again in 7s.','type':'requests','param':null,'code':'rate_limit_exceeded'}}",
            Map.of(
                    "retry-after",
                    "7",
                    "x-ratelimit-limit-requests",
                    "500",
                    "x-ratelimit-remaining-requests",
                    "0",
                    "x-ratelimit-reset-requests",
                    "1m0s",
                    "x-ratelimit-limit-tokens",
                    "2000000",
                    "x-ratelimit-remaining-tokens",
                    "1999000",
                    "x-ratelimit-reset-tokens",
                    "30ms")),
    ANTHROPIC(
            "{'type':'error','error':{'type':'rate_limit_error','message':'This request would exceed the rate limit of 500 requests per minute.'}}",
            Map.of(
                    "retry-after",
                    "7",
                    "anthropic-ratelimit-requests-limit",
                    "500",
                    "anthropic-ratelimit-requests-remaining",
                    "0",
                    "anthropic-ratelimit-requests-reset",
                    "2027-01-01T00:01:00Z",
                    "anthropic-ratelimit-input-tokens-limit",
                    "2000000",
                    "anthropic-ratelimit-input-tokens-remaining",
                    "1999000")),
    GEMINI(
            "{'error':{'code':429,'message':'You exceeded your current quota, please check your plan and billing details.','status':'RESOURCE_EXHAUSTED',"
                    + "'details':[{'@type':'type.googleapis.com/google.rpc.RetryInfo','retryDelay':'7s'}]}}",
            Map.of()),
    BEDROCK(
            "{'message':'Too many requests, please wait before trying again.'}",
            Map.of("x-amzn-errortype", "ThrottlingException")),
    OLLAMA("{'error':'too many requests'}", Map.of());

    static final Duration RETRY_DELAY = Duration.ofSeconds(7);

    final String body;

    @SuppressWarnings("ImmutableEnumChecker") // Map.of is immutable
    final Map<String, String> headers;

    MockRateLimit(String body, Map<String, String> headers) {
        this.body = body;
        this.headers = headers;
    }

    static MockRateLimit of(String path) {
        if (path.contains("/messages")) {
            return ANTHROPIC;
        }
        if (path.startsWith("/v1beta/") || path.contains("/models/")) {
            return GEMINI;
        }
        return path.startsWith("/model/") ? BEDROCK : path.startsWith("/api/") ? OLLAMA : OPENAI;
    }

    /** Returns whether the response states {@link #RETRY_DELAY}. */
    boolean hasRetryDelay() {
        return this != BEDROCK && this != OLLAMA;
    }
}
