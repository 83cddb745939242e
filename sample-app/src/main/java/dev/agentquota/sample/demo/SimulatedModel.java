package dev.agentquota.sample.demo;

import java.math.BigDecimal;
import tools.jackson.databind.JsonNode;

/** A model of the simulated provider, with its prices, rate limits and responses. Not thread-safe. */
final class SimulatedModel {
    /** If a question contains this phrase, the model requests searches indefinitely. */
    static final String ENDLESS_LOOP_PHRASE = "until you are sure";

    private static final int COMPLETION_TOKENS = 60;
    private static final int SEARCH_COUNT = 2;
    private static final String ANSWER_CHOICE = """
            {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": "A simulated answer."}}""";
    private static final String SEARCH_CHOICE = """
            {"index": 0, "finish_reason": "tool_calls", "message": {"role": "assistant", "content": null, "tool_calls": [
              {"id": "call", "type": "function", "function": {"name": "web_search", "arguments": "{\\"query\\": \\"exports\\"}"}}]}}""";

    final String name;
    final TokenBucket requests = new TokenBucket(12, 30);
    final TokenBucket tokens = new TokenBucket(4000, 240_000);
    double scale = 1;
    boolean down;

    private final BigDecimal inputPrice;
    private final BigDecimal outputPrice;
    private long lastRefillNanos = System.nanoTime();

    /** The prices are in usd per million tokens. */
    SimulatedModel(String name, String inputPrice, String outputPrice) {
        this.name = name;
        this.inputPrice = new BigDecimal(inputPrice);
        this.outputPrice = new BigDecimal(outputPrice);
    }

    boolean tryAdmit(int promptTokens) {
        long now = System.nanoTime();
        requests.refill((now - lastRefillNanos) / 1e9, scale);
        tokens.refill((now - lastRefillNanos) / 1e9, scale);
        lastRefillNanos = now;
        if (requests.available < 1 || tokens.available < promptTokens + COMPLETION_TOKENS) {
            return false;
        }
        requests.available -= 1;
        tokens.available -= promptTokens + COMPLETION_TOKENS;
        return true;
    }

    BigDecimal computeCost(int promptTokens) {
        return inputPrice
                .multiply(BigDecimal.valueOf(promptTokens))
                .add(outputPrice.multiply(BigDecimal.valueOf(COMPLETION_TOKENS)))
                .movePointLeft(6);
    }

    String createCompletion(JsonNode request, int promptTokens) {
        JsonNode messages = request.path("messages");
        boolean requestsSearch = request.has("tools")
                && !request.path("tool_choice").asString("").equals("none")
                && (messages.findValues("tool_call_id").size() < SEARCH_COUNT
                        || messages.toString().contains(ENDLESS_LOOP_PHRASE));
        return """
                {"id": "simulated", "object": "chat.completion", "created": 0, "model": "%s", "choices": [%s],
                 "usage": {"prompt_tokens": %s, "completion_tokens": %s, "total_tokens": %s}}""".formatted(
                        name,
                        requestsSearch ? SEARCH_CHOICE : ANSWER_CHOICE,
                        promptTokens,
                        COMPLETION_TOKENS,
                        promptTokens + COMPLETION_TOKENS);
    }

    static final class TokenBucket {
        final double perSecond;
        final double burst;
        double available;

        TokenBucket(double perSecond, double burst) {
            this.perSecond = perSecond;
            this.burst = burst;
            this.available = burst;
        }

        void refill(double seconds, double scale) {
            available = Math.min(burst * scale, available + seconds * perSecond * scale);
        }
    }
}
