package dev.agentquota.replay;

import static java.util.Objects.requireNonNull;

import dev.agentquota.ManualTimeSource;
import dev.agentquota.Quotas;
import dev.agentquota.llm.ModelQuotas;
import dev.agentquota.llm.internal.http.ModelExchange;
import dev.agentquota.llm.internal.meter.ModelCall;
import dev.agentquota.llm.internal.meter.ModelMeter;
import dev.agentquota.llm.internal.wire.ModelEndpoint;
import java.io.IOException;
import java.nio.file.Path;
import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.SplittableRandom;

/**
 * Replays agent conversations as Anthropic requests, and compares the reserved input tokens with the count that
 * Anthropic limits, which excludes cache reads.
 */
final class InputReservationReplay {
    record ConversationTurn(
            String session, String run, int inputTokens, int cachedTokens, int outputTokens, double seconds) {}

    long reservedTokens;
    long countedTokens;

    private final ManualTimeSource timeSource = new ManualTimeSource();
    private final Quotas quotas = Quotas.builder()
            .timeSource(timeSource)
            .quota("llm", q -> q.totalRate("100M input-tokens/min"))
            .build();
    private final ModelMeter meter =
            ModelMeter.of(ModelQuotas.builder(quotas).quotas("llm").build());
    private final SplittableRandom random = new SplittableRandom(1);
    private final Map<String, SyntheticConversation> conversations = new HashMap<>();

    InputReservationReplay(List<ConversationTurn> turns) {
        turns.forEach(this::sendTurn);
    }

    static void printComparison(Path file) throws IOException {
        InputReservationReplay replay = new InputReservationReplay(readTurns(file));
        System.out.printf(
                "Input reserved: %,d tokens, or %.2f times the %,d that the provider counts%n",
                replay.reservedTokens, (double) replay.reservedTokens / replay.countedTokens, replay.countedTokens);
    }

    static List<ConversationTurn> readTurns(Path file) throws IOException {
        return TraceCsvReader.readRows(
                file,
                List.of(
                        "session",
                        "input_tokens",
                        "cached_tokens",
                        "output_tokens",
                        "model_seconds",
                        "gap_seconds",
                        "run"),
                "1,72762,71168,296,9.2,12,1",
                cells -> new ConversationTurn(
                        cells.get(0),
                        cells.get(6),
                        Integer.parseUnsignedInt(cells.get(1)),
                        Integer.parseUnsignedInt(cells.get(2)),
                        Integer.parseUnsignedInt(cells.get(3)),
                        Double.parseDouble(cells.get(4)) + Double.parseDouble(cells.get(5))));
    }

    private void sendTurn(ConversationTurn turn) {
        SyntheticConversation conversation =
                conversations.computeIfAbsent(turn.session, _ -> new SyntheticConversation(random));
        conversation.appendTurn(turn.inputTokens, turn.cachedTokens);

        ModelExchange exchange = requireNonNull(ModelExchange.openExchange(
                meter,
                ModelCall.NONE,
                requireNonNull(ModelEndpoint.of("https://provider.invalid/v1/messages")),
                name -> null,
                out -> conversation.writeRequestBody("\"cache_control\":{},", out)));
        double usedBefore = getUsedTokens();
        exchange.getAttempt().awaitAdmission();
        reservedTokens += Math.round(getUsedTokens() - usedBefore);
        countedTokens += turn.inputTokens - turn.cachedTokens;

        timeSource.advance(Duration.ofMillis(Math.round(turn.seconds * 1000)));
        exchange.onResponse(200, name -> null)
                .readBody(
                        "{\"usage\":{\"cache_creation_input_tokens\":%d,\"cache_read_input_tokens\":%d,\"output_tokens\":%d}}"
                                .formatted(turn.inputTokens - turn.cachedTokens, turn.cachedTokens, turn.outputTokens));
    }

    private double getUsedTokens() {
        return quotas.snapshot("llm").total().get(0).used();
    }
}
