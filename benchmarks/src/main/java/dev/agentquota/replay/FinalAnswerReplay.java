package dev.agentquota.replay;

import static java.util.Objects.requireNonNull;

import dev.agentquota.Caller;
import dev.agentquota.ManualTimeSource;
import dev.agentquota.QuotaExceededException;
import dev.agentquota.Quotas;
import dev.agentquota.Scope;
import dev.agentquota.llm.ModelPrice;
import dev.agentquota.llm.ModelQuotas;
import dev.agentquota.llm.internal.finalanswer.FinalRequest;
import dev.agentquota.llm.internal.http.ModelExchange;
import dev.agentquota.llm.internal.meter.ModelCall;
import dev.agentquota.llm.internal.meter.ModelMeter;
import dev.agentquota.llm.internal.wire.ModelEndpoint;
import dev.agentquota.replay.InputReservationReplay.ConversationTurn;
import java.io.IOException;
import java.nio.file.Path;
import java.time.Duration;
import java.util.Collection;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.SplittableRandom;
import java.util.stream.Collectors;

/**
 * Replays agent runs through the real meter, under a {@code per-run} limit at the 80th percentile of their cost. The
 * simulated model answers when tools are disabled, and otherwise does what the trace recorded.
 */
final class FinalAnswerReplay {
    /** Prices are in usd per million tokens. */
    enum Provider {
        OPENAI("/v1/chat/completions", "", 2, 0.5, 8),
        ANTHROPIC("/v1/messages", "\"max_tokens\":32000,\"cache_control\":{},", 3.75, 0.3, 15);

        private final String path;
        private final String extraMembers;
        private final double inputPrice;
        private final double cachedInputPrice;
        private final double outputPrice;

        Provider(String path, String extraMembers, double inputPrice, double cachedInputPrice, double outputPrice) {
            this.path = path;
            this.extraMembers = extraMembers + "\"tools\":[{}],";
            this.inputPrice = inputPrice;
            this.cachedInputPrice = cachedInputPrice;
            this.outputPrice = outputPrice;
        }

        double computeCost(double uncachedTokens, double cachedTokens, double outputTokens) {
            return (uncachedTokens * inputPrice + cachedTokens * cachedInputPrice + outputTokens * outputPrice) / 1e6;
        }

        double computeCost(List<ConversationTurn> run) {
            return run.stream()
                    .mapToDouble(turn -> computeCost(
                            turn.inputTokens() - turn.cachedTokens(), turn.cachedTokens(), turn.outputTokens()))
                    .sum();
        }

        String formatResponse(long uncachedTokens, long cachedTokens, long outputTokens) {
            return this == OPENAI
                    ? "{\"usage\":{\"prompt_tokens\":%d,\"prompt_tokens_details\":{\"cached_tokens\":%d},\"completion_tokens\":%d}}"
                            .formatted(uncachedTokens + cachedTokens, cachedTokens, outputTokens)
                    : "{\"usage\":{\"cache_creation_input_tokens\":%d,\"cache_read_input_tokens\":%d,\"output_tokens\":%d}}"
                            .formatted(uncachedTokens, cachedTokens, outputTokens);
        }
    }

    /** Of the runs that cost more than the limit and have their first request admitted. */
    int answeredCount;

    int lostCount;

    /** The runs whose first request is refused, and which therefore lose no work. */
    int unstartedCount;

    /** The runs that cost less than the limit, and are ended before their last request. */
    int prematureCount;

    /** The runs that exceed the limit by more than the estimation error of their last input. */
    int overspentCount;

    private final Provider provider;
    private final double limitUsd;
    private final ManualTimeSource timeSource = new ManualTimeSource();
    private final Quotas quotas;
    private final ModelMeter meter;
    private final SplittableRandom random = new SplittableRandom(1);
    private final Map<String, SyntheticConversation> conversations = new HashMap<>();

    FinalAnswerReplay(Collection<List<ConversationTurn>> runs, Provider provider, boolean finalAnswer) {
        this.provider = provider;
        limitUsd = runs.stream().mapToDouble(provider::computeCost).sorted().toArray()[runs.size() * 4 / 5];
        quotas = Quotas.builder()
                .timeSource(timeSource)
                .quota(
                        "llm",
                        q -> q.totalRate("100M input-tokens/min, 100M cached-input-tokens/min")
                                .set("per-run", String.format(Locale.ROOT, "%.9f usd", limitUsd)))
                .build();
        meter = ModelMeter.of(ModelQuotas.builder(quotas)
                .quotas("llm")
                .price(
                        "m",
                        ModelPrice.of(provider.inputPrice, provider.outputPrice)
                                .withCache(provider.cachedInputPrice, provider.inputPrice, provider.inputPrice))
                .finalAnswer(finalAnswer)
                .build());
        try (quotas) {
            runs.forEach(this::replayRun);
        }
    }

    static void printComparison(Path file) throws IOException {
        Collection<List<ConversationTurn>> runs = InputReservationReplay.readTurns(file).stream()
                .collect(Collectors.groupingBy(
                        turn -> List.of(turn.session(), turn.run()), LinkedHashMap::new, Collectors.toList()))
                .values();
        System.out.println(
                "| Format | final-answer | Limit | End with an answer | Refused at once | Ended early | Overspent |");
        System.out.println("|---|---|--:|--:|--:|--:|--:|");
        for (Provider provider : Provider.values()) {
            for (boolean finalAnswer : List.of(false, true)) {
                FinalAnswerReplay replay = new FinalAnswerReplay(runs, provider, finalAnswer);
                int startedCount = replay.answeredCount + replay.lostCount;
                System.out.printf(
                        "| %s | %s | %.2f usd | %.1f%% of %d | %d | %d | %d |%n",
                        provider,
                        finalAnswer,
                        replay.limitUsd,
                        100.0 * replay.answeredCount / startedCount,
                        startedCount,
                        replay.unstartedCount,
                        replay.prematureCount,
                        replay.overspentCount);
            }
        }
    }

    private void replayRun(List<ConversationTurn> run) {
        SyntheticConversation conversation =
                conversations.computeIfAbsent(run.getFirst().session(), _ -> new SyntheticConversation(random));
        int sentCount = 0;
        boolean isAnswered = true;
        try (Scope _ = Caller.none().withRun().enter()) {
            boolean isFinal = false;
            while (!isFinal && sentCount < run.size()) {
                isFinal = sendTurn(conversation, run.get(sentCount));
                sentCount++;
            }
        } catch (QuotaExceededException _) {
            isAnswered = false;
        }
        // The trace's next run found these turns in the provider's cache, so they are sent outside any run.
        run.subList(sentCount, run.size()).forEach(turn -> sendTurn(conversation, turn));
        if (sentCount == 0) {
            unstartedCount++;
        } else if (provider.computeCost(run) <= limitUsd) {
            prematureCount += sentCount < run.size() ? 1 : 0;
        } else if (isAnswered) {
            answeredCount++;
        } else {
            lostCount++;
        }
    }

    /** Returns whether the request was final. */
    private boolean sendTurn(SyntheticConversation conversation, ConversationTurn turn) {
        conversation.appendTurn(turn.inputTokens(), turn.cachedTokens());
        ModelExchange exchange = requireNonNull(ModelExchange.openExchange(
                meter,
                ModelCall.NONE,
                requireNonNull(ModelEndpoint.of("https://provider.invalid" + provider.path)),
                _ -> null,
                out -> conversation.writeRequestBody(provider.extraMembers, out)));
        double reservedBefore = getReservedInputUsd();
        exchange.getAttempt().awaitAdmission();
        double estimatedInputUsd = getReservedInputUsd() - reservedBefore;

        FinalRequest finalRequest = exchange.getAttempt().getFinalRequest();
        long cachedTokens = finalRequest != null && provider == Provider.ANTHROPIC ? 0 : turn.cachedTokens();
        long uncachedTokens = turn.inputTokens() - cachedTokens;
        long outputTokens = finalRequest == null || finalRequest.getOutputCap() == 0
                ? turn.outputTokens()
                : Math.min(turn.outputTokens(), finalRequest.getOutputCap());
        timeSource.advance(Duration.ofMillis(Math.round(turn.seconds() * 1000)));
        exchange.onResponse(200, _ -> null)
                .readBody(provider.formatResponse(uncachedTokens, cachedTokens, outputTokens));

        double inputError = Math.max(
                0, provider.computeCost((double) uncachedTokens, (double) cachedTokens, 0) - estimatedInputUsd);
        if (Caller.current().run() != null
                && quotas.runBalance("llm", "usd").spent().doubleValue() > limitUsd + inputError + 1e-6) {
            overspentCount++;
        }
        return finalRequest != null;
    }

    private double getReservedInputUsd() {
        Map<String, Double> usedByUnit = new HashMap<>();
        quotas.snapshot("llm").total().forEach(use -> usedByUnit.put(use.unit(), use.used()));
        double inputTokens = usedByUnit.getOrDefault("input-tokens", 0.0);
        double cachedTokens = usedByUnit.getOrDefault("cached-input-tokens", 0.0);
        return provider.computeCost(
                provider == Provider.OPENAI ? inputTokens - cachedTokens : inputTokens, cachedTokens, 0);
    }
}
